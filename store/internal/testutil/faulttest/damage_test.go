package faulttest

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/testutil/testenv"
)

// injuriesAt returns a change at each offset, and a cut at every fourth.
func injuriesAt(file string, offsets []int) (injuries []Injury) {
	random := rand.New(rand.NewPCG(1, 1))
	for i, offset := range offsets {
		mask := byte(1) << random.IntN(8)
		if random.IntN(3) == 0 {
			mask = byte(1 + random.IntN(255))
		}
		if injuries = append(injuries, Injury{File: file, Offset: offset, Mask: mask}); i%4 == 0 {
			injuries = append(injuries, Injury{File: file, Offset: offset, Mask: 0})
		}
	}
	return injuries
}

var exhaustive = flag.Bool("exhaustive", false, "try thirty times as many injuries to a store")

// sample returns a seeded choice of items: n of them in a soak run.
func sample[T any](items []T, n int) []T {
	if !testenv.Soak() {
		n = max(testenv.Count(8, 3), n/testenv.Count(5, 20))
	}
	if *exhaustive {
		n *= 30
	}
	items = slices.Clone(items)
	rand.New(rand.NewPCG(2, 2)).Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items[:min(n, len(items))]
}

// rightOrError fails on anything but the right contents or an error, and reports which it was.
func (w World) rightOrError(when any, want string) (right bool) {
	w.T.Helper()
	got, err := w.Contents()
	if err == nil && got != want {
		w.T.Fatalf("%v: the store holds %q, want %q or an error", when, got, want)
	}
	return err == nil
}

func TestDamagedPack(t *testing.T) {
	t.Parallel()
	start := NewWorld(t, Mixed...).DropParity()
	var injuries []Injury
	packs := start.Packs()
	// Sizes give the packs an order that their random names would not.
	for _, name := range slices.SortedFunc(maps.Keys(packs), func(a, b pack.Name) int { return int(packs[a].Size - packs[b].Size) }) {
		// Headers, tables and small objects in full, and every 61st byte of the rest.
		var offsets []int
		for _, entry := range packs[name].Entries {
			at := entry.Location
			for i := at.Length - entry.Size(); i < at.Length; i++ {
				if i < 256 || i%61 == 0 {
					offsets = append(offsets, int(at.Offset+i))
				}
			}
		}
		injuries = append(injuries, injuriesAt(name.Path(), offsets)...)
	}
	w := start.Copy()
	for _, injury := range sample(injuries, 600) {
		undo := injury.Inflict(w)
		if !w.rightOrError(injury, MixedContents) {
			if damage, err := w.Verify(); len(damage) == 0 || err != nil {
				t.Fatalf("%v: a read fails, but verify finds nothing (error: %v)", injury, err)
			}
		}
		undo()
	}
	for i, injury := range sample(injuries, 80) {
		w = start.CopyTo(w.Dir)
		undo := injury.Inflict(w)
		if i%2 == 0 {
			w.Run("reindex")
		}
		readable := w.rightOrError(injury, MixedContents)
		_ = w.Try(nil, "gc") // it may refuse
		if readable && !w.rightOrError(injury, MixedContents) {
			t.Fatalf("%v: gc has made the store unreadable", injury)
		}
		// Whatever gc did, only the injury itself may stand between us and the data.
		undo()
		w.Run("reindex")
		w.Expect(fmt.Sprint(injury, ", after gc and its undoing"), MixedContents)
	}
}

func TestDamagedJournal(t *testing.T) {
	t.Parallel()
	start := NewWorld(t, Mixed...)
	records, err := filepath.Glob(start.Path("journal/*"))
	NoError(t, err)
	var injuries []Injury
	for _, path := range records {
		info, err := os.Stat(path)
		NoError(t, err)
		offsets := make([]int, info.Size())
		for i := range offsets {
			offsets[i] = i
		}
		injuries = append(injuries, injuriesAt("journal/"+info.Name(), offsets)...)
	}
	w := start.Copy()
	for i, injury := range sample(injuries, 40) {
		w = start.CopyTo(w.Dir)
		undo := injury.Inflict(w)
		if i%2 == 0 {
			if damage, err := w.Verify(); len(damage) != 1 || damage[0].File != injury.File {
				t.Fatalf("%v: verify finds %v (error: %v)", injury, damage, err)
			}
			_ = w.Try(nil, "gc")
			w.Run("reindex")
		} else {
			NoError(t, os.Remove(w.Path(tables.File)))
			for _, command := range []string{"gc", "add other b"} {
				if err := w.Try(nil, command); err == nil || !strings.Contains(err.Error(), "tensorfs reindex") {
					t.Fatalf("%v, and no index: %s gives %v", injury, command, err)
				}
			}
			undo()
		}
		w.Expect(injury.String(), MixedContents)
	}
}

func TestDamagedIndex(t *testing.T) {
	t.Parallel()
	start := NewWorld(t, Mixed...)
	sound, err := os.ReadFile(start.Path(tables.File))
	NoError(t, err)
	var structure, rest []int
	for offset, value := range sound {
		if offset%4096 < 80 {
			structure = append(structure, offset)
		} else if value != 0 {
			rest = append(rest, offset)
		}
	}
	w := start.Copy()
	for _, offsets := range [][]int{structure, rest} {
		var noticed, unnoticed []Injury
		for _, injury := range sample(injuriesAt(tables.File, offsets), 500) {
			undo := injury.Inflict(w)
			if w.rightOrError(injury, MixedContents) {
				unnoticed = append(unnoticed, injury)
			} else {
				noticed = append(noticed, injury)
			}
			undo()
		}
		for _, injury := range append(sample(noticed, 30), sample(unnoticed, 20)...) {
			injury.Inflict(start.CopyTo(w.Dir))
			allowed := []string{"a=half,tuned z=other @k=cache"}
			_ = w.Try(nil, "gc")
			if w.Try(nil, "add other z") != nil {
				allowed = append(allowed, MixedContents)
			}
			w.Run("reindex")
			w.Expect(fmt.Sprint(injury, ", after gc, add and reindex"), allowed...)
		}
		w = start.CopyTo(w.Dir)
	}
}
