package remote_test

import (
	"testing"

	"tensorfs/store"
)

func TestARestoreShowsWhatCameAfterARemoval(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	a.add("x", note("1"))
	a.add("x", note("2"))
	a.add("run", note("flat"))
	a.push(at)
	for _, name := range []string{"x", "run"} {
		must(a.Remove(name, store.RemoveOptions{}))
	}
	must(a.Reindex())
	a.add("x", note("3"))
	a.add("run/step1", note("nested"))
	want(t, "names that are behind", len(a.push(at).Behind), 0)
	b := newMachine(t)
	wantText(t, must(b.tryPull(at)).Problems[0], `"run" and the later "run/step1"`)
	b.wantFiles("x", note("3"))
	b.wantFiles("run/step1", note("nested"))
}

func TestPullingACatalogueHealsIt(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	a.set("neuron-cache", "k", "compiled")
	a.push(at)
	a.damageBeyondParity()
	want(t, "damage", len(must(a.Verify(t.Context(), store.VerifyOptions{})).Damage), 1)
	a.pull(at, "@neuron")
	a.wantSound()
}
