package gc_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// finestFirst is the order in which a fresh store needs no gc.
var finestFirst = []string{"source", "f16", "q8", "int8-rows", "q4"}

func copies() map[string]modeltest.Files {
	return modeltest.Copies(modeltest.Matrix("w", 1, 64*testenv.Count(24, 6), 736))
}

// addCopy names the copies so that they sort as in finestFirst.
func (l *life) addCopy(all map[string]modeltest.Files, i int) string {
	name := fmt.Sprint(i, "-", finestFirst[i])
	l.held[name] = all[finestFirst[i]]
	Add(l, l.store, name, l.held[name])
	return name
}

func (l *life) wantNothingLeftToDo() {
	l.Helper()
	if again := l.gc(); again != (store.Collected{}) {
		l.Errorf("a second gc reported %+v", again)
	}
}

func TestCopiesMayComeAndGoInAnyOrder(t *testing.T) {
	all, seeds := copies(), uint64(3)
	if testenv.Soak() {
		seeds = 40
	}
	for seed := range seeds {
		l, random := newLife(t), rand.New(rand.NewPCG(seed, 0))
		var names []string
		for _, i := range random.Perm(len(finestFirst)) {
			names = append(names, l.addCopy(all, i))
		}
		l.gc()
		l.wantNearFresh(fmt.Sprint("after ", names), 10)
		l.wantNothingLeftToDo()
		for _, i := range random.Perm(len(names))[1:] {
			l.remove(names[i])
			l.gc()
			l.wantNearFresh(fmt.Sprint(names, " without ", names[i]), 10)
		}
		Must(l.store.Reindex())
		l.wantNearFresh("after reindex", 10)
	}
}

func TestReclaimFindsASourceThatCameLate(t *testing.T) {
	l, all := newLife(t), copies()
	l.addCopy(all, 4)
	l.addCopy(all, 2)
	l.addCopy(all, 0)
	r := Must(repo.Open(l.store.Dir(), nil))
	defer r.Close()
	if Must(r.Refresh()); !Must(r.HasLateSource()) {
		t.Fatal("nothing tells the daemon of the source")
	}
	Must(gc.Reclaim(t.Context(), r, gc.ReclaimOptions{}))
	l.wantNearFresh("after a reclaim", 10)
	if Must(r.HasLateSource()) {
		t.Error("the daemon would do that again")
	}
}
