//go:build linux

package mount

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// Each operation is done over and over, and the worker dies one system call later each time.
func TestAWorkerMayDieAfterEachStepOfAnOperation(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		s := &stepper{twins: newTwins(d, 6, d.account)}
		d.adopt(unsettled)
		all := slices.CompactFunc(slices.Concat(operations, onceOnly), func(a, b operation) bool { return a.name == b.name })
		for _, o := range all {
			if harness.Soak() || slices.Contains(unrepeatable, o.name) {
				s.killAfterEachStep(o, s.plainScene)
			}
			if harness.Soak() || o.name == "unlink" {
				s.killAfterEachStep(o, s.absorbedScene)
			}
		}
		s.finish()
	})
}

func TestAWorkerMayDieAfterEachStepOfASwap(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		s := &stepper{twins: newTwins(d, 7, d.account)}
		stride := 8
		if harness.Soak() {
			stride = 1
		}
		for further := 0; further < 30; further += stride {
			d.adopt(unsettled)
			scene, held := s.plainScene(), map[string]*os.File{}
			for _, name := range []string{"file", "other"} {
				// Without a name to look up again, the kernel relies on the node. O_PATH does not keep a file plain.
				file, err := os.OpenFile(scene.path(name), unix.O_PATH, 0)
				must(t, err)
				held[name] = file
			}
			s.inAmbush(ambush{Calls: []uint64{unix.SYS_RENAMEAT2}, Further: further}, func() {
				// A swap that is undone sets a ctime.
				scene.unnoticed(fmt.Sprint("a kill ", further, " calls after the swap"), func(f *traits) { f.Ctime = syscall.Timespec{} }, func() {
					d.adopt()
					scene.absorbAll()
				})
			})
			for name, file := range held {
				equal(t, name, hash(read(t, fmt.Sprint("/proc/self/fd/", file.Fd())))[:16], scene.now["./"+name].Content)
				must(t, file.Close())
			}
		}
		s.finish()
	})
}

// unrepeatable are the operations that would have another outcome the second time.
var unrepeatable = []string{
	"append", "rename onto", "exchange", "link", "symlink", "unlink", "mkdir", "rmdir", "removexattr", "create exclusively", "create an xattr",
}

// unsettled keeps the worker from all that it has not been asked for.
const unsettled = "--settle=1h"

// stepper gives each try a scene: a new directory in both twins.
type stepper struct {
	*twins
	scenes, kills int
	absorbed      []*twins
}

func (s *stepper) plainScene() *twins {
	s.scenes++
	scene := s.lane(fmt.Sprint(s.scenes))
	for _, side := range scene.sides {
		s.do(func() {
			harness.Files{"file": harness.Weights(1, 20_000), "other": harness.Weights(2, 20_000)}.Write(s.t, side.dir)
			must(s.t, os.Mkdir(side.path("dir"), 0o755))
		})
	}
	scene.compare()
	scene.age()
	return scene
}

func (s *stepper) absorbedScene() (scene *twins) {
	if len(s.absorbed) == 0 {
		for range 8 {
			s.absorbed = append(s.absorbed, s.plainScene())
		}
		s.adopt()
		for _, scene := range s.absorbed {
			scene.absorbAll()
		}
		s.adopt(unsettled)
	}
	scene, s.absorbed = s.absorbed[0], s.absorbed[1:]
	return scene
}

func (s *stepper) inAmbush(a ambush, work func()) (hasKilled bool) {
	a.Worker = workerAt(s.t, s.dir)
	_, lift, err := a.lay()
	must(s.t, err)
	defer func() {
		if hasKilled = lift(); hasKilled {
			s.kills++
		}
	}()
	work()
	return false
}

func (s *stepper) killAfterEachStep(o operation, newScene func() *twins) {
	a := arguments{
		name: "./file", dir: "./dir", fresh: "./fresh", offset: 9000, size: 5000, seed: 4,
		flags: os.O_WRONLY, mode: 0o600, dirMode: 0o700, user: -1, group: int(s.credential.Gid),
	}
	if o.name == "exchange" || o.name == "rename onto" {
		a.fresh = "./other"
	}
	// On a slow machine, what a new worker does unasked could keep springing the ambush.
	const mostSteps = 40
	for skip, hasKilled := 0, true; hasKilled && skip < mostSteps; skip++ {
		scene := newScene()
		var held [2]*os.File // follows the file wherever it goes
		for i, side := range scene.sides {
			var err error
			held[i], err = os.Open(side.path(a.name))
			must(s.t, err)
			if o.name == "removexattr" {
				must(s.t, unix.Setxattr(side.path(a.name), "user.a", []byte{1}, 0))
			} else if strings.HasSuffix(o.name, "what is open") && !strings.HasPrefix(o.name, "read") {
				side.files[a.slot], err = os.OpenFile(side.path(a.name), a.flags, 0)
				must(s.t, err)
			}
		}
		var steps script
		steps.add(s.account, o.name, func(side int) (string, error) { return o.do(scene.sides[side], a) })
		steps.add(s.account, "reading what was open", func(side int) (string, error) {
			defer held[side].Close()
			return readAfresh(held[side], 0)
		})
		scene.history = []string{fmt.Sprintf("%s, with a kill in step %d", o.name, skip)}
		play := func(next step) {
			if got := s.outcome(next.do); got != next.want {
				scene.fail("%s gives %s, want %s", next.what, got, next.want)
			}
		}
		hasKilled = s.inAmbush(ambush{Calls: changingCalls, Skip: skip}, func() { play(steps[0]) })
		play(steps[1])
		scene.closeFiles()
		scene.compare()
	}
}

func (s *stepper) finish() {
	s.compare()
	s.age()
	s.wantRestored(s.forceVersion())
	s.run("verify")
	s.run("release", s.dir)
	s.compare()
	if s.t.Logf("%d kills", s.kills); s.kills == 0 {
		s.t.Error("no worker has been killed")
	}
}
