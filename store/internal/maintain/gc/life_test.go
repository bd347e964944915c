package gc_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// life is a store in use, and what it should hold.
type life struct {
	*testing.T
	store *store.Store
	// held is by name, and names sort in the order of their arrival.
	held  map[string]modeltest.Files
	added int
}

func newLife(t *testing.T) *life {
	return &life{T: t, store: OpenStore(t), held: map[string]modeltest.Files{}}
}

func (l *life) names() []string { return slices.Sorted(maps.Keys(l.held)) }

func (l *life) add(tensors ...modeltest.Tensor) string {
	l.added++
	name := fmt.Sprintf("m%03d", l.added)
	l.held[name] = Model(tensors...)
	Add(l, l.store, name, l.held[name])
	return name
}

func (l *life) remove(name string) {
	Must(l.store.Remove(name, store.RemoveOptions{}))
	delete(l.held, name)
}

func (l *life) gc() store.Collected { return Must(l.store.GC(l.Context(), store.GCOptions{})) }

// packBytes leaves out parity, whose least size would hide much in so small a store.
func packBytes(s *store.Store) (size int64) {
	d := &disk.Disk{Root: s.Dir()}
	for _, name := range Must(pack.List(d)) {
		size += Must(d.SizeOf(name.Path()))
	}
	return size
}

// wantNearFresh also checks every file and every chain.
func (l *life) wantNearFresh(when string, percent int64) {
	l.Helper()
	fresh := OpenStore(l)
	for _, name := range l.names() {
		WantFiles(l, l.store, name, l.held[name])
		Add(l, fresh, name, l.held[name])
	}
	WantSound(l, l.store)
	l.longestChain()
	got, want := packBytes(l.store), packBytes(fresh)
	if l.Logf("%s: %d%% of a fresh store", when, got*100/max(want, 1)); got > want*(100+percent)/100 {
		l.Errorf("%s: %d bytes of packs for %v, and %d in a fresh store", when, got, l.names(), want)
	}
}

// longestChain counts encodings by following the bases, whatever depths they record.
func (l *life) longestChain() (longest int) {
	r := Must(repo.Open(l.store.Dir(), nil))
	defer r.Close()
	for entry, err := range r.Latest.Objects(object.KindChunk, nil) {
		length := 0
		for keys := []object.Key{Must(entry, err).Key}; len(keys) > 0; {
			if length++; length > 4 {
				l.Fatalf("the chain of %v has more than four encodings", entry.Key)
			}
			var bases []object.Key
			for _, at := range Must(r.Latest.Locate(keys...)) {
				bases = append(bases, chunks.BasesOf(at.Delta)...)
			}
			keys = bases
		}
		longest = max(longest, length)
	}
	return longest
}

func TestADeadBaseLeavesTheStore(t *testing.T) {
	w := modeltest.Weights("w", 1, testenv.Count(600_000, 60_000))
	narrow := w.Cast(codec.RoundToBF16)
	for name, models := range map[string][]modeltest.Tensor{
		"a fine-tune":            {w, w.Stepped(1)},
		"a cast":                 {w, narrow},
		"a master":               {narrow, w},
		"a widening":             {narrow, narrow.Cast(codec.WidenBF16)},
		"a tuned cast":           {w, narrow, w.Stepped(1).Cast(codec.RoundToBF16)},
		"a fine-tune and a cast": {w, w.Stepped(1), w.Stepped(1).Cast(codec.RoundToF16)},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLife(t)
			for _, tensor := range models {
				l.add(tensor)
			}
			l.remove(l.names()[0])
			planned := Must(l.store.GC(t.Context(), store.GCOptions{DryRun: true}))
			before := Must(l.store.Usage(t.Context()))
			done, after := l.gc(), Must(l.store.Usage(t.Context()))
			l.wantNearFresh("after gc", 3)
			if freed := before.Stored + before.Dead + before.Parity - after.Stored - after.Dead - after.Parity; done.Freed != freed {
				t.Errorf("gc reported %+v, and freed %d", done, freed)
			}
			// A dry run cannot know how the packs will be cut, and each has its parity.
			if miss := planned.Freed - done.Freed; max(miss, -miss) > 32<<10 || planned.Reencoded != done.Reencoded {
				t.Errorf("gc planned %+v, and reported %+v", planned, done)
			}
			if again := l.gc(); again != (store.Collected{}) {
				t.Errorf("a second gc reported %+v", again)
			}
		})
	}
}

func TestABaseStaysIfItsFineTunesAreSmallerWithIt(t *testing.T) {
	l, w := newLife(t), modeltest.Weights("w", 1, 100_000)
	base := l.add(w.Cast(codec.RoundToBF16))
	for seed := range uint64(16) {
		l.add(w.Stepped(seed).Cast(codec.RoundToBF16))
	}
	before := packBytes(l.store)
	l.remove(base)
	if done := l.gc(); done.Reencoded > 0 || packBytes(l.store) > before {
		t.Errorf("gc reported %+v, and the packs went from %d to %d bytes", done, before, packBytes(l.store))
	}
	for _, name := range l.names()[1:] {
		l.remove(name)
	}
	l.gc()
	l.wantNearFresh("with one left", 3)
}

func TestARunUsesRecentStepsAsBases(t *testing.T) {
	l, w := newLife(t), modeltest.Weights("w", 1, 50_000)
	first := w.Cast(codec.RoundToBF16)
	var againstFirst int64
	for step := range uint64(16) {
		l.add(w.Cast(codec.RoundToBF16))
		encoded, _, err := codec.EncodeAgainst(nil, object.ID{}, w.Cast(codec.RoundToBF16).Data, codec.BF16, codec.Base{Source: first.Data})
		if step == 0 {
			encoded, err = codec.Encode(nil, object.ID{}, first.Data, codec.BF16)
		}
		againstFirst += int64(len(Must(encoded, err)))
		w = w.Stepped(step)
	}
	if got := packBytes(l.store); got > againstFirst*95/100 || l.longestChain() != 3 {
		t.Errorf("%d bytes in chains of %d, and %d if each step is a delta of the first", got, l.longestChain(), againstFirst)
	}
}

func TestARunThatKeepsItsLastThreeSteps(t *testing.T) {
	l, w := newLife(t), modeltest.Weights("w", 1, 100_000)
	for step := range uint64(testenv.Count(12, 5)) {
		w = w.Stepped(step)
		if l.add(w.Cast(codec.RoundToBF16)); len(l.held) > 3 {
			l.remove(l.names()[0])
			l.gc()
			l.wantNearFresh(fmt.Sprint("at step ", step), 3)
		}
	}
}

func TestRandomAddsRemovalsAndGCs(t *testing.T) {
	seeds := uint64(testenv.Count(4, 1))
	if testenv.Longest() {
		seeds = 40
	}
	for seed := range seeds {
		l, random := newLife(t), rand.New(rand.NewPCG(seed, 0))
		family := []modeltest.Tensor{modeltest.Weights("w", 1, 20_000), modeltest.Weights("v", 2, 20_000)}
		casts := map[string]codec.Cast{"w": codec.RoundToBF16, "v": codec.RoundToF16}
		for range 40 {
			w := family[random.IntN(len(family))]
			switch choice := random.IntN(20); {
			case choice < 7:
				family = append(family, w.Stepped(random.Uint64()))
				l.add(family[len(family)-1])
			case choice < 10:
				l.add(w.Cast(casts[w.Name]))
			case choice < 16 && len(l.held) > 0:
				l.remove(l.names()[random.IntN(len(l.held))])
			case choice < 19 && l.added > 0:
				l.gc()
			case l.added > 0:
				Must(l.store.Reindex())
			}
		}
		l.gc()
		l.wantNearFresh(fmt.Sprint("seed ", seed), 3)
	}
}
