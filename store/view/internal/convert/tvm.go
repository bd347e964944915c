package convert

import (
	"crypto/md5"
	"encoding/hex"
	"io"
	"path"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"tensorfs/store"
	"tensorfs/store/internal/format/tvm"
)

func asTVM(s *store.Store, tree *store.Tree, w *weights) (map[string]*File, error) {
	if w.native {
		return importedManifests(tree, w)
	}
	shards, err := tvm.Pack(described(w.tensors))
	if err != nil {
		return nil, err
	}
	byName := map[string]store.Tensor{}
	for _, t := range w.tensors {
		byName[t.Name] = t
	}
	made := map[string]*File{}
	for i, shard := range shards {
		var tensors []store.Tensor
		for _, record := range shard.Records {
			tensors = append(tensors, byName[record.Name])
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
	manifest.head = untilSuccess(func() ([]byte, error) { return summedManifest(s, shards, made) })
	for _, name := range tvm.ManifestNames {
		made[name] = manifest
	}
	return made, nil
}

// untilSuccess is sync.OnceValues, except that it tries again after an error.
func untilSuccess(compute func() ([]byte, error)) func() ([]byte, error) {
	var mu sync.Mutex
	var value []byte
	return func() (_ []byte, err error) {
		mu.Lock()
		defer mu.Unlock()
		if value == nil {
			value, err = compute()
		}
		return value, err
	}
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

func (s *File) md5() ([]byte, error) {
	file, err := s.Open()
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
