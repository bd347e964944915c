package gc_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

func TestReclaimSparesWhatRmRemoved(t *testing.T) {
	f := newFolder(t, "add base a", "folder other", "folder", "expire")
	a := f.History("a").Current()
	if f.Run("rm a"); f.reclaim(0).Deleted != 1 || f.oldVersions() != 0 {
		t.Error("the absorbed file has stayed")
	}
	f.Run("tag " + a.Snapshot.String() + " back")
	f.Expect("after Reclaim", "back=base")
}

func TestReclaimReadsNeitherTheJournalNorLivePacks(t *testing.T) {
	f := newFolder(t)
	tensors := make([]modeltest.Tensor, 4)
	for i := range tensors {
		tensors[i] = modeltest.Weights(fmt.Sprint("w", i), uint64(i), 300_000)
	}
	f.commit(Files{"a.safetensors": modeltest.Safetensors(tensors...)})
	f.edit(20)
	f.Run("reclaim", "expire")
	if reads := Must(f.count("reclaim", disk.Read, journal.Dir+"/0")); reads > 10 {
		t.Errorf("Reclaim has read the journal %d times", reads)
	}
	chunk := f.Find(object.KeyOf(object.KindChunk, tensors[2].Data[object.ChunkSize:]))
	NoError(t, f.Try(func(op disk.Op) error {
		if op.Path == chunk.Pack.Path() && op.Start <= chunk.Offset && chunk.Offset <= op.End {
			t.Errorf("Reclaim has read the header of a live chunk: %v", op)
		}
		return nil
	}, "reclaim"))
}

// A reindex that is stopped halfway leaves an index that knows nothing of a lost record.
func TestReclaimChecksTheJournalOfANewIndex(t *testing.T) {
	f := newFolder(t, "add half a", "reclaim", "folder other", "add base b")
	Injury{File: journal.Path(2), Offset: 20, Mask: 1}.Inflict(f.World)
	f.Remove(tables.File)
	Must(f.repo.RebuildIndex())
	WantError(t, f.Try(nil, "reclaim"), "run `tensorfs reindex`")
}

// run is a folder of checkpoints.
type run struct {
	folder
	weights     modeltest.Tensor
	files       [][]byte
	first, next int
}

func newRun(t *testing.T, steps int) *run {
	r := &run{folder: newFolder(t), weights: modeltest.Weights("w", 1, 400_000)}
	for range steps {
		r.save()
	}
	return r
}

func checkpoint(step int) string { return fmt.Sprint(step, ".safetensors") }

func (r *run) save() {
	r.weights = r.weights.Stepped(uint64(r.next))
	r.files = append(r.files, modeltest.Safetensors(r.weights.Cast(codec.RoundToBF16)))
	r.commit(Files{checkpoint(r.next): r.files[r.next]})
	r.next++
}

// removeOldest returns the size of the packs that Reclaim writes.
func (r *run) removeOldest(room int64) (written int64) {
	r.commit(Files{checkpoint(r.first): nil})
	r.first++
	r.Run("expire")
	before := r.Packs()
	r.reclaim(room)
	for name, contents := range r.Packs() {
		if before[name].Size == 0 {
			written += contents.Size
		}
	}
	return written
}

func TestRemovingTheOldestCheckpointDoesNotRewriteTheRun(t *testing.T) {
	r := newRun(t, testenv.Count(100, 30))
	for step := range 4 {
		if written := r.removeOldest(0); written > int64(len(r.files[0])) {
			t.Errorf("removing step %d has written %d bytes, and a checkpoint has %d", step, written, len(r.files[0]))
		}
	}
}

func TestALongRotationStaysNearAFreshStore(t *testing.T) {
	for _, c := range []struct{ keep, room, percent int64 }{{3, roomy, 250}, {1, 0, 150}, {3, 0, 150}} {
		r := newRun(t, int(c.keep))
		var written, most int64
		steps := testenv.Count(24, 8)
		for range steps {
			r.save()
			written += r.removeOldest(c.room)
			waiting, _ := r.waiting()
			most = max(most, r.PackBytes()-waiting)
		}
		fresh := newFolder(t)
		for step := r.first; step < r.next; step++ {
			fresh.commit(Files{checkpoint(step): r.files[step]})
		}
		percent, each := 100*most/fresh.PackBytes(), 100*written/int64(steps*len(r.files[0]))
		t.Logf("%+v: at most %d%% of a fresh store, and %d%% of a checkpoint written for each removal", c, percent, each)
		if percent > c.percent || each > 100 || len(Must(r.FolderFiles(r.repo))) != int(c.keep) {
			t.Fail()
		}
	}
}

func TestReclaimWorksHarderOnATightDisk(t *testing.T) {
	f, files := newFolder(t), Files{}
	for i := range 4 {
		files[checkpoint(i)] = modeltest.Safetensors(modeltest.Weights("w", uint64(i), 50_000))
	}
	f.commit(files)
	f.commit(Files{checkpoint(0): nil})
	f.Run("expire")
	before := f.PackBytes()
	if f.reclaim(roomy); f.PackBytes() != before {
		t.Error("Reclaim has copied three files to free one")
	}
	if done := f.reclaim(1000); done.Rewritten != 1 || done.Freed != before-f.PackBytes() || done.Freed < before/5 {
		t.Errorf("on a tight disk Reclaim reported %+v, and has left %d of %d bytes", done, f.PackBytes(), before)
	}
}

func (f folder) waiting() (bytes int64, due time.Time) {
	bytes, due, err := gc.Waiting(f.repo)
	NoError(f.T, err)
	return bytes, due
}

// waitingFolder has a dead pack and a rewritten one that wait.
func waitingFolder(t *testing.T) folder {
	return newFolder(t, "folder base other wide", "folder next", "folder half", "expire", "reclaim waiting")
}

func TestACopyOfTheStoreIsWholeWhilePacksWait(t *testing.T) {
	f := newFolder(t, "folder base other wide", "folder next", "folder half", "expire")
	backup, listed := f.Copy(), f.Packs()
	f.Run("reclaim waiting")
	bytes, due := f.waiting()
	if len(f.Packs()) != len(listed)+1 || bytes == 0 || time.Until(due).Round(time.Hour) != 6*time.Hour {
		t.Fatalf("of %d packs, %d bytes wait until %v", len(f.Packs()), bytes, due)
	}
	for name := range listed {
		NoError(t, os.WriteFile(backup.Path(name.Path()), Must(os.ReadFile(f.Path(name.Path()))), 0o600))
	}
	backup.Expect("the copy", "/folder=half")

	NoError(t, gc.Pass(f.repo, 5*time.Hour))
	if done := f.reclaim(roomy); done != (gc.Collected{}) || len(f.Packs()) != len(listed)+1 {
		t.Errorf("after five hours Reclaim reported %+v", done)
	}
	NoError(t, gc.Pass(f.repo, time.Hour))
	if done := f.reclaim(roomy); done != (gc.Collected{Freed: bytes, Deleted: 2}) {
		t.Errorf("after six hours Reclaim reported %+v, and %d bytes had waited", done, bytes)
	}
	if bytes, due = f.waiting(); bytes != 0 || !due.IsZero() {
		t.Errorf("%d bytes still wait until %v", bytes, due)
	}
	f.Expect("afterwards", "/folder=half")
}

func TestTheOldestPacksGoTogetherWhenRoomIsShort(t *testing.T) {
	f := waitingFolder(t)
	older, _ := f.waiting()
	f.Run("folder", "expire", "reclaim waiting")
	both, _ := f.waiting()
	if done := f.reclaim(both); done.Freed != 0 {
		t.Errorf("with just enough room Reclaim reported %+v", done)
	}
	done := f.reclaim(both - 1)
	if left, _ := f.waiting(); done.Freed != older || left != both-older || left == 0 {
		t.Errorf("of %d and %d bytes, %d were freed and %d are left", older, both-older, done.Freed, left)
	}
}

func TestGCDeletesWaitingPacksAtOnce(t *testing.T) {
	f := waitingFolder(t)
	before, _ := f.waiting()
	done := f.GC(gc.Options{})
	if after, _ := f.waiting(); done.Freed < before || after != 0 {
		t.Errorf("gc reported %+v, and %d of %d bytes still wait", done, after, before)
	}
}

func TestAWaitingPackThatIsNeededAgainStays(t *testing.T) {
	for _, tree := range []string{"other", "next", "base"} {
		f := waitingFolder(t)
		f.Run("add " + tree + " z")
		NoError(t, gc.Pass(f.repo, 7*time.Hour))
		f.reclaim(roomy)
		f.Expect("after the wait", "z="+tree+" /folder=half")
		f.Run("reindex", "reclaim")
		f.Expect("after a reindex", "z="+tree+" /folder=half")
	}
}

func TestAWaitingPackWithTheOnlySoundCopyStays(t *testing.T) {
	f := waitingFolder(t)
	f.DropParity().Scratch(ChunkOf("half"), 30)
	WantError(t, f.Try(nil, "reclaim"), "has a sound copy")
	f.Run("reindex")
	f.Expect("after a reindex", "/folder=half")
}

func TestNoPackWaitsOnAFullDisk(t *testing.T) {
	for _, f := range []folder{waitingFolder(t), newFolder(t, "folder half")} {
		f.Run("folder", "expire")
		NoError(t, f.Try(func(op disk.Op) error {
			if op.Verb == disk.Write || op.Verb == disk.Mkdir && strings.HasPrefix(op.Path, "tmp/") {
				return syscall.ENOSPC
			}
			return nil
		}, "reclaim waiting"))
		if bytes, _ := f.waiting(); bytes != 0 || len(f.Packs()) != 1 {
			t.Errorf("%d packs are left, of which %d bytes wait", len(f.Packs()), bytes)
		}
	}
}

func TestPacksWaitAnewIfTheirListIsDamaged(t *testing.T) {
	f := waitingFolder(t)
	before, packs := f.PackBytes(), f.Packs()
	NoError(t, os.WriteFile(f.Path(repo.WaitingFile), []byte("[{"), 0o600))
	f.reclaim(roomy)
	if bytes, _ := f.waiting(); bytes == 0 || f.PackBytes() != before {
		t.Errorf("%d bytes wait, and %d of %d packs are left", bytes, len(f.Packs()), len(packs))
	}
}
