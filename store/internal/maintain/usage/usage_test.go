package usage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

const tensorSize = 1 << 20

// relatives returns a store whose models have two tensors each, and the same licence.
func relatives(t *testing.T) *store.Store {
	s := storetest.OpenStore(t)
	weights := func(name string, seed uint64) modeltest.Tensor { return modeltest.Weights(name, seed, tensorSize/4) }
	a, b, c := weights("a", 1), weights("b", 2), weights("c", 3)
	for _, model := range []struct {
		name    string
		tensors []modeltest.Tensor
	}{
		{"base", []modeltest.Tensor{a, b}},
		{"half", []modeltest.Tensor{a.Named("x"), b.Tuned(1)}},
		{"run/1", []modeltest.Tensor{c, weights("d", 4)}},
		{"run/2", []modeltest.Tensor{c, weights("d", 5)}},
		{"twice", []modeltest.Tensor{a, weights("e", 6)}},
		{"twice", []modeltest.Tensor{weights("a", 7), weights("e", 8)}},
	} {
		files := storetest.Model(model.tensors...)
		files["LICENSE"] = []byte("the same for all")
		storetest.Add(t, s, model.name, files)
	}
	return s
}

func TestRelated(t *testing.T) {
	s := relatives(t)
	versions := storetest.Must(s.Model("twice")).Versions
	removed := storetest.Must(s.Remove("run/2", store.RemoveOptions{}))[0]
	for ref, want := range map[string]string{
		"base":                   "half 1 0 1; twice 1 0 0; ",
		"half":                   "base 1 1 0; twice 1 0 0; ",
		"twice":                  "base 1 0 0; half 1 0 0; ",
		"run/1":                  "",
		versions[0].Ref():        "base 1 0 0; half 1 0 0; ",
		versions[1].Ref():        "",
		removed.Snapshot.Short(): "run/1 1 0 0; ",
	} {
		got := ""
		for _, r := range storetest.Must(s.Related(t.Context(), ref)) {
			got += fmt.Sprintf("%s %g %g %g; ", r.Name, float64(r.Shares)/tensorSize, float64(r.LeansOn)/tensorSize, float64(r.BaseFor)/tensorSize)
		}
		if got != want {
			t.Errorf("%s shares, leans on and is a base for %q tensors, want %q", ref, got, want)
		}
	}
}

func TestTheFiguresAddUp(t *testing.T) {
	s := relatives(t)
	measured := storetest.Must(s.Measure(t.Context()))
	if saved := measured.Saved; saved.Dedup < 3*tensorSize || saved.Dedup > 3*tensorSize+1000 || saved.Deltas < tensorSize/2 || saved.Deltas > tensorSize || saved.Coding <= 0 {
		t.Errorf("three tensors are repeats and one is a delta, but the savings are %+v", saved)
	}
	all := measured.Under("")
	if all.Exclusive != measured.Stored || all.Shared != 0 || max(all.Portion-measured.Stored, measured.Stored-all.Portion) > int64(all.Names) {
		t.Errorf("all names have %+v of %d", all, measured.Stored)
	}
	for _, m := range measured.Models {
		if alone := measured.Under(m.Name); alone.Space != (store.Space{Portion: m.Portion, Shared: m.Shared, Exclusive: m.Exclusive}) {
			t.Errorf("%+v is %+v as a prefix", m, alone)
		}
	}
}

func TestRemovingAPrefixFreesWhatItsTotalSays(t *testing.T) {
	s := relatives(t)
	before := storetest.Must(s.Measure(t.Context()))
	total := before.Under("run/")
	if apart := before.Under("run/1").Exclusive + before.Under("run/2").Exclusive; total.Names != 2 || total.Exclusive < apart+tensorSize/2 {
		t.Errorf("the run frees %+v, and its steps apart %d", total, apart)
	}
	storetest.Must(s.Prune("run/", 0, store.RemoveOptions{}))
	storetest.Must(s.GC(t.Context(), store.GCOptions{}))
	if freed := before.Stored - storetest.Must(s.Usage(t.Context())).Stored; freed != total.Exclusive {
		t.Errorf("it freed %d, and was to free %d", freed, total.Exclusive)
	}
}

// Models are walked side by side, and there are enough of them and of their tensors for several turns.
func TestEachOfManyModelsGetsItsOwnFigures(t *testing.T) {
	const pairs, tensorsEach, floats = 12, 90, 256
	s := storetest.OpenStore(t)
	for i := range 2 * pairs {
		var tensors []modeltest.Tensor
		for j := range tensorsEach {
			owner := i
			if j <= i/2 { // pair n has n+1 tensors in common
				owner -= i % 2
			}
			tensors = append(tensors, modeltest.Weights(fmt.Sprint("w", j), uint64(owner*tensorsEach+j), floats))
		}
		storetest.Add(t, s, fmt.Sprintf("m%02d", i), storetest.Model(tensors...))
	}
	measured := storetest.Must(s.Measure(t.Context()))
	if len(measured.Models) != 2*pairs {
		t.Fatalf("there are %d models", len(measured.Models))
	}
	for i, m := range measured.Models {
		related := measured.Related(m.Name)
		if len(related) != 1 || related[0].Name != fmt.Sprintf("m%02d", i^1) || related[0].Shares != int64(i/2+1)*4*floats {
			t.Errorf("%s is related to %+v", m.Name, related)
		}
	}
}

func TestABadSectorAmongSpansChangesNoFigure(t *testing.T) {
	s, tensors := storetest.OpenStore(t), make([]modeltest.Tensor, 200)
	for i := range tensors {
		tensors[i] = modeltest.Floats(fmt.Sprint("w", i), float32(i))
	}
	storetest.Add(t, s, "m", storetest.Model(tensors...))
	want := storetest.Must(s.Usage(t.Context()))
	path := storetest.Must(filepath.Glob(filepath.Join(s.Dir(), "packs", "*")))[0]
	data := storetest.Must(os.ReadFile(path))
	clear(data[4<<12 : 5<<12])
	storetest.Check(t, os.WriteFile(path, data, 0o600))
	if got := storetest.Must(s.Usage(t.Context())); !reflect.DeepEqual(got, want) {
		t.Errorf("the figures are %+v, and were %+v", got, want)
	}
	storetest.Check(t, os.RemoveAll(filepath.Join(s.Dir(), "parity")))
	if got := storetest.Must(s.Usage(t.Context())); len(got.Damage) != 1 || got.Stored >= want.Stored || got.Stored < want.Stored/2 {
		t.Errorf("without parity the figures are %+v, and were %+v", got, want)
	}
}

func TestWhatIsLostIsNotSaved(t *testing.T) {
	s := relatives(t)
	for _, path := range storetest.Must(filepath.Glob(filepath.Join(s.Dir(), "packs", "*")))[1:] {
		storetest.Check(t, os.Remove(path))
	}
	if got := storetest.Must(s.Usage(t.Context())); len(got.Damage) == 0 || got.Saved != (store.Saved{}) {
		t.Errorf("it has saved %+v, with the damage %q", got.Saved, got.Damage)
	}
}

func TestAMeasurementKnowsOfGCAndWarmCopies(t *testing.T) {
	s := relatives(t)
	storetest.Must(s.Remove("run/2", store.RemoveOptions{}))
	// The clock of a file system may not tick between the last add and the gc.
	storetest.Check(t, os.Chtimes(filepath.Join(s.Dir(), "packs"), time.Time{}, time.Unix(1, 0)))
	for name, change := range map[string]func(){
		"gc":   func() { storetest.Must(s.GC(t.Context(), store.GCOptions{})) },
		"warm": func() { storetest.Must(s.Warm(t.Context(), "base", nil)) },
	} {
		measured := storetest.Must(s.Measure(t.Context()))
		before := storetest.Must(s.HaveFilesChanged(measured))
		if change(); before || !storetest.Must(s.HaveFilesChanged(measured)) {
			t.Errorf("files have changed before %s (%t), or not after it", name, before)
		}
	}
}

func TestABaseThatWasRemovedIsARelationWithoutAName(t *testing.T) {
	s := relatives(t)
	storetest.Must(s.Remove("base", store.RemoveOptions{}))
	got := storetest.Must(s.Related(t.Context(), "half"))
	if len(got) != 2 || got[0].Name != "twice" || got[1].Name != "" || got[1].LeansOn != tensorSize || got[1].Common < tensorSize/4 {
		t.Errorf("got %+v", got)
	}
}

func TestWarmCountsFilesAtAnyDepth(t *testing.T) {
	s := storetest.OpenStore(t)
	storetest.Add(t, s, "m", storetest.Text("makes the store"))
	for name, size := range map[string]int{"warm/a": 1, "warm/auto/b": 20, "warm/auto/deeper/c": 300, "tmp/d": 4000} {
		path := filepath.Join(s.Dir(), name)
		storetest.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		storetest.Check(t, os.WriteFile(path, make([]byte, size), 0o600))
	}
	if usage := storetest.Must(s.Usage(t.Context())); usage.Warm != 321 {
		t.Errorf("warm copies take %d bytes", usage.Warm)
	}
}
