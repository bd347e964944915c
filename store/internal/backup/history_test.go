package backup_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// recoverAt returns a store of the moment that was so long ago.
func (w world) recoverAt(ago time.Duration) (world, error) {
	other := w.elsewhere()
	result, err := store.Recover(w.T.Context(), other.Dir, w.url, store.RecoverOptions{At: time.Now().Add(-ago)})
	return other, errors.Join(err, errorOfAll(result.Problems))
}

const day = 24 * time.Hour

func TestWhatIsFreedStaysForAWeek(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "add two b", "set", "evict", "wait 24h")
	freed := w.packOf("one")
	w.run("rm a", "gc", "backup", "wait 167h", "backup")
	w.isSound("within the week", "b=two")
	earlier, err := w.recoverAt(7*day + time.Hour)
	noError(t, err)
	earlier.Expect("the moment before the removal", "a=one b=two")
	_, err = w.recoverAt(9 * day)
	wantError(t, err, "has nothing as old as")

	w.run("wait 2h", "backup")
	for _, object := range []string{freed.Path(), freed.ParityPath(), freed.OutlinePath()} {
		if w.has(object) {
			t.Errorf("%s has outlasted the week", object)
		}
	}
	w.isSound("after the week", "b=two")
	_, err = w.recoverAt(7*day + 3*time.Hour)
	wantError(t, err, "keeps what was freed for a week")
}

func TestTakingOverAnEarlierMomentKeepsWhatWasFreedSince(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set", "wait 2h", "rm a", "gc", "add two b", "backup", "wait 1h")
	earlier, err := w.recoverAt(2 * time.Hour)
	noError(t, err)
	earlier.run("takeover", "wait 1h")
	later, err := w.recoverAt(90 * time.Minute)
	noError(t, err)
	later.Expect("the moment before the takeover", "b=two")

	earlier.run("wait 200h", "backup")
	earlier.isSound("a week after the takeover", "a=one")
	if packs := w.objects("packs/"); len(packs) != 1 {
		t.Errorf("the backup has %v", packs)
	}
}

func TestAnUploadThatNoStateHasGoesAfterAWeek(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set")
	stray := "packs/" + strings.Repeat("ab", 16)
	for _, object := range []string{link.Top + stray, link.Top + "packs/notes", "packs/pushed"} {
		noError(t, w.site.Write(t.Context(), object, []byte("left behind")))
	}
	if w.run("wait 200h", "backup"); !w.has(stray) {
		t.Error("it has gone as soon as it was noticed")
	}
	w.run("wait 200h", "backup")
	if _, err := w.site.Get(t.Context(), "packs/pushed"); w.has(stray) || !w.has("packs/notes") || err != nil {
		t.Errorf("the backup has %v, and beside it: %v", w.objects("packs/"), err)
	}
}

func TestAChainOfStatesHasAnEnd(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set", "evict")
	// Only the number of the first states matters, and a round for each would read all the others.
	place := storetest.Must(link.Open(t.Context(), link.Settings{URL: w.url}))
	held := storetest.Must(ledger.Load(t.Context(), place))
	for range 253 {
		noError(t, held.Append(t.Context(), 1, ledger.Change{Time: time.Now()}))
	}
	for i, step := range []struct{ commands, contents string }{
		{"churn 25, compact", "a=one"},
		{"add two b", "a=one b=two"},
		{"add three c", "a=one b=two c=three"}, // this one starts a chain
		{"rm b, churn 25, gc", "a=one c=three"},
	} {
		w.run(append(strings.Split(step.commands, ", "), "backup")...)
		w.recovers(fmt.Sprint("state ", 255+i), step.contents)
	}
	w.run("wait 200h", "backup")
	if states, records := w.objects("states/"), w.objects("journal/"); len(states) != 2 || len(records) != 2 {
		t.Errorf("a week later the backup has %v and %v", states, records)
	}
	w.isSound("without the first chain", "a=one c=three")
}

func TestADamagedStateCostsOnlyLaterChangesUntilTheNextRound(t *testing.T) {
	t.Parallel()
	start := newWorld(t, "add one a", "set", "evict", "add two b", "backup", "add small c", "backup")
	const all = "a=one b=two c=small"
	for _, dir := range []string{"states/", "journal/"} {
		for i, object := range start.objects(dir) {
			for _, isLost := range []bool{false, true} {
				w, when := start.twin(), fmt.Sprintf("%s is damaged (lost: %t)", object, isLost)
				if w.spoil(object, nicked); isLost {
					w.lose(object)
				}
				other := w.elsewhere()
				switch err := other.try(nil, "recover"); {
				case i == 0:
					wantError(t, err, "no sound record")
				case isLost && object == start.objects("states/")[2]: // nothing shows that it existed
					other.Expect(when, "a=one b=two")
				default:
					wantError(t, err, object, "later changes may be left out")
					other.Expect(when, []string{"a=one", "a=one b=two"}[i-1])
				}
				// A round reads the states, and only verify the records.
				w.run(map[string]string{"states/": "backup", "journal/": "mend"}[dir])
				w.isSound(when, all)
				w.Expect(when, all)
				w.discard()
			}
		}
	}
}

func TestStatusIsUnhealthyOnceTheBackupIsADayBehind(t *testing.T) {
	testenv.InFakeTime(t, func(t *testing.T) {
		w, _ := newWorldOnDisk(t, "add one a", "set")
		want := func(when string, current, healthy bool) {
			t.Helper()
			if s := storetest.Must(w.status(true)); s.Current != current || s.Healthy != healthy || (s.BehindBytes == 0) != current {
				t.Errorf("%s: the status is %+v", when, s)
			}
		}
		time.Sleep(3 * day)
		want("without changes", true, true)
		w.run("add two b")
		time.Sleep(day - time.Minute)
		want("just under a day after a change", false, true)
		w.run("add three c")
		time.Sleep(2 * time.Minute)
		want("a day after the oldest change", false, false)
		w.run("backup")
		want("after a round", true, true)
	})
}

func TestABackupBelongsToOneStore(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set")
	stranger, copied, recovered := w.elsewhere(), w.elsewhere(), w.elsewhere()
	stranger.run("add two b")
	w.CopyTo(copied.Dir)
	copied.run("add two b")
	recovered.run("recover", "add two b", "rm a", "gc")
	_, before := w.site.counts()

	stranger.fails("set", "is the backup of the store "+w.Dir)
	stranger.fails("takeover", "has nothing in common")
	copied.fails("backup", "which this one is a copy of")
	copied.fails("set", "is the backup of the store "+w.Dir)
	copied.fails("evict", "which this one is a copy of")
	recovered.fails("backup", "has only been recovered from")
	recovered.fails("evict", "evicts only to a backup of its own")
	if _, after := w.site.counts(); after != before || len(copied.evicted()) > 0 {
		t.Errorf("the others have made %d changes, and the copy has evicted %v", after-before, copied.evicted())
	}
	w.isSound("after the others' tries", "a=one")
	w.fails("recover", "holds a store already")
	w.Expect("after a recovery into it", "a=one")
}

func TestAfterATakeoverTheOldStoreStopsWriting(t *testing.T) {
	t.Parallel()
	old := newWorld(t, "add one a", "set", "evict")
	heir := old.elsewhere()
	heir.run("recover", "add two b", "takeover")
	_, before := old.site.counts()
	old.run("add three c")
	for _, command := range []string{"backup", "evict"} {
		old.fails(command, "has been taken over by the store "+heir.Dir)
	}
	if s := storetest.Must(old.status(true)); s.Healthy || !strings.Contains(s.Problem, "taken over") {
		t.Errorf("its status is %+v", s)
	}
	old.wantEvicted("one")
	old.run("stop")
	if _, after := old.site.counts(); after != before {
		t.Errorf("it has made %d changes", after-before)
	}
	heir.isSound("the new store", "a=one b=two")
	old.site.goAway()
	old.Expect("the old store", "a=one c=three")
}

func TestARoundFinishesAnInterruptedTakeover(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set", "add two b")
	wantError(t, w.try(func(op disk.Op) error {
		if op.To == link.SettingsFile {
			return syscall.EIO
		}
		return nil
	}, "takeover"), "input/output error")
	w.run("backup")
	w.isSound("after a round", "a=one b=two")
}

func TestARoundDoesNotBringBackWhatAKilledGCHasDeleted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set")
	freed := w.packOf("one")
	w.run("rm a", "add two b")
	w.Remove(freed.Path(), freed.ParityPath())
	w.run("backup")
	if _, isBack := w.Packs()[freed]; isBack {
		t.Error("the pack is back")
	}
	w.isSound("after a round", "b=two")
}

func TestARolledBackStoreDoesNotReplaceNewerData(t *testing.T) {
	t.Parallel()
	// In the end a rollup has replaced the record by which the two differ. A round may come before that, or none.
	for _, steps := range [][]string{{"churn 0", "add three c", "churn 30", "gc"}, {"add three c, churn 30, gc"}} {
		w := newWorld(t, "add one a", "set")
		snapshot := w.Copy()
		w.run("add two b", "backup")
		for _, entry := range storetest.Must(os.ReadDir(w.Dir)) { // the directory keeps its identity
			w.Remove(entry.Name())
		}
		noError(t, os.CopyFS(w.Dir, os.DirFS(snapshot.Dir)))
		for _, commands := range steps {
			w.run(strings.Split(commands, ", ")...)
			w.fails("evict", "has changes that this store lacks")
			if s := storetest.Must(w.status(true)); s.Current || s.Healthy {
				t.Errorf("after %s the status is %+v", commands, s)
			}
		}
		w.wantEvicted()
		w.recovers("while it is refused", "a=one b=two")
		w.run("takeover")
		w.isSound("after a takeover", "a=one c=three")
	}
}

func TestAStoreThatCouldNotNoteItsRoundIsNotTakenForRolledBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set", "add two b")
	noError(t, w.try(func(op disk.Op) error {
		if strings.Contains(op.Path, "outcome") && op.Verb == disk.Rename {
			return syscall.ENOSPC
		}
		return nil
	}, "backup"))
	if s := storetest.Must(w.status(false)); s.Current {
		t.Fatalf("the round has been noted: %+v", s)
	}
	w.run("churn 30", "gc", "backup")
	w.isSound("after a rollup", "a=one b=two")
}

func TestABackupInADirectoryIsPrivate(t *testing.T) {
	t.Parallel()
	w, dir := newWorldOnDisk(t, "add one a", "set", "evict")
	other := w.elsewhere()
	other.run("recover")
	seen := []string{}
	for _, top := range []string{dir, w.Dir, other.Dir} {
		noError(t, fs.WalkDir(os.DirFS(top), ".", func(name string, entry fs.DirEntry, err error) error {
			// As at a remote, it is the directories that keep others out of a backup.
			if mode := storetest.Must(entry.Info()).Mode(); mode.Perm()&0o077 != 0 && (mode.IsDir() || top != dir) {
				t.Errorf("%s/%s has the mode %v", top, name, mode)
			}
			seen = append(seen, name)
			return err
		}))
	}
	if !slices.Contains(seen, link.Top+w.packOf("one").Path()) {
		t.Errorf("the pack is not among %q", seen)
	}
}

func TestStoresOfEarlierFormats(t *testing.T) {
	t.Parallel()
	for _, format := range []int{1, 2} {
		w := newWorld(t, "add base a", "add tuned b")
		if format == 1 {
			w.run("lower")
		}
		noError(t, os.WriteFile(w.Path("format"), fmt.Appendf(nil, "tensorfs %d\n", format), 0o600))
		w.run("set", "evict")
		// An earlier tensorfs would take what is evicted for lost.
		if from, to, err := w.open().Upgrade(); from != to || err != nil {
			t.Errorf("a store of format %d evicts with format %d (error: %v)", format, from, err)
		}
		w.wantEvicted("base")
		w.spoil(w.packOf("base").Path(), nicked)
		w.Expect("with a bad sector in the backup", "a=base b=tuned")
		w.run("mend")
		w.isSound(fmt.Sprint("format ", format), "a=base b=tuned")
	}
}

func TestATakeoverDoesNotGiveUpLaterChangesUnasked(t *testing.T) {
	t.Parallel()
	old := newWorld(t, "add one a", "set")
	heir := old.elsewhere()
	heir.run("recover")
	old.run("add two b", "evict")
	heir.fails("takeover", "that this store lacks", "--force")
	old.isSound("after the refusal", "a=one b=two")
	noError(t, heir.open().SetBackup(t.Context(), store.BackupTarget{TakeOver: true, Force: true}))
	heir.run("backup")
	heir.isSound("after a forced takeover", "a=one")
}

func TestRecordsThatTheBackupHasLostAreCopiedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "set", "add two b", "backup")
	w.lose(w.objects("journal/")[0])
	w.run("backup")
	w.isSound("after a round", "a=one b=two")
}
