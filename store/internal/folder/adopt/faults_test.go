//go:build linux

package adopt

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// scenario is something that changes a folder, for the sweeps to cut short.
type scenario struct {
	name string
	// absorbed has the folder start with its large files in the store.
	absorbed bool
	// run calls synced once its change must last.
	run func(x fixture, h hooks, synced func()) error
	// changes has the content that each file is to get, or "" if it is to go. Until then it may be as it was.
	changes map[string]string
	// ignored are the paths whose times change.
	ignored []string
}

var patched = slices.Concat([]byte("!"), originals[base][1:])

var scenarios = []scenario{
	{name: "absorb", run: func(x fixture, h hooks, _ func()) error {
		return x.try(h, func(f *Folder) error { return errors.Join(f.Absorb(x.T.Context(), nil), onFullDisk(f)) })
	}},
	{name: "write", absorbed: true, changes: map[string]string{base: digest(patched)}, ignored: []string{base},
		run: changing(func(f *Folder) error {
			return useOpen(f, base, os.O_WRONLY, func(h *Handle) error {
				file, err := h.FileToWrite()
				if err != nil {
					return err
				}
				_, err = file.WriteAt(patched[:1], 0)
				return errors.Join(err, file.Sync())
			})
		})},
	{name: "truncate", absorbed: true, changes: map[string]string{tuned: digest(originals[tuned][:5000])}, ignored: []string{tuned},
		run: changing(func(f *Folder) error { return f.withNode(tuned, func(n *Node) error { return n.Truncate(5000) }) })},
	{name: "remove", absorbed: true, changes: map[string]string{tuned: ""}, ignored: []string{"new"},
		run: changing(func(f *Folder) error { return errors.Join(remove(f, tuned), f.dir.SyncAll()) })},
	{name: "write to a small file", absorbed: true, changes: map[string]string{"old/config": digest([]byte("[}"))}, ignored: []string{"old/config"},
		run: changing(func(f *Folder) error {
			return useOpen(f, "old/config", os.O_WRONLY, func(h *Handle) error {
				_, err := h.File().WriteAt([]byte("["), 0)
				return errors.Join(err, h.File().Sync())
			})
		})},
	{name: "release", absorbed: true, run: func(x fixture, h hooks, _ func()) error {
		_, err := x.release(h, ReleaseOptions{})
		return err
	}},
}

// changing makes a change, commits a version, and has the one before expire.
func changing(change func(*Folder) error) func(fixture, hooks, func()) error {
	return func(x fixture, h hooks, synced func()) error {
		return x.try(h, func(f *Folder) error {
			if err := change(f); err != nil {
				return err
			}
			synced()
			return onFullDisk(f)
		})
	}
}

// start makes the folder and the store anew, and returns how the folder looks.
func (s scenario) start(x fixture) looks {
	storetest.Check(x.T, os.RemoveAll(x.Dir))
	x.fill()
	before := x.plainLooks()
	if s.absorbed {
		x.with(x.absorbAll)
	}
	return before
}

// judge fails unless a folder looks as before, or as the scenario leaves it.
func (s scenario) judge(got, before looks, synced bool) error {
	want := maps.Clone(before)
	for name, content := range s.changes {
		l := want[name]
		if got[name].content == content || synced {
			l.content = content
		}
		if want[name] = l; l.content == "" {
			delete(want, name)
		}
	}
	for _, name := range s.ignored {
		l := want[name]
		l.mtime = got[name].mtime
		want[name] = l
	}
	if !maps.Equal(got, want) {
		return fmt.Errorf("the folder is%v\nwant%v", got, want)
	}
	return nil
}

// expect checks what a scenario has left: beneath the mount, through it, and after a release.
func (s scenario) expect(x fixture, before looks, synced, mountFirst bool, when string) {
	x.T.Helper()
	must := func(step string, err error) {
		x.T.Helper()
		if err != nil {
			x.T.Fatalf("%s; %s: %v", when, step, err)
		}
	}
	for name := range originals {
		data, err := os.ReadFile(x.path(name))
		if got := digest(data); err == nil && got != before[name].content && got != s.changes[name] {
			x.T.Fatalf("%s: beneath the mount, %s reads as other bytes", when, name)
		}
	}
	if mountFirst {
		must("mounting", x.try(hooks{}, func(f *Folder) error {
			x.absorbAll(f)
			shown, err := x.shownLooks(f)
			restored, restoreErr := x.restored()
			if restoreErr == nil && !maps.Equal(restored, shown) {
				restoreErr = fmt.Errorf("the current version has%v", restored)
			}
			return errors.Join(err, restoreErr, s.judge(shown, before, synced))
		}))
	}
	result, err := x.release(hooks{}, ReleaseOptions{})
	if !errors.Is(err, ErrNotAdopted) {
		must("releasing", err)
	}
	must("after a release", s.judge(x.plainLooks(), before, synced))
	if _, err := os.Lstat(x.path(Reserved)); err == nil || result.Missing > 0 || len(result.Problems) > 0 {
		x.T.Fatalf("%s: the release has not finished: %+v", when, result)
	}
	if x.GC(gc.Options{}); x.packBytes() > 0 {
		x.T.Fatalf("%s: gc leaves %d bytes", when, x.packBytes())
	}
}

// steps returns the distances between the operations that a sweep tries: a sample, except in a soak.
func steps(mean int) func() int {
	random := rand.New(rand.NewPCG(1, 1))
	return func() int {
		if testenv.Longest() {
			return 1
		}
		return 1 + random.IntN(2*mean)
	}
}

func pass(disk.Op) error { return nil }

// The operations on a folder are few and matter most, so they are also counted by themselves.
func TestFailEveryOperation(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			x, runs := newFixture(t), 0
			for _, fault := range []struct {
				cause               error
				lasting, folderOnly bool
				step                int
			}{
				{syscall.EIO, true, true, 2}, {syscall.EIO, false, true, 6}, {syscall.ENOSPC, true, false, 40},
				{syscall.EIO, true, false, 120}, {syscall.EIO, false, false, 120},
			} {
				step := steps(fault.step)
				for n, struck := step(), true; struck; n += step() {
					before, synced := s.start(x), false
					plan := &faulttest.Plan{N: n, Cause: fault.cause, Lasting: fault.lasting}
					h := hooks{inFolder: plan.Hook(pass)}
					if !fault.folderOnly {
						h.inStore = h.inFolder
					}
					err := s.run(x, h, func() { synced = true })
					if struck = plan.Struck(); !struck {
						storetest.Check(t, err)
					}
					runs++
					s.expect(x, before, synced, runs%2 == 0, fmt.Sprintf("operation %d, %v, failed (%+v) and gave %v", n, plan.First, fault, err))
				}
			}
			t.Logf("%d runs", runs)
		})
	}
}

// loopDisk is a real ext4, since only that can keep the identity of an inode across a power cut.
type loopDisk struct {
	t          *testing.T
	image, dir string
}

func newLoopDisk(t *testing.T) loopDisk {
	d := loopDisk{t, filepath.Join(t.TempDir(), "image"), t.TempDir()}
	d.run("mkfs.ext4", "-q", "-I", "256", d.image, "4M")
	d.run("mount", "-o", "loop", d.image, d.dir)
	t.Cleanup(func() { storetest.Check(t, unix.Unmount(d.dir, unix.MNT_DETACH)) })
	return d
}

func (d loopDisk) run(program string, args ...string) {
	if _, err := exec.LookPath(program); err != nil || os.Geteuid() != 0 {
		d.t.Skip("this test needs root and " + program)
	}
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		d.t.Fatalf("%s: %v: %s", program, err, output)
	}
}

// cut stops the disk for good. It loses all that was not synced, or with keepNames only unsynced bytes.
func (d loopDisk) cut(keepNames bool) error {
	const shutdown, flushJournal, flushNothing = 0x8004587d, 1, 2 // EXT4_IOC_SHUTDOWN and its flags
	root, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if keepNames {
		return unix.IoctlSetPointerInt(int(root.Fd()), shutdown, flushJournal)
	}
	return unix.IoctlSetPointerInt(int(root.Fd()), shutdown, flushNothing)
}

func (d loopDisk) sync() {
	root, err := os.Open(d.dir)
	storetest.Check(d.t, err)
	storetest.Check(d.t, errors.Join(unix.Syncfs(int(root.Fd())), root.Close()))
}

// reboot mounts a copy, as another test's mount namespace may keep the stopped file system alive.
func (d loopDisk) reboot() {
	image, err := os.ReadFile(d.image)
	storetest.Check(d.t, errors.Join(err, unix.Unmount(d.dir, unix.MNT_DETACH), os.Remove(d.image)))
	storetest.Check(d.t, os.WriteFile(d.image, image, 0o600))
	d.run("mount", "-o", "loop", d.image, d.dir)
}

// outage cuts the power before the Nth operation that changes either disk, or after the last.
type outage struct {
	mu     sync.Mutex
	n      int
	cut    func()
	struck bool
}

func (o *outage) hook(next disk.Hook) disk.Hook {
	return func(op disk.Op) error {
		o.mu.Lock()
		defer o.mu.Unlock()
		if !slices.Contains([]disk.Verb{disk.Open, disk.Read, disk.Stat, disk.List}, op.Verb) {
			if o.n--; o.n == 0 {
				o.struck = true
				o.cut()
			}
		}
		if o.struck {
			return syscall.EIO
		}
		return next(op)
	}
}

// The folder and the store lie on two disks, which lose their unsynced changes independently.
func TestPowerLossAtEveryOperation(t *testing.T) {
	x, d := newFixture(t), newLoopDisk(t)
	x.dir = filepath.Join(d.dir, "folder")
	random, step := rand.New(rand.NewPCG(2, 2)), steps(20)
	for _, s := range scenarios {
		runs := 0
		for _, folderKeepsNames := range []bool{false, true} {
			for n, struck := step(), true; struck; n += step() {
				before, synced := s.start(x), false
				d.sync()
				medium := faulttest.NewMedium(x.World)
				var images []faulttest.Image
				var cutErr error
				o := &outage{n: n, cut: func() { images, cutErr = medium.Images(), d.cut(folderKeepsNames) }}
				err := s.run(x, hooks{o.hook(medium.Observe), o.hook(pass)}, func() { synced = !o.struck })
				if struck = o.struck; !struck {
					storetest.Check(t, err)
					o.cut()
				}
				storetest.Check(t, cutErr)
				d.reboot()
				// The worst cuts are those in which one disk is ahead of the other.
				image := images[len(images)-1]
				if folderKeepsNames {
					image = images[0]
				} else if random.IntN(3) == 0 {
					image = images[random.IntN(len(images))]
				}
				image.Restore(x.World)
				runs++
				when := fmt.Sprintf("%s: a cut before change %d (the folder keeps its names: %t)", s.name, n, folderKeepsNames)
				s.expect(x, before, synced, runs%2 == 0, when)
			}
		}
		t.Logf("%s: %d cuts", s.name, runs)
	}
}
