//go:build linux

package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// twins are an adopted folder and a plain one, to which the same things happen.
type twins struct {
	*adoption
	sides  [2]*side
	random *rand.Rand
	// actors take turns at random.
	actors []*account
	// now has the traits of the adopted folder, and clock the last time that was given out.
	now   map[string]traits
	clock int64
	// onStubs counts, by operation, those that met an absorbed file.
	onStubs map[string]int
	history []string
	// growths counts how often a name's file has grown, and forced has the folder as of each version that was forced.
	growths map[string]int
	forced  map[string]state
}

// side is one of the twins, with the files that a program has open in it.
type side struct {
	dir   string
	files [3]*os.File
}

func TestAnAdoptedFolderNeverDiffersFromAPlainTwin(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) { runTwins(d, 1, d.account) })
}

// The operations are refused or not by owners, groups, modes and ACLs.
func TestOtherUsersCanDoExactlyWhatTheModesAllow(t *testing.T) {
	d := rootsAdoption(t)
	must(t, os.Chmod(d.dir, 0o777))
	runTwins(d, 2, d.account, newAccount(t, nobody, team), newAccount(t, stranger), newAccount(t, stranger, team))
}

func newTwins(d *adoption, seed uint64, actors ...*account) *twins {
	w := &twins{
		adoption: d, random: rand.New(rand.NewPCG(seed, 0)), actors: actors, clock: 1e9,
		onStubs: map[string]int{}, growths: map[string]int{}, forced: map[string]state{},
	}
	w.sides = [2]*side{{dir: d.home + "/plain"}, {dir: d.dir}}
	d.do(func() { must(d.t, os.Mkdir(w.sides[0].dir, 0o700)) })
	must(d.t, os.Chmod(w.sides[0].dir, fs.FileMode(stat(d.t, d.dir).Mode).Perm()))
	d.adopt()
	w.compare()
	w.age()
	return w
}

func runTwins(d *adoption, seed uint64, actors ...*account) {
	w := newTwins(d, seed, actors...)
	defer w.closeFiles()
	// A short sample goes on until it has met an absorbed file.
	for round := 0; round < harness.Rounds(12) || len(w.onStubs) == 0 && round < 12; round++ {
		w.operate(25)
		disturbances[round%len(disturbances)](w)
		w.unnoticed("a forced version", func(*traits) {}, func() { w.wantRestored(w.forceVersion()) })
	}
	w.wantForcedVersions()
	w.wantBackup()
	w.closeFiles()
	d.run("verify")
	d.run("release", d.dir)
	w.compare()
	d.t.Logf("operations on absorbed files: %v", w.onStubs)
	if len(w.onStubs) == 0 {
		d.t.Error("no operation has met an absorbed file")
	}
}

func (w *twins) operate(times int) {
	for range times {
		w.apply(operations[w.random.IntN(len(operations))])
		w.age()
	}
}

// apply does one thing to both twins, as one user, and compares them.
func (w *twins) apply(o operation) {
	actor, a := w.actors[w.random.IntN(len(w.actors))], w.drawArguments()
	if w.isStub(a.name) {
		w.onStubs[o.name]++
	}
	var results [2]string
	for i, s := range w.sides {
		results[i] = actor.outcome(func() (string, error) { return o.do(s, a) })
	}
	w.history = append(w.history, fmt.Sprintf("user %d: %s %+v: %s", actor.credential.Uid, o.name, a, results[0]))
	if results[0] != results[1] {
		w.fail("the adopted folder gives %s", results[1])
	}
	before := w.now
	w.compare()
	for name, f := range w.now {
		if f.Size > before[name].Size {
			w.growths[name]++
		}
	}
}

// outcome does something with the account's rights, and describes the result without naming a path.
func (a *account) outcome(do func() (string, error)) (result string) {
	a.do(func() {
		text, err := do()
		errno, _ := errors.AsType[syscall.Errno](err)
		result = fmt.Sprintf("%s (failed: %t, %d)", text, err != nil, errno)
	})
	return result
}

func (w *twins) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("after\n%s\n%s", strings.Join(w.history[max(0, len(w.history)-12):], "\n"), fmt.Sprintf(format, args...))
}

// An mtime after recent has been set by the clock, and so differs between the twins.
const recent = 1_500_000_000

func (w *twins) compare() {
	w.t.Helper()
	portable := func(f *traits) {
		identity(f)
		if f.Blocks = 0; f.Mtime.Sec > recent {
			f.Mtime = syscall.Timespec{Sec: recent}
		}
	}
	w.now = traitsOf(w.t, w.dir)
	w.wantSame(without(w.now, portable), without(traitsOf(w.t, w.sides[0].dir), portable))
}

// age replaces each recent mtime with an old one that both twins share.
func (w *twins) age() {
	aged := false
	for _, name := range slices.Sorted(maps.Keys(w.now)) {
		if w.now[name].Mtime.Sec > recent {
			w.clock, aged = w.clock+1, true
			for _, s := range w.sides {
				must(w.t, s.setTime(name, w.clock))
			}
		}
	}
	if aged {
		w.now = traitsOf(w.t, w.dir)
	}
}

func (w *twins) wantSame(got, want map[string]traits) {
	w.t.Helper()
	if difference := firstDifference(got, want); difference != "" {
		w.fail("%s", difference)
	}
}

func firstDifference(got, want map[string]traits) string {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got))) {
		if got[name] != want[name] {
			return fmt.Sprintf("%s is\n%+v, want\n%+v", name, got[name], want[name])
		}
	}
	return ""
}

func (w *twins) closeFiles() {
	for _, s := range w.sides {
		for i, file := range s.files {
			_ = file.Close() // a nil one gives an error
			s.files[i] = nil
		}
	}
}

// disturbances must not show in the adopted folder.
var disturbances = []func(*twins){
	func(w *twins) { w.unnoticed("absorbing", func(*traits) {}, w.absorbAll) },
	func(w *twins) { w.unnoticed("catching up", func(*traits) {}, w.waitForVersion) },
	func(w *twins) {
		w.wantForcedVersions()
		clear(w.forced) // gc drops them
		w.unnoticed("gc", func(*traits) {}, func() { w.run("gc"); w.absorbAll() })
	},
	func(w *twins) {
		w.closeFiles()
		// A file that has been brought back, and is still plain, gets another inode number.
		w.unnoticed("a remount", func(f *traits) { f.Ino = 0 }, func() { w.remount(); w.absorbAll() })
	},
	(*twins).killDaemon,
}

func (w *twins) killDaemon() {
	w.closeFiles()
	time.Sleep(time.Duration(w.random.IntN(200)) * time.Millisecond) // a round of absorbing, or a version, starts within 100 ms
	// A swap that is undone sets a ctime.
	w.unnoticed("kill -9 of keeper and worker", identity, func() { w.kill(); w.adopt(); w.absorbAll() })
}

func (w *twins) unnoticed(what string, mayChange func(*traits), disturb func()) {
	w.history = append(w.history, what)
	blank := func(f *traits) {
		mayChange(f)
		f.Blocks = 0 // the file system may still be allocating them
	}
	before := without(w.now, blank)
	disturb()
	w.now = traitsOf(w.t, w.dir)
	w.wantSame(without(w.now, blank), before)
	if status := w.status(); len(status.Missing)+len(status.Damage) > 0 {
		w.fail("the status is %+v", status)
	}
}

// absorbAll waits for each file that nothing keeps from being absorbed.
func (w *twins) absorbAll() {
	for name, f := range w.now {
		if f.Mode&(unix.S_IFMT|0o6400) == unix.S_IFREG|0o400 && f.Size >= minSize && f.Links == 1 && !w.isOpen(name, os.O_RDONLY, os.O_WRONLY, os.O_RDWR) {
			w.waitUntilAbsorbed(name)
		}
	}
}

// isOpen reports whether a program has a file open in one of the access modes.
func (w *twins) isOpen(name string, modes ...int) bool {
	return slices.ContainsFunc(w.sides[0].files[:], func(file *os.File) bool {
		info, err := file.Stat()
		if err != nil || info.Sys().(*syscall.Stat_t).Ino != stat(w.t, w.sides[0].path(name)).Ino {
			return false
		}
		flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
		must(w.t, err)
		return slices.Contains(modes, flags&unix.O_ACCMODE)
	})
}
