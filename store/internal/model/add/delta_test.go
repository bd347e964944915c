package add_test

import (
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

func TestAFineTuneFindsItsBase(t *testing.T) {
	s := OpenStore(t)
	a, b := Weights("a", 1, 400_000), Weights("b", 2, 400_000)
	base := Add(t, s, "base", Model(a, b))
	tuned := TVM(b.Tuned(1).Named("x"), a.Tuned(2).Named("y"))
	if added := Add(t, s, "tuned", tuned); added.Stored > base.Stored/4 {
		t.Errorf("under other names and in another format: %d after %d", added.Stored, base.Stored)
	}
	again := Model(a.Tuned(2).Tuned(3))
	if added := Add(t, s, "again", again); added.Stored > base.Stored/8 {
		t.Errorf("a fine-tune of a fine-tune: %d", added.Stored)
	}
	Must(s.Remove("base", store.RemoveOptions{}))
	Must(s.GC(t.Context(), store.GCOptions{}))
	WantFiles(t, s, "tuned", tuned)
	WantFiles(t, s, "again", again)
	WantSound(t, s)
}

func TestAChosenBase(t *testing.T) {
	s, w := OpenStore(t), Weights("w", 1, 1<<20)
	base := Add(t, s, "base", Model(w))
	// With a new first chunk, nothing but the user's word leads to the base.
	tuned := w.Tuned(1)
	copy(tuned.Data, Weights("", 2, 1<<18).Data)
	for name, tensor := range map[string]Tensor{"by name": tuned, "by place": tuned.Tuned(2).Named("other")} {
		added := Must(s.Add(t.Context(), Model(tensor).Write(t), store.AddOptions{Name: name, Base: "base"}))
		if WantFiles(t, s, name, Model(tensor)); added.Stored > base.Stored/2 {
			t.Errorf("%s: %d after %d", name, added.Stored, base.Stored)
		}
	}
	unrelated := Model(Weights("w", 3, 1<<20))
	Must(s.Add(t.Context(), unrelated.Write(t), store.AddOptions{Name: "unrelated", Base: "base"}))
	for _, m := range Must(s.Usage(t.Context())).Models {
		if m.Name == "unrelated" && m.Shared > 1000 {
			t.Errorf("a delta that saves nothing was kept: %+v", m)
		}
	}
	_, err := s.Add(t.Context(), unrelated.Write(t), store.AddOptions{Base: "nothing"})
	WantError(t, err, `"nothing" is not in the store`)
}

func TestUsagePredictsWhatRemovalFrees(t *testing.T) {
	s, w := OpenStore(t), Weights("w", 1, 400_000)
	Add(t, s, "base", Model(w))
	Add(t, s, "copy", Model(w))
	Add(t, s, "tuned", Model(w.Tuned(1), Weights("own", 2, 100_000)))
	usage := Must(s.Usage(t.Context()))
	if size := usage.Models[0].Size; usage.Logical-usage.Unique != size || usage.Stored >= usage.Unique || usage.Models[0].Exclusive != 0 {
		t.Errorf("%+v", usage)
	}
	for _, name := range []string{"copy", "base", "tuned"} {
		var predicted int64
		for _, m := range Must(s.Usage(t.Context())).Models {
			if m.Name == name {
				predicted = m.Exclusive
			}
		}
		Must(s.Remove(name, store.RemoveOptions{}))
		parity := Must(s.Usage(t.Context())).Parity
		freed := Must(s.GC(t.Context(), store.GCOptions{})).Freed
		if freed -= parity - Must(s.Usage(t.Context())).Parity; max(freed-predicted, predicted-freed) > 200 || (name == "tuned") != (freed > 1<<20) {
			t.Errorf("%s: predicted %d, freed %d", name, predicted, freed)
		}
	}
}
