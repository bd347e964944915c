package remote_test

import (
	"os"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
)

func (m machine) damageBeyondParity() {
	check(m.t, os.RemoveAll(m.Dir()+"/parity"))
	scratch(m.t, largest(glob(m.Dir(), "packs/*")))
}

func TestRepairFetchesWhatParityCannotCure(t *testing.T) {
	a, at, x := newMachine(t), newPlace(t), Weights("w", 1, mebibyte/4)
	a.add("base", model(x))
	a.push(at)
	a.add("never pushed", model(x.Tuned(1)))
	must(a.Remove("base", store.RemoveOptions{}))
	a.damageBeyondParity()
	want(t, "damage without the remote", len(must(a.Repair(t.Context(), nil, store.VerifyOptions{})).Damage), 1)
	repaired := must(a.Repair(t.Context(), at, store.VerifyOptions{}))
	want(t, "damage", len(repaired.Damage), 0)
	want(t, "packs without parity", repaired.Unprotected, 0)
	want(t, "names", a.histories(), "never pushed@"+a.current("never pushed").Short())
	a.wantFiles("never pushed", model(x.Tuned(1)))
}

func TestAPushSendsCorrectedBytes(t *testing.T) {
	a, at, x := newMachine(t), newPlace(t), Weights("w", 1, mebibyte/4)
	a.add("base", model(x))
	scratch(t, largest(glob(a.Dir(), "packs/*")))
	a.push(at)
	restored(t, at).wantFiles("base", model(x))
}
