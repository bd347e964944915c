package remote_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
)

// Tensors of one chunk. Those of a test's models share a pack.
var (
	sharedTensor = Weights("shared", 1, 20000)
	deadTensor   = Weights("dead", 2, 20000)
	freshTensor  = Weights("fresh", 3, 20000)
)

// withRemoved returns a remote from which the only model, of sharedTensor and deadTensor, has been removed.
func withRemoved(t *testing.T) bucket {
	a, at := newMachine(t), newBucket(t)
	a.add("removed", model(sharedTensor, deadTensor))
	a.push(at)
	a.removeAt(at, "removed")
	return at
}

// withHalfDead is withRemoved with a model "kept", which needs sharedTensor.
func withHalfDead(t *testing.T) bucket {
	a, at := newMachine(t), withRemoved(t)
	a.add("kept", model(sharedTensor))
	a.push(at)
	return at
}

func TestGCWithdrawsAndDeletesOnlyAfterTheGracePeriod(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		at := withHalfDead(t)
		before := at.size(wire.Packs)
		dryRun := func() store.RemoteCollected {
			return must(store.GCRemote(t.Context(), at.readOnly(), store.RemoteGCOptions{Grace: grace, DryRun: true}))
		}
		planned, first := dryRun(), at.gc()
		want(t, "packs withdrawn, and deleted", fmt.Sprint(planned.Withdrawn, first.Withdrawn, first.Deleted), "2 2 0")
		want(t, "when they are due", time.Until(first.Due), grace)
		time.Sleep(grace - time.Second)
		want(t, "a gc just before", at.gc(), store.RemoteCollected{Waiting: first.Waiting, Due: first.Due})
		want(t, "dead copies", at.copiesOf(deadTensor), 1)

		time.Sleep(time.Second)
		want(t, "a dry run after", dryRun(), store.RemoteCollected{Freed: first.Waiting, Deleted: 2})
		want(t, "a gc after", at.gc(), store.RemoteCollected{Freed: first.Waiting, Deleted: 2})
		want(t, "copies", fmt.Sprint(at.copiesOf(deadTensor), at.copiesOf(sharedTensor)), "0 1")
		if after := at.size(wire.Packs); after > before*55/100 {
			t.Errorf("%d of %d bytes are left", after, before)
		}
		restored(t, at).wantFiles("kept", model(sharedTensor))
		want(t, "an idle gc, which needs no right to write", at.readOnly().gc(), store.RemoteCollected{})
	})
}

func TestARemovedBaseReallyLeaves(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at, base := newMachine(t), newBucket(t), Weights("w", 1, mebibyte/8)
		a.add("base", model(base))
		for i := range uint64(3) {
			a.add(fmt.Sprint("tuned", i), model(base.Tuned(i)))
		}
		a.push(at)
		before := at.size(wire.Packs)
		a.removeAt(at, "base")
		at.collect()
		want(t, "copies of the base", at.copiesOf(base), 0)
		if after := at.size(wire.Packs); after >= before {
			t.Errorf("%d bytes have become %d, so the others are no deltas", before, after)
		}
		b := restored(t, at)
		for i := range uint64(3) {
			b.wantFiles(fmt.Sprint("tuned", i), model(base.Tuned(i)))
		}
	})
}

func TestAPushDoesNotCountOnAWithdrawnPack(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), withRemoved(t)
		at.gc()
		a.add("m", model(sharedTensor))
		a.push(at)
		want(t, "copies", at.copiesOf(sharedTensor), 2)
	})
}

// wantAlwaysWhole fails the test at once if any write or deletion leaves a name that cannot be read.
func (b bucket) wantAlwaysWhole() bucket {
	return b.through(func(verb, name string, do func() error) error {
		err := do()
		if verb == remotetest.Write || verb == remotetest.Delete {
			if damage := b.unfinishedPushesAside(); len(damage) > 0 {
				b.t.Errorf("after %s %s: %+v", verb, name, damage)
			}
		}
		return err
	})
}

func TestAPushLongerThanTheGracePeriodChecksAgain(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at, files := newMachine(t), withRemoved(t), model(sharedTensor, freshTensor)
		a.add("m", files)
		var paused atomic.Bool
		a.push(at.through(func(verb, name string, do func() error) error {
			if verb == remotetest.Write && !paused.Swap(true) {
				at.collect()
				want(t, "copies meanwhile", at.copiesOf(sharedTensor), 0)
			}
			err := do()
			want(t, "damage", fmt.Sprint(at.unfinishedPushesAside()), "[]")
			return err
		}))
		restored(t, at).wantFiles("m", files)
	})
}

func TestAPushThatStallsInItsLastWriteMendsWhatWasDeleted(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), withRemoved(t)
		a.add("m", model(sharedTensor))
		a.push(at.pausing(remotetest.Write, wire.Records, at.collect))
		restored(t, at).wantFiles("m", model(sharedTensor))
	})
}

// latePush stands for a push that never checks again, as those of an earlier tensorfs do. It
// pushes a model "late" of sharedTensor, but leaves writing the record to the function that it returns.
func latePush(t *testing.T, at bucket) (publish func()) {
	a, aside := newMachine(t), bucket{at.Copy(), t}
	a.add("late", model(sharedTensor))
	a.push(aside)
	before := at.sizes("")
	copyAll := func(prefix string) {
		for _, name := range aside.objects(prefix) {
			if before[name] == 0 {
				check(t, at.Write(t.Context(), name, must(aside.Get(t.Context(), name))))
			}
		}
	}
	copyAll(wire.Packs)
	copyAll(wire.Tables)
	must(a.RemoveRemoteItems(t.Context(), at, "@unnamed", store.RemoveOptions{})) // or gc would keep it all
	return func() { copyAll(wire.Records) }
}

func TestGCRescuesWhatARecordClaimsWithinTheGracePeriod(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		at := withRemoved(t)
		publish := latePush(t, at)
		want(t, "packs that are spared", at.gc().Spared, 2)
		time.Sleep(grace - time.Second)
		publish()
		lazy := newMachine(t).attach(at, store.AttachOptions{})
		time.Sleep(time.Second)
		at.wantAlwaysWhole().gc()
		want(t, "dead copies", at.copiesOf(deadTensor), 0)
		lazy.wantFiles("late", model(sharedTensor))
	})
}

func TestGCReadsAllRecordsAgainBeforeItDeletes(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		at := withRemoved(t)
		publish := latePush(t, at)
		at.gc()
		time.Sleep(grace)
		at.pausing(remotetest.Write, wire.Records, publish).gc() // it withdraws the pack of that push
		at.wantAlwaysWhole().collect()
		want(t, "dead copies", at.copiesOf(deadTensor), 0)
		restored(t, at).wantFiles("late", model(sharedTensor))
	})
}

func TestReadersFollowWhatGCMoves(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		puller, at := newMachine(t), withHalfDead(t)
		puller.pull(at.pausing(remotetest.Read, wire.Packs, at.collect))
		puller.wantFiles("kept", model(sharedTensor))

		// The polls of this mount see nothing, as with a gc whose clock is off.
		at = withHalfDead(t)
		lazy := newMachine(t).attach(at.through(func(verb, name string, do func() error) error {
			if verb == remotetest.List && name != wire.Records && strings.HasPrefix(name, wire.Records) {
				return nil
			}
			return do()
		}), store.AttachOptions{})
		for range 2 {
			must(store.GCRemote(t.Context(), at, store.RemoteGCOptions{Grace: time.Nanosecond}))
			time.Sleep(time.Second)
		}
		want(t, "dead copies", at.copiesOf(deadTensor), 0)
		lazy.wantFiles("kept", model(sharedTensor))
	})
}

func TestGCStoppedAtEachChange(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, start := newMachine(t), withHalfDead(t)
		a.add("removed", model(sharedTensor, deadTensor))
		a.add("heir", model(deadTensor.Tuned(1)))
		a.push(start)
		for changes, stopped := int64(0), true; stopped; changes++ {
			at := bucket{start.Copy(), t}
			var count atomic.Int64
			dying := at.through(func(verb, _ string, do func() error) error {
				if (verb == remotetest.Write || verb == remotetest.Delete) && count.Add(1) > changes {
					return fs.ErrPermission
				}
				return do()
			})
			_, err := dying.tryGC(t.Context())
			if time.Sleep(grace); err == nil {
				_, err = dying.tryGC(t.Context())
			}
			stopped = err != nil
			at.wantSound()
			at.collect()
			at.wantSound()
			want(t, "names", newMachine(t).namesAt(at), "heir kept")
			want(t, "copies", fmt.Sprint(at.copiesOf(deadTensor), at.copiesOf(sharedTensor), at.copiesOf(deadTensor.Tuned(1))), "0 1 1")
		}
	})
}

func TestGCDeletesNothingFromADamagedRemote(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		for _, prefix := range []string{wire.Packs, wire.Tables, wire.Records} {
			at := withHalfDead(t)
			for _, name := range at.objects(prefix) {
				at.scratch(name)
			}
			before := fmt.Sprint(at.objects(""))
			_, err := store.GCRemote(t.Context(), at, store.RemoteGCOptions{Grace: time.Nanosecond})
			want(t, "whether gc reports damage in "+prefix, errors.Is(err, store.ErrDamaged), true)
			wantText(t, err.Error(), "verify --remote URL")
			want(t, "objects", fmt.Sprint(at.objects("")), before)
		}
	})
}

func TestGCCopiesFromASoundPack(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		for victim := range 2 {
			a, at := newMachine(t), withRemoved(t)
			a.add("other", model(sharedTensor, deadTensor))
			at.gc()
			a.push(at)
			publish := latePush(t, at)
			a.removeAt(at, "other")
			at.gc()
			publish() // both copies are withdrawn now
			entry := at.entriesOf(sharedTensor)[victim].Location
			at.scratchAt(entry.Pack.Path(), entry.Offset+entry.Length/2)
			at.collect()
			restored(t, at).wantFiles("late", model(sharedTensor))
		}
	})
}

func TestGCDoesNotDeleteTheOnlySoundCopy(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, b, start := newMachine(t), newMachine(t), newBucket(t)
		a.add("m", model(sharedTensor))
		b.add("m", model(sharedTensor))
		a.push(start.pausing(remotetest.Write, wire.Packs, func() { b.push(start) }))
		want(t, "copies", start.copiesOf(sharedTensor), 2)
		refusals := 0
		for _, victim := range start.entriesOf(sharedTensor) {
			at := bucket{start.Copy(), t}
			at.scratchAt(victim.Location.Pack.Path(), victim.Location.Offset+victim.Location.Length/2)
			at.gc()
			time.Sleep(grace)
			if _, err := at.tryGC(t.Context()); err != nil {
				refusals++
				wantText(t, err.Error(), "verify --remote URL")
				wantText(t, fmt.Sprint(at.verify("").Damage), victim.Location.Pack.Path())
				at.collect()
			}
			at.wantSound()
			want(t, "copies at last", at.copiesOf(sharedTensor), 1)
			restored(t, at).wantFiles("m", model(sharedTensor))
		}
		want(t, "gcs that would have kept the damaged copy", refusals, 1)
	})
}

func TestGCDeletesOnlyOldLitterFromADirectory(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	a.add("m", note("text"))
	a.push(at)
	isKept := map[string]bool{filepath.Join(at.dir, "packs/notes.tmp"): true, filepath.Join(at.dir, "README"): true}
	for _, pattern := range []string{"packs/*", "tables/*", "records/*/*"} {
		isKept[glob(at.dir, pattern)[0]+".1f.tmp"] = false
	}
	for path := range isKept {
		check(t, os.WriteFile(path, []byte("litter"), 0o600))
		check(t, os.Chtimes(path, serverTime, serverTime))
	}
	running := glob(at.dir, "packs/*")[0] + ".2f.tmp"
	check(t, os.WriteFile(running, nil, 0o600))
	isKept[running] = true
	must(store.GCRemote(t.Context(), openDirectory(t, at.dir), store.RemoteGCOptions{}))
	for path, kept := range isKept {
		want(t, "whether there is "+path, len(glob(path)) == 1, kept)
	}
	restored(t, at).wantFiles("m", note("text"))
}
