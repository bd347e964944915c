//go:build linux

package adopt

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/restore"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/storetest"
)

// restored describes what the store alone gives for the folder, as of its current version.
func (x fixture) restored() (got looks, err error) {
	out := fixture{x.World, filepath.Join(filepath.Dir(x.dir), "out")}
	defer func() { err = errors.Join(err, os.RemoveAll(out.dir)) }()
	err = x.With(nil, func(r *repo.Repo) error {
		result, err := Restore(x.T.Context(), r, x.dir, restore.Options{To: out.dir, At: time.Now().Add(time.Hour)}, nil)
		if err == nil && len(result.Problems) > 0 {
			return fmt.Errorf("%q", result.Problems)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return out.plainLooks(), nil
}

func TestAnOldVersionGoesAfterAWeek(t *testing.T) {
	x := newAbsorbed(t)
	x.with(func(f *Folder) {
		storetest.Check(t, errors.Join(remove(f, base), remove(f, tuned), f.hurry(t.Context(), capture.Removals)))
		storetest.Must(f.retireRemoved(t.Context()))
		for _, c := range []struct {
			later    time.Duration
			versions int
		}{{history.Keep - time.Minute, 2}, {history.Keep + 4*time.Hour, 1}} {
			f.trash.Now = func() time.Time { return time.Now().Add(c.later) }
			storetest.Must(f.tendTrash(t.Context()))
			if got := storetest.Must(history.Versions(f.repo.Latest, f.id)); len(got) != c.versions {
				t.Errorf("after %v there are %d versions", c.later, len(got))
			}
		}
		if storetest.Check(t, onFullDisk(f)); x.holdsWeights() {
			t.Errorf("the store still has %d bytes", x.packBytes())
		}
	})
}

func TestARestoreThatFailsLeavesNoPartOfAFileAndCanBeRunAgain(t *testing.T) {
	x := newFixture(t)
	want := x.plainLooks()
	x.with(x.absorbAll)
	out := fixture{x.World, filepath.Join(filepath.Dir(x.dir), "out")}
	run := func(h hooks) (result restore.Restored, err error) {
		err = x.With(h.inStore, func(r *repo.Repo) error {
			result, err = Restore(t.Context(), r, x.dir, restore.Options{To: out.dir}, h.inFolder)
			return err
		})
		return result, err
	}
	for _, fault := range []struct {
		cause          error
		lasting, store bool
	}{{syscall.EIO, false, false}, {syscall.ENOSPC, true, false}, {syscall.EIO, true, true}, {syscall.EIO, false, true}} {
		step := steps(1)
		for n, struck := 1, true; struck; n += step() {
			storetest.Check(t, errors.Join(os.RemoveAll(out.dir), os.Mkdir(out.dir, 0o700)))
			plan := &faulttest.Plan{N: n, Cause: fault.cause, Lasting: fault.lasting}
			h := hooks{inFolder: plan.Hook(pass)}
			if fault.store {
				h = hooks{inStore: h.inFolder}
			}
			result, err := run(h)
			struck = plan.Struck()
			got := out.plainLooks()
			if err == nil && len(result.Problems) == 0 && !maps.Equal(got, want) {
				t.Fatalf("operation %d failed (%+v), and the restore reports success with%v", n, fault, got)
			}
			for name, l := range got {
				if l.content != want[name].content {
					t.Fatalf("operation %d failed (%+v), and has left %s as %+v", n, fault, name, l)
				}
			}
			if result, err := run(hooks{}); err != nil || len(result.Problems)+len(result.Differing) > 0 || !maps.Equal(out.plainLooks(), want) {
				t.Fatalf("after operation %d failed (%+v), a second try gives %+v, %v and%v", n, fault, result, err, out.plainLooks())
			}
		}
	}
}

func TestADamagedVersionIsFollowedByAWholeOne(t *testing.T) {
	x := newAbsorbed(t)
	r := x.repo()
	current := storetest.Must(history.Current(r.Latest, storetest.Must(Find(r, x.dir)).ID))
	at := storetest.Must(r.Latest.Locate(object.LayoutKey(current.Layout)))[0]
	storetest.Check(t, os.Remove(x.Path(at.Pack.Path())))
	x.with(func(f *Folder) {
		x.absorbAll(f)
		if got, want := storetest.Must(x.restored()), storetest.Must(x.shownLooks(f)); !maps.Equal(got, want) {
			t.Errorf("the version has%v\nwant%v", got, want)
		}
	})
}
