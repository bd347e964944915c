package convert

import (
	"crypto/md5"
	"encoding/hex"
	"io"
	"path"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"tensorfs/store"
	"tensorfs/store/internal/format/tvm"
	"tensorfs/store/view/internal/lazy"
)

func asTVM(s *store.Store, tree *store.Tree, w *weights) (map[string]*File, error) {
	if w.native {
		return importedManifests(tree, w)
	}
	shards, err := tvm.Pack(described(w.tensors))
	if err != nil {
		return nil, err
	}
	made := map[string]*File{}
	for i, shard := range shards {
		var tensors []store.Tensor
		for _, record := range shard.Records {
			tensors = append(tensors, w.byName[record.Name])
		}
		made[shard.Path] = synthesize(tree, nil, tensors)
		// A stand-in of the same length gives the manifest its size and its fingerprint.
		shards[i].MD5 = made[shard.Path].content.String()[:2*md5.Size]
	}
	standIn, err := tvm.Manifest(shards)
	if err != nil {
		return nil, err
	}
	manifest := synthesize(tree, standIn, nil)
	manifest.head = lazy.Value(func() ([]byte, error) { return summedManifest(s, shards, made) })
	for _, name := range tvm.ManifestNames {
		made[name] = manifest
	}
	return made, nil
}

// summedManifest fills in the md5sums, each of which any process computes only once.
func summedManifest(s *store.Store, shards []tvm.Shard, files map[string]*File) ([]byte, error) {
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	for i, shard := range shards {
		group.Go(func() error {
			sum, err := s.Remember(files[shard.Path].content, files[shard.Path].md5)
			shards[i].MD5 = hex.EncodeToString(sum)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return tvm.Manifest(shards)
}

func (f *File) md5() ([]byte, error) {
	file, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	hash := md5.New()
	_, err = file.WriteTo(hash)
	return hash.Sum(nil), err
}

// importedManifests shows a model's own manifest under both names.
func importedManifests(tree *store.Tree, w *weights) (map[string]*File, error) {
	made := map[string]*File{}
	for _, entry := range w.manifests {
		name := path.Base(entry.Path)
		if !slices.Contains(tvm.ManifestNames, name) {
			continue
		}
		file, err := tree.Open(entry.Path)
		if err != nil {
			return nil, err
		}
		text, err := io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
		if file.Close(); err == nil {
			text, err = tvm.Canonical(text)
		}
		if err != nil {
			return nil, err
		}
		made[name], w.replaced[entry.Path] = synthesize(tree, text, nil), true
	}
	for i, name := range tvm.ManifestNames {
		if other := made[tvm.ManifestNames[1-i]]; made[name] == nil && other != nil {
			made[name] = other
		}
	}
	return made, nil
}
