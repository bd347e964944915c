package workload

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"tensorfs/store"
	"tensorfs/store/remote"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newStore(t *testing.T) *store.Store {
	s := must(store.Open(filepath.Join(t.TempDir(), "store")))
	t.Cleanup(func() { s.Close() })
	return s
}

func save(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	equal(t, os.WriteFile(path, []byte(text), 0o644), nil)
	return path
}

func TestAUnionOfItemsGivesBothStoresOneCatalogue(t *testing.T) {
	a, b := newStore(t), newStore(t)
	older, newer := save(t, "older", conv+" 1, 1\n"+dense+" 1, 1"), save(t, "newer", conv+" 2, 1")
	must(Import(t.Context(), a, older))
	must(Import(t.Context(), b, newer))
	copyItems := func(to, from *store.Store, tree string) {
		before, batch := must(List(to)).Changed(), must(to.Begin())
		defer batch.Close()
		must(batch.AddTree(t.Context(), tree))
		var edit store.Edit
		for item, err := range from.Items(itemKind, "") {
			equal(t, err, nil)
			if _, err := to.Item(item.Kind, item.Key); err != nil {
				edit.Set = append(edit.Set, item)
			}
		}
		equal(t, batch.Commit(func() (store.Edit, error) { return edit, nil }), nil)
		equal(t, must(List(to)).Changed().After(before), true)
	}
	copyItems(a, b, newer)
	copyItems(b, a, older)
	for _, s := range []*store.Store{a, b} {
		e := mustExport(t, must(must(List(s)).Load(t.Context())), Filter{})
		equal(t, string(e.Files[tuneFile]), conv+" 2, 1\n"+dense+" 1, 1\n")
	}
}

func TestChangedFollowsRemovalsAndPulls(t *testing.T) {
	here, there := newStore(t), newStore(t)
	for i, s := range []*store.Store{there, here, here, here} {
		must(Import(t.Context(), s, save(t, "gone", fmt.Sprint(conv, " net", i))))
		before := must(List(s)).Changed()
		must(Remove(s, "gone"))
		equal(t, must(List(s)).Changed().After(before), true)
	}
	must(Import(t.Context(), there, save(t, "kept", dense)))
	before, bucket := must(List(here)).Changed(), must(remote.Open(t.Context(), "file://"+t.TempDir()))
	must(there.Push(t.Context(), bucket, store.TransferOptions{}))
	must(here.Pull(t.Context(), bucket, store.TransferOptions{}))
	equal(t, must(List(here)).Changed().After(before), true)
}

func TestLoadOutlivesRemoveAndGC(t *testing.T) {
	s := newStore(t)
	must(Import(t.Context(), s, save(t, "gone", dense), save(t, "kept", conv)))
	stale := must(List(s))
	must(Remove(s, "gone"))
	must(s.GC(t.Context(), store.GCOptions{}))
	equal(t, must(stale.Load(t.Context())), mustRead(t, conv))
}

func TestConcurrentImportsLoseNothing(t *testing.T) {
	s, common := newStore(t), save(t, "common", dense)
	var imports errgroup.Group
	for i := range 4 {
		own := save(t, "own", fmt.Sprint(conv, " net", i))
		imports.Go(func() error {
			_, err := Import(t.Context(), s, common, own)
			return err
		})
	}
	equal(t, imports.Wait(), nil)
	sources := must(List(s))
	equal(t, len(sources.List), 5)
	equal(t, must(sources.Load(t.Context())).Models, []string{"net0", "net1", "net2", "net3"})
}
