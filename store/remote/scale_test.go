package remote_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
	"tensorfs/store/internal/testutil/testenv"
)

func TestFirstContactTakesFewRequests(t *testing.T) {
	packs, most := 1000, 15
	if testenv.Longest() {
		packs, most = 100_000, 200
	}
	at := bucket{remotetest.New(1000), t}
	check(t, at.Fill(t.Context(), packs))
	b := newMachine(t)
	b.add("m", note("text"))
	at.TakeCounts()
	want(t, "models", len(strings.Fields(b.namesAt(at))), packs/remotetest.PacksPerModel)
	if requests := at.TakeCounts().Requests; requests > most {
		t.Errorf("it took %d requests", requests)
	}
	bundles := len(at.objects(wire.Bundles))
	at.TakeCounts()
	b.push(at)
	b.pull(at, "m")
	if listed := at.TakeCounts().Listed; listed > 6*bundles+20 {
		t.Errorf("a later push and pull listed %d objects", listed)
	}
}

// pushMany pushes so many models, each by itself, that a push merges.
func (m machine) pushMany(at store.Remote) {
	for i := range 12 {
		m.add(fmt.Sprint("m", i), model(Weights("w", uint64(i), 1000+i*i*i)))
		m.push(at)
	}
}

func TestPushesMerge(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newBucket(t)
		lazy := newMachine(t).attach(at, store.AttachOptions{})
		a.pushMany(at)
		want(t, "bundles", len(at.objects(wire.Bundles)), 1)
		if loose := len(at.objects(wire.Tables)) + len(at.objects(wire.Records)); loose > 4 {
			t.Errorf("%d tables and records are left", loose)
		}
		want(t, "histories", restored(t, at).histories(), a.histories())
		time.Sleep(6 * time.Second)
		want(t, "histories in a mount", lazy.histories(), a.histories())
	})
}

func TestPushesWorkWhereTheyCannotDelete(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	a.pushMany(at.through(func(verb, _ string, do func() error) error {
		if verb == remotetest.Delete {
			return fs.ErrPermission
		}
		return do()
	}))
	want(t, "bundles", len(at.objects(wire.Bundles)), 0)
	at.gc()
	want(t, "bundles after gc", len(at.objects(wire.Bundles)), 1)
	want(t, "histories", restored(t, at).histories(), a.histories())
}

func TestAMergeDuringFirstContactHidesNothing(t *testing.T) {
	a, start := newMachine(t), newBucket(t)
	a.add("m", note("text"))
	a.push(start)
	for _, verb := range []string{remotetest.List, remotetest.Read} {
		for _, prefix := range []string{wire.Records, wire.Tables} {
			b, at := newMachine(t), bucket{start.Copy(), t}
			b.pull(at.pausing(verb, prefix, func() { at.gc() }))
			want(t, "loose tables", len(at.objects(wire.Tables)), 0)
			b.wantFiles("m", note("text"))
		}
	}
}

func TestDeletingAndPushingAgainCuresAMergedRemote(t *testing.T) {
	a, start := newMachine(t), newBucket(t)
	a.pushMany(start)
	for _, prefix := range []string{wire.Packs, wire.Bundles} {
		at := bucket{start.Copy(), t}
		a.pull(at)
		victim := at.largest(prefix)
		at.scratch(victim)
		wantText(t, fmt.Sprint(must(newMachine(t).tryPull(at)).Problems), "damaged", "delete")
		check(t, at.Delete(t.Context(), victim))
		a.push(at)
		want(t, "histories", restored(t, at).histories(), a.histories())
		at.wantSound()
	}
}

func TestVerifySavesWhatIsSoundInABundle(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	a.pushMany(at)
	victim := at.largest(wire.Bundles)
	at.scratch(victim)
	wantText(t, fmt.Sprint(at.verify("").Damage), victim, "has been saved")
	check(t, at.Delete(t.Context(), victim))
	if names := strings.Fields(newMachine(t).namesAt(at)); len(names) < 11 {
		t.Errorf("one byte has cost all but %q", names)
	}
	a.push(at)
	want(t, "histories", restored(t, at).histories(), a.histories())
}

func TestBundlesDoNotPileUpUnderARetentionPolicy(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	retaining := at.through(func(verb, name string, do func() error) error {
		if verb == remotetest.Delete && at.sizes(name)[name] > 0 {
			return fs.ErrPermission
		}
		return do()
	})
	for i := range 30 {
		a.add(fmt.Sprint("m", i), note(fmt.Sprint(i)))
		a.push(retaining)
	}
	want(t, "bundles", len(at.objects(wire.Bundles)), 1)
	a.push(at)
	want(t, "loose tables once the policy allows it", len(at.objects(wire.Tables)), 0)
	want(t, "histories", restored(t, at).histories(), a.histories())
}
