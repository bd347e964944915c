package repo_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	. "tensorfs/store/internal/testutil/faulttest"
)

var update = flag.Bool("update", false, "write the fixture of the current store format, if it has none")

// lastFixture is the format of new stores.
const lastFixture = 2

func fixtureDir(version int) string { return fmt.Sprintf("testdata/format%d", version) }

// TestEveryFormatStillReads opens stores that an earlier tensorfs wrote. They are never written again.
func TestEveryFormatStillReads(t *testing.T) {
	if _, err := os.Stat(fixtureDir(lastFixture)); *update && err != nil {
		writeFixture(t, fixtureDir(lastFixture))
	}
	for version := 1; version <= lastFixture; version++ {
		want, err := os.ReadFile(fixtureDir(version) + ".txt")
		NoError(t, err)
		for _, missing := range [][]string{nil, {tables.File}} {
			w := NewWorld(t)
			NoError(t, os.CopyFS(w.Dir, os.DirFS(fixtureDir(version))))
			w.Remove(missing...)
			for _, script := range [][]string{nil, {"add base new", "rm new", "gc"}, {"reindex"}} {
				w.Run(script...)
				if got := inventory(w); got != string(want) {
					t.Fatalf("format %d, without %q, after %q reads\n%s\nand must read\n%s", version, missing, script, got, want)
				}
				if damage, err := w.Verify(); len(damage) > 0 || err != nil {
					t.Fatalf("format %d, without %q, after %q: verify finds %v (error: %v)", version, missing, script, damage, err)
				}
			}
		}
	}
}

// inventory describes every version and item, down to the SHA-256 of each file.
func inventory(w World) string {
	var text strings.Builder
	s, err := store.Open(w.Dir)
	NoError(w.T, err)
	defer s.Close()
	for model, err := range s.Models("") {
		NoError(w.T, err)
		var tree *store.Tree
		for _, v := range model.Versions {
			fmt.Fprintf(&text, "%s@%v at %d from %q: %d bytes, %d files, %d tensors\n", v.Name, v.Snapshot, v.Time.Unix(), v.Source, v.Size, v.Files, v.Tensors)
			tree = listTree(w, &text, s, v.Layout)
		}
		for _, entry := range tree.Entries() {
			fmt.Fprintf(&text, "%s/%s changed at %d\n", model.Name, entry.Path, model.ModTime(tree, entry.Path).Unix())
		}
	}
	for item, err := range s.Items("test", "") {
		NoError(w.T, err)
		fmt.Fprintf(&text, "item %s at %d: %q\n", item.Key, item.Time.Unix(), item.Value)
		listTree(w, &text, s, item.Layouts[0])
	}
	return text.String()
}

func listTree(w World, text io.Writer, s *store.Store, layout object.ID) *store.Tree {
	tree, err := s.Tree(layout)
	NoError(w.T, err)
	for _, entry := range tree.Entries() {
		content := entry.Target
		if entry.Mode.IsRegular() {
			file, err := tree.Open(entry.Path)
			NoError(w.T, err)
			hash := sha256.New()
			_, err = io.Copy(hash, io.NewSectionReader(file, 0, file.Size()))
			NoError(w.T, err, file.Close())
			content = fmt.Sprintf("%x", hash.Sum(nil))
		}
		fmt.Fprintf(text, "\t%v %s %q\n", entry.Mode, entry.Path, content)
	}
	for _, tensor := range tree.Tensors() {
		fmt.Fprintf(text, "\ttensor %s %s %v %v\n", tensor.Name, tensor.DType, tensor.Shape, tensor.ID)
	}
	return tree
}

func writeFixture(t *testing.T, dir string) {
	w := NewWorld(t)
	odd := ModelOf(`{"step":0}`, append(make([]byte, object.ChunkSize), Weights(4)[:600]...)).Write(t, filepath.Join(w.Sources, "odd"))
	NoError(t,
		os.MkdirAll(filepath.Join(odd, "données/empty"), 0o755),
		os.WriteFile(filepath.Join(odd, "run.sh"), []byte("#!/bin/sh\n"), 0o755),
		os.Symlink("données", filepath.Join(odd, "link")),
	)
	add := func(label, name string) {
		NoError(t, w.With(nil, func(r *repo.Repo) error {
			b, err := batch.Begin(r)
			NoError(t, err)
			defer b.Close()
			listing, err := read.LoadListing(b.Reader().Load, w.PutModels(b, "", label).Set[0].Layouts[0])
			NoError(t, err)
			version := listing.Summary()
			version.Source = "/models/" + label
			return b.Commit(func(record *journal.Record) error {
				_, err := names.Plan(r, record, name, b.Reader().Load, names.Show(version))
				return err
			})
		}))
	}
	add("base", "gone")
	add("half", "org/model")
	add("other", "dead")
	add("tuned", "org/model")
	w.Run("item cache k", "tag org/model best", "rm gone", "rm dead")
	if done := w.GC(gc.Options{}); done.Deleted == 0 || done.Rewritten == 0 || done.Reencoded == 0 {
		t.Fatalf("the fixture lacks a deleted or rewritten pack, or a chunk that was encoded anew: %+v", done)
	}
	w.Run("reindex")
	w.Expect("the fixture", "best=tuned org/model=half,tuned @k=cache")
	add("half", "odd")
	add("odd", "odd")
	for _, label := range []string{"other", "next", "last", "wide"} {
		add(label, "chain")
	}
	if depth := w.Find(ChunkOf("wide")).Depth; depth != 3 {
		t.Fatalf("the fixture's chain ends at depth %d", depth)
	}
	w.Remove("reserve", "tmp")
	NoError(t, os.CopyFS(dir, os.DirFS(w.Dir)), os.WriteFile(dir+".txt", []byte(inventory(w)), 0o644))
}
