package remote_test

import (
	"fmt"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	. "tensorfs/store/internal/testutil/modeltest"
)

func TestAPushReplacesWhatVerifyFinds(t *testing.T) {
	a, x := newMachine(t), Weights("w", 1, mebibyte/16)
	a.add("base", model(x))
	a.add("tuned", model(x.Tuned(1)))
	a.add("whole", note("text"))
	harms := map[string]func(at bucket, name string){
		"scratched": bucket.scratch,
		"cut":       func(at bucket, name string) { check(t, at.Write(t.Context(), name, []byte("cut"))) },
		"missing":   func(at bucket, name string) { check(t, at.Delete(t.Context(), name)) },
	}
	for how, harm := range harms {
		t.Run(how, func(t *testing.T) {
			a, at := machine{a.Store, t}, newBucket(t)
			a.push(at, "whole")
			a.push(at)
			at.readOnly().wantSound()
			victim := at.largest(wire.Packs)
			harm(at, victim)
			want(t, "damage in another model", len(at.verify("whole").Damage), 0)
			wantText(t, fmt.Sprint(at.readOnly().verify("").Damage), victim, "delete the damaged packs")
			damage := at.verify("").Damage
			want(t, "findings", len(damage), 3)
			wantText(t, fmt.Sprint(damage), victim, "base@", "tuned@", "push again from a store that has the data")

			a.push(at)
			at.wantSound()
			restored(t, at).wantFiles("tuned", model(x.Tuned(1)))
		})
	}
}

func TestVerifyCountsWhatItReads(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	a.add("m", model(sharedTensor))
	a.add("other", note("text"))
	a.push(at)
	for _, ref := range []string{"", "m"} {
		here, there := must(a.Verify(t.Context(), store.VerifyOptions{Ref: ref})), at.verify(ref)
		want(t, "files and bytes", fmt.Sprint(there.Files, there.Bytes), fmt.Sprint(here.Files, here.Bytes))
	}
	wantText(t, textOf(store.VerifyRemote(t.Context(), at, store.VerifyOptions{Ref: "absent"})), `"absent" is not in the bucket`)
}

func TestGCGoesOnOnceALostModelIsRemoved(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), withRemoved(t)
		a.add("lost", model(Weights("w", 9, 100000)))
		a.push(at)
		check(t, at.Delete(t.Context(), at.largest(wire.Packs)))
		wantText(t, textOf(at.tryGC(t.Context())), "lost@", "is not whole")
		a.removeAt(at, "lost")
		at.collect()
		want(t, "bytes in packs and tables", at.size(wire.Packs)+at.size(wire.Tables), 0)
	})
}
