package crash_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
	"tensorfs/store"
)

// keepTendersAway holds the lock that says that the backup is being kept current, so that no command starts a process for that.
func keepTendersAway(t *testing.T, dir string) {
	const tendSlot = 4
	file, err := os.Open(filepath.Join(dir, "lock"))
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	must(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: tendSlot, Len: 1}))
}

func withStore(t *testing.T, dir string, use func(*store.Store) error) {
	t.Helper()
	s, err := store.Open(dir)
	must(t, err)
	must(t, errors.Join(use(s), s.Close()))
}

// backupWorld is a world whose store has a backup, and evicts all that it can.
type backupWorld struct {
	*world
	url string
	// backedUp has the states that a recovery may give: the last that counted, and those that a killed round has had since.
	backedUp []histories
}

// evict runs a round that is left alone.
func (w *backupWorld) evict() {
	withStore(w.t, w.store.Dir, func(s *store.Store) error {
		must(w.t, s.SetBackup(w.t.Context(), store.BackupTarget{URL: w.url}))
		must(w.t, s.SetMaxLocal(1))
		_, err := s.Backup(w.t.Context(), nil)
		return err
	})
	w.backedUp = []histories{w.now}
}

// checkRecovery expects from the backup alone all that status says it has.
func (w *backupWorld) checkRecovery(got histories, _ bool) {
	withStore(w.t, w.store.Dir, func(s *store.Store) error {
		status, err := s.BackupStatus(w.t.Context(), false)
		if status.Current {
			w.backedUp = []histories{got}
		} else if errors.Is(err, store.ErrNoBackup) {
			return nil
		}
		return err
	})
	dir := filepath.Join(w.scratch, "recovered")
	result, err := store.Recover(w.t.Context(), dir, w.url, store.RecoverOptions{})
	must(w.t, err)
	if recovered := read(w.t, dir, w.originals); len(result.Problems) > 0 || !slices.ContainsFunc(w.backedUp, recovered.equal) {
		w.t.Fatalf("a recovery gives %v with the problems %q, want one of %v", recovered, result.Problems, w.backedUp)
	}
}

// change gives a round something to copy or to free.
func (w *backupWorld) change() {
	name, version := w.anyName(), w.random.IntN(len(w.originals))
	if len(w.now[name]) > 1 {
		w.store.Run("rm", name)
		w.store.Run("gc")
		w.now = w.now.without(name)
	}
	w.store.Run("add", w.originals[version].dir, name)
	w.now = w.now.with(name, version)
}

// round plans a command that copies, and then evicts what the last look at the store has fetched.
func round(args ...string) func(*backupWorld) *step {
	return func(w *backupWorld) *step {
		w.evictIfStopped()
		w.change()
		w.backedUp = append(w.backedUp, w.now)
		return &step{args: args, after: w.now}
	}
}

func (w *backupWorld) evictIfStopped() {
	if _, err := os.Stat(filepath.Join(w.store.Dir, "backup/settings")); err != nil {
		w.evict()
	}
}

// whileEvicted plans a command for a store that has just evicted.
func whileEvicted(plan func(*world) *step) func(*backupWorld) *step {
	return func(w *backupWorld) *step {
		w.evict()
		return plan(w.world)
	}
}

func TestKillsWithABackup(t *testing.T) {
	plans := map[string]func(*backupWorld) *step{
		"backup":      round("backup"),
		"tend-backup": round("tend-backup"),
		"--take-over": round("backup", "--take-over"),
		"export":      whileEvicted(withModel(planExport)),
		"--stop":      whileEvicted(func(w *world) *step { return &step{args: []string{"backup", "--stop"}, after: w.now} }),
		"add": whileEvicted(func(w *world) *step {
			name, version := w.anyName(), w.random.IntN(len(w.originals))
			return &step{args: []string{"add", w.originals[version].dir, name}, after: w.now.with(name, version)}
		}),
		"gc": whileEvicted(withModel(func(w *world, name string, _ int) *step {
			w.store.Run("rm", name)
			w.now = w.now.without(name)
			return planGC(w)
		})),
	}
	var worlds sync.Map
	var commands []command
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		commands = append(commands, command{name, 1, func(plain *world) *step {
			found, _ := worlds.Load(plain)
			w := found.(*backupWorld)
			s := plans[name](w)
			if s == nil {
				return nil
			}
			check := s.check
			s.check = func(got histories, killed bool) {
				if check != nil {
					check(got, killed)
				}
				w.checkRecovery(got, killed)
			}
			return s
		}})
	}
	count, kills := killPlan()
	killAll(t, commands, (count+4)/5, kills/4, func(plain *world) {
		w := &backupWorld{world: plain, url: "file://" + plain.t.TempDir()}
		worlds.Store(plain, w)
		w.change()
		keepTendersAway(w.t, w.store.Dir)
		w.evict()
	})
}

func TestEvictingMakesRoomOnAFullDisk(t *testing.T) {
	const size = 512 << 10
	d, want := newSmallDisk(t), histories{}
	var originals []original
	for i, name := range []string{"a", "b", "c", "d"} {
		originals = append(originals, newOriginal(t, map[string][]byte{name: harness.Weights(uint64(i), size)}))
		d.Run("add", originals[i].dir, name)
		want[name] = []int{i}
	}
	keepTendersAway(t, d.Dir)
	url := "file://" + t.TempDir()
	d.leave(0)
	d.Run("backup", url, "--max-local", "1MiB")
	var status struct{ Backup store.BackupStatus }
	if d.JSON(&status, "status"); d.free() < size || !status.Backup.Current || status.Backup.Local > 1<<20 {
		t.Errorf("%d bytes are free, and the status is %+v", d.free(), status.Backup)
	}

	// What cannot come back is read straight from the backup.
	d.leave(0)
	d.expect(originals, want)
	if result := d.Try("backup", "--stop"); result.Code != 1 || !strings.Contains(result.Stderr, "the backup goes on") {
		t.Errorf("stopping gives %+v", result)
	}
	d.leave(2 << 20)
	d.Run("backup", "--stop")
	must(t, os.RemoveAll(strings.TrimPrefix(url, "file://")))
	d.expect(originals, want)
}
