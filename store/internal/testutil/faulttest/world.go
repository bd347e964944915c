// Package faulttest puts a small store through failed operations, power cuts and
// damage. Its own tests sweep every command; other packages use it for single cases.
package faulttest

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/walk"
)

// The sweeps would bury their failures under notices of corrections.
func init() { slog.SetDefault(slog.New(slog.DiscardHandler)) }

// NoError ends the test on any error.
func NoError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// World is a store's directory, and the originals of Trees.
type World struct {
	T            testing.TB
	Dir, Sources string
}

// NewWorld returns a store in which the commands of script have run.
func NewWorld(t testing.TB, script ...string) World {
	t.Helper()
	w := World{t, filepath.Join(t.TempDir(), "store"), t.TempDir()}
	for label, files := range Trees {
		files.Write(t, filepath.Join(w.Sources, label))
	}
	w.Run(script...)
	return w
}

// With runs fn in a store of its own, as a new process would.
func (w World) With(hook disk.Hook, fn func(*repo.Repo) error) error {
	r, err := repo.Open(w.Dir, hook)
	if err != nil {
		return err
	}
	defer r.Close()
	return fn(r)
}

// Try runs a command: add TREE NAME, item TREE KEY, tag REF NAME, mv OLD NEW, rm NAME, gc, compact, reindex, repair or raise.
// An adopted folder has folder TREE..., which commits a version with those trees, expire and reclaim [waiting].
// The command churn N adds N records that change nothing else, and age makes the journal a day older.
// The commands lower and spoil give the store format 1, and two faults in each pack.
func (w World) Try(hook disk.Hook, command string) error {
	return w.With(hook, func(r *repo.Repo) (err error) {
		switch words, ctx := strings.Fields(command), w.T.Context(); words[0] {
		case "add":
			_, err = add.Path(ctx, r, names.Local(r), filepath.Join(w.Sources, words[1]), add.Options{Name: words[2]})
		case "item":
			err = w.setItem(r, words[1], words[2])
		case "tag":
			_, err = names.Tag(r, words[1], words[2])
		case "mv":
			_, err = names.Rename(r, words[1], words[2])
		case "rm":
			_, err = names.Remove(r, words[1], false)
		case "gc":
			_, err = gc.Run(ctx, r, gc.Options{})
		case "reclaim":
			err = reclaim(ctx, r, words[1:])
		case "folder":
			err = w.commitFolder(r, words[1:])
		case "expire":
			err = expire(r)
		case "compact":
			err = compact(r)
		case "churn":
			err = churn(r, words[1])
		case "age":
			err = w.ageJournal()
		case "reindex":
			_, err = check.Reindex(r)
		case "repair":
			_, err = check.Repair(ctx, r, check.VerifyOptions{}, nil)
		case "raise":
			err = r.Upgrade()
		case "lower":
			w.DropParity().Remove(tables.File)
			err = os.WriteFile(w.Path("format"), []byte("tensorfs 1\n"), 0o600)
		case "spoil":
			w.SpoilSectors(rand.New(rand.NewPCG(1, 1)), 2)
		default:
			w.T.Fatalf("unknown command %q", command)
		}
		return err
	})
}

func (w World) setItem(r *repo.Repo, tree, key string) error {
	b, err := batch.Begin(r)
	if err != nil {
		return err
	}
	defer b.Close()
	version, err := add.Plain(w.T.Context(), r, b, filepath.Join(w.Sources, tree), nil)
	if err != nil {
		return err
	}
	return b.CommitItems(func() (batch.Edit, error) { return batch.Edit{Set: []tables.Item{ItemOf(key, version.Layout)}}, nil })
}

// ItemOf returns a catalogue item that Contents accepts.
func ItemOf(key string, layout object.ID) tables.Item {
	return tables.Item{Kind: "test", Key: key, Value: []byte("value of " + key), Layouts: []object.ID{layout}}
}

// Disk returns the store's directory.
func (w World) Disk() *disk.Disk { return &disk.Disk{Root: w.Dir} }

// Run runs commands, as Try takes them, that must succeed.
func (w World) Run(script ...string) {
	w.T.Helper()
	for _, command := range script {
		if err := w.Try(nil, command); err != nil {
			w.T.Fatalf("%s: %v", command, err)
		}
	}
}

// Path returns the full path of a file of the store.
func (w World) Path(name string) string { return filepath.Join(w.Dir, name) }

// CopyTo replaces dir with a copy of the store.
func (w World) CopyTo(dir string) World {
	w.T.Helper()
	NoError(w.T, os.RemoveAll(dir))
	if _, err := os.Stat(w.Dir); err == nil {
		NoError(w.T, os.CopyFS(dir, os.DirFS(w.Dir)))
	}
	return World{w.T, dir, w.Sources}
}

// Copy returns a copy of the store.
func (w World) Copy() World { return w.CopyTo(filepath.Join(w.T.TempDir(), "store")) }

// GC collects, and must succeed.
func (w World) GC(options gc.Options) (result gc.Collected) {
	w.T.Helper()
	NoError(w.T, w.With(nil, func(r *repo.Repo) (err error) {
		result, err = gc.Run(w.T.Context(), r, options)
		return err
	}))
	return result
}

// PutModels stores models in a batch, as Add would, and returns the items that hold them.
func (w World) PutModels(b *batch.Batch, prefix string, labels ...string) (edit batch.Edit) {
	for _, label := range labels {
		files, err := walk.Dir(filepath.Join(w.Sources, label), walk.Options{Store: w.Dir})
		NoError(w.T, err)
		report, err := format.Examine(files, tensor.Formats)
		NoError(w.T, err)
		version, err := add.Store(w.T.Context(), b, add.Input{Entries: files.Entries, Files: files, Parts: report.Parts})
		NoError(w.T, err)
		edit.Set = append(edit.Set, ItemOf(prefix+label, version.Layout))
	}
	return edit
}
