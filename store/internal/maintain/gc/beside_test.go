package gc_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/maintain/usage"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// addWithoutWaiting adds a tree under the name z, unless it would have to wait for a lock.
func addWithoutWaiting(w World, label string) (added bool) {
	ended, end := context.WithCancel(context.Background())
	end()
	err := w.With(nil, func(r *repo.Repo) error {
		r = r.Until(ended)
		_, err := add.Path(w.T.Context(), r, names.Local(r), filepath.Join(w.Sources, label), add.Options{Name: "z"})
		return err
	})
	if err != nil && !errors.Is(err, context.Canceled) {
		w.T.Errorf("an add beside gc: %v", err)
	}
	return err == nil
}

// An add may come to need what gc has taken for dead: as it is, or as a base.
func TestAnAddAtEveryStepOfAGC(t *testing.T) {
	for _, c := range []struct {
		setup       []string
		tree, holds string
	}{
		{[]string{"add half a", "add other b", "rm b"}, "other", "a=half"},
		{[]string{"add half a", "add other b", "rm b"}, "next", "a=half"},
		{[]string{"add base b", "add half a", "rm b"}, "base", "a=half"},
		{[]string{"add base b", "add half a", "rm b"}, "tuned", "a=half"},
		{[]string{"add other b", "add next a", "rm b"}, "other", "a=next"},
		{[]string{"add other b", "add next a", "rm b"}, "last", "a=next"},
	} {
		t.Run(c.tree+" beside "+c.holds, func(t *testing.T) {
			t.Parallel()
			start, stride, additions := NewWorld(t, c.setup...), int64(testenv.Count(17, 31)), 0
			if testenv.Longest() {
				stride = 1
			}
			w := start.Copy()
			for n := int64(1); ; n += stride {
				var count atomic.Int64
				want := c.holds
				NoError(t, start.CopyTo(w.Dir).Try(func(disk.Op) error {
					if count.Add(1) == n && addWithoutWaiting(w, c.tree) {
						want, additions = want+" z="+c.tree, additions+1
					}
					return nil
				}, "gc"))
				w.Expect(fmt.Sprint("with an add at step ", n), want)
				if count.Load() < n {
					break
				}
			}
			if additions < 2 {
				t.Errorf("only %d adds got in", additions)
			}
		})
	}
}

func TestNoAddWaitsForAnIdleGCToRead(t *testing.T) {
	start := NewWorld(t, "add base a", "add tuned b")
	for n, reads := 1, 1; n <= reads; n++ {
		w := start.Copy()
		reads = 0
		_ = w.Try(func(op disk.Op) error {
			if op.Verb != disk.Read || !strings.HasPrefix(op.Path, pack.Dir) {
				return nil
			}
			if reads++; reads == n && !addWithoutWaiting(w, "base") {
				t.Fatalf("an add waits while gc does %v", op)
			}
			return nil
		}, "gc")
		n += 3
	}
}

func TestWalksDoNotOpenAPackForEachTensor(t *testing.T) {
	const count = 2000
	s, tensors := storetest.OpenStore(t), make([]modeltest.Tensor, count)
	for i := range tensors {
		tensors[i] = modeltest.Floats(fmt.Sprint("w", i), float32(i))
	}
	storetest.Add(t, s, "m", storetest.Model(tensors...))
	var opens atomic.Int64
	NoError(t, World{T: t, Dir: s.Dir()}.With(func(op disk.Op) error {
		if op.Verb == disk.Open {
			opens.Add(1)
		}
		return nil
	}, func(r *repo.Repo) error {
		_, measureErr := usage.Measure(t.Context(), r, names.AllFolders)
		_, err := gc.Run(t.Context(), r, gc.Options{})
		return errors.Join(measureErr, err)
	}))
	if opens.Load() > count/4 {
		t.Errorf("du and gc opened %d files for %d tensors", opens.Load(), count)
	}
}

// A large record takes the index several transactions, and a mount may read between any two.
func TestEveryChainHoldsWhileAReencodingIsIndexed(t *testing.T) {
	s, count := storetest.OpenStore(t), testenv.Count(2100, 20)
	base := make([]modeltest.Tensor, count)
	for i := range base {
		base[i] = modeltest.Weights(fmt.Sprint("w", i), uint64(i), 512)
	}
	storetest.Add(t, s, "base", storetest.Model(base...))
	var live []object.Key
	// b depends on x, and will depend on a, which moves up too.
	models := map[string][]modeltest.Tensor{"base": base}
	for seed, step := range [][2]string{{"a", "base"}, {"x", "base"}, {"b", "x"}} {
		name, parent := step[0], step[1]
		for _, tensor := range models[parent] {
			tuned := tensor.Stepped(uint64(seed))
			models[name] = append(models[name], tuned)
			if name != "x" {
				live = append(live, object.KeyOf(object.KindChunk, tuned.Data))
			}
		}
		storetest.Must(s.Add(t.Context(), storetest.Model(models[name]...).Write(t), store.AddOptions{Name: name, Base: parent}))
	}
	storetest.Must(s.Remove("base", store.RemoveOptions{}))
	storetest.Must(s.Remove("x", store.RemoveOptions{}))
	var result gc.Collected
	NoError(t, World{T: t, Dir: s.Dir()}.With(func(op disk.Op) error {
		if op.Verb != disk.Commit {
			return nil
		}
		index := tables.Open(&disk.Disk{Root: s.Dir()}, tables.File).Cached()
		defer index.Reset()
		for _, key := range live {
			if _, err := chunks.LocatorOf(index.Reader).Chain(key); err != nil {
				t.Error(err)
				break
			}
		}
		return nil
	}, func(r *repo.Repo) (err error) {
		result, err = gc.Run(t.Context(), r, gc.Options{})
		return err
	}))
	if result.Reencoded < count {
		t.Errorf("gc reported %+v", result)
	}
}

func TestAnAddBesideGCTakesWhatWasDeletedForNew(t *testing.T) {
	w := NewWorld(t, "add other a", "add next b", "add base c", "add half d", "rm b", "rm c")
	tried := false
	NoError(t, w.Try(func(op disk.Op) error {
		// gc has deleted the dead pack, and starts to rewrite another.
		if !tried && op.Verb == disk.Mkdir && strings.HasPrefix(op.Path, "tmp/") {
			tried = addWithoutWaiting(w, "next")
		}
		return nil
	}, "gc"))
	if w.Expect("after gc", "a=other d=half z=next"); !w.Find(ChunkOf("next")).IsDelta() {
		t.Error("the add has stored a whole copy")
	}
}

func TestGCStopsIfTheIndexIsReplacedUnderIt(t *testing.T) {
	w := NewWorld(t, "add half a", "add other b", "rm b")
	packs := len(w.Packs())
	err := w.Try(func(op disk.Op) error {
		if op == (disk.Op{Verb: disk.List, Path: pack.Dir}) {
			NoError(t, os.Rename(w.Copy().Path(tables.File), w.Path(tables.File)))
		}
		return nil
	}, "gc")
	if storetest.WantError(t, err, "run it again"); len(w.Packs()) != packs {
		t.Error("gc has deleted a pack")
	}
}
