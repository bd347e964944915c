//go:build linux

package adopt

import (
	"os"
	"path"
	"path/filepath"
	"testing"

	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

// splitWeights has, by the name of each kind's data file, that file and its manifest.
func splitWeights() map[string]modeltest.Files {
	message, varint, size := formattest.Message, formattest.Varint, int64(len(weights.Data))
	entry := varint(1, 4) + message(2, message(2, varint(1, size))) + varint(5, size)
	return map[string]modeltest.Files{
		"params_shard_0.bin": modeltest.TVM(weights),
		"model.onnx_data":    modeltest.ONNX(weights),
		"ckpt.data-00000-of-00001": {
			"ckpt.index": formattest.Table(false, []string{"", varint(1, 1), "w", entry}), "ckpt.data-00000-of-00001": weights.Data,
		},
	}
}

// link makes a relative link.
func (x fixture) link(name, target string) {
	storetest.Check(x.T, os.MkdirAll(x.path(path.Dir(name)), 0o755))
	storetest.Check(x.T, os.Symlink(storetest.Must(filepath.Rel(path.Dir(name), target)), x.path(name)))
}

func TestAManifestIsFoundByWhateverNameItKnowsAFile(t *testing.T) {
	inRepository := func(repository string) func(fixture, string, []byte) string {
		return func(x fixture, name string, content []byte) string {
			blob := path.Join(repository, "blobs", name+"-hash")
			modeltest.Files{blob: content}.WriteTo(x.T, x.dir)
			x.link(path.Join(repository, "snapshots/commit/sub", name), blob)
			return blob
		}
	}
	// Each of these writes a model's file, and returns where its bytes lie.
	for layout, write := range map[string]func(x fixture, name string, content []byte) string{
		"directory": func(x fixture, name string, content []byte) string {
			modeltest.Files{name: content}.WriteTo(x.T, x.dir)
			return name
		},
		"cache":      inRepository("hub/models--org--m"),
		"repository": inRepository("."),
		"shared blobs": func(x fixture, name string, content []byte) string {
			shared, own := "hub/blobs/ab/"+name+"-xet", "models--org--m/blobs/"+name+"-hash"
			modeltest.Files{shared: content, shared + ".refs": []byte("models--org--gone/blobs/a\n" + own + "\n")}.WriteTo(x.T, x.dir)
			x.link("hub/"+own, shared)
			x.link("hub/models--org--m/snapshots/commit/"+name, "hub/"+own)
			return shared
		},
	} {
		for data, files := range splitWeights() {
			t.Run(layout+"/"+data, func(t *testing.T) {
				x, paths := newFixture(t), map[string]string{}
				for name, content := range files {
					paths[name] = write(x, name, content)
				}
				x.with(func(f *Folder) {
					x.absorbAll(f)
					e, _ := storetest.Must(f.dir.LookAt(paths[data])).Stub()
					if tensors := storetest.Must(read.NewChecker(f.repo).Listing(e.Layout)).Cuts[0].Tensors; len(tensors) != 1 || tensors[0].Name != "w" {
						t.Errorf("it was absorbed with the tensors %+v", tensors)
					}
				})
			})
		}
	}
}

func TestOnlyALinkToTheOwnersFileInTheFolderIsFollowed(t *testing.T) {
	x := newFixture(t)
	modeltest.Files{"outside": nil}.WriteTo(t, filepath.Dir(x.dir))
	for name, target := range map[string]string{"near": base, "far": "near", "loop": "loop", "out": "../outside", "dir": "old", "none": "gone"} {
		x.link(name, target)
	}
	x.with(func(f *Folder) {
		for name, want := range map[string]bool{"near": true, "far": true, "loop": false, "out": false, "dir": false, "none": false} {
			link := storetest.Must(f.dir.LookAt(name))
			if target, ok := follow(f.dir, link); ok != want || ok && target.Path != base {
				t.Errorf("%s leads to %s: %t", name, target.Path, ok)
			}
			link.UID++
			if _, ok := follow(f.dir, link); ok {
				t.Errorf("another user's %s is followed", name)
			}
		}
	})
}
