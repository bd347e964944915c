//go:build linux

package mount

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// Each round plays some scripts in the plain twin, and then all at once and at full speed
// in the adopted one, so that most kills meet requests that change something.
func TestATwinNoticesNoKillOrRestartOfTheWorker(t *testing.T) {
	const steps = 60
	wanted := harness.Rounds(40)
	if harness.Soak() && !harness.Race {
		wanted = 1000
	}
	eachAdopter(t, func(t *testing.T, d *adoption) {
		w := newTwins(d, 5, d.account)
		k := &workerKiller{adoption: d, random: rand.New(rand.NewPCG(5, 1)), stepBegins: make(chan struct{})}
		endSuccessor(t, d.dir)
		lanes := []*twins{w.lane("first"), w.lane("second"), w.lane("third")}
		jobs := w.startJobs()
		closeAll := sync.OnceFunc(func() {
			for _, lane := range lanes {
				lane.closeFiles()
			}
			jobs[0].end()
			jobs[1].end()
		})
		defer closeAll()

		played := 0
		for k.kills < wanted || k.restarts == 0 || len(w.onStubs) == 0 {
			scripts := []script{w.jobScript(jobs, steps)}
			for _, lane := range lanes {
				scripts = append(scripts, lane.script(steps))
			}
			k.during(func() { k.replay(scripts) }, k.afterSomeSteps)
			if played += steps * len(scripts); t.Failed() {
				t.Fatalf("after %d kills and %d restarts", k.kills, k.restarts)
			}
			w.compare()
			w.age()
			// A swap that is undone sets a ctime.
			w.unnoticed("absorbing through kills", func(f *traits) { f.Ctime = syscall.Timespec{} }, func() {
				k.during(func() {
					for _, lane := range lanes {
						lane.now = traitsOf(t, lane.sides[0].dir)
						lane.absorbAll()
					}
				}, k.aFewTimes())
			})
		}
		closeAll()
		w.compare()
		w.age()
		w.wantBackup()
		d.run("verify")
		d.run("release", d.dir)
		w.compare()
		for line := range strings.Lines(d.daemon.Log()) {
			if strings.Contains(line, "level=ERROR") {
				t.Error("the log has ", line)
			}
		}
		t.Logf("%d operations through %d kills and %d restarts; on absorbed files: %v", played, k.kills, k.restarts, w.onStubs)
	})
}

// step is what is still to be done in the adopted twin, and what it has given in the plain one.
type step struct {
	what, want string
	do         func() (string, error)
}

type script []step

// add does something in the plain twin, which is side 0.
func (s *script) add(actor *account, what string, do func(side int) (string, error)) {
	want := actor.outcome(func() (string, error) { return do(0) })
	*s = append(*s, step{what, want, func() (string, error) { return do(1) }})
}

// lane returns the twins of a new directory.
func (w *twins) lane(name string) *twins {
	lane, part := *w, *w.adoption
	part.dir, part.beneath = w.path(name), w.beneath+"/"+name
	lane.adoption = &part
	for i, s := range w.sides {
		lane.sides[i] = &side{dir: s.path(name)}
		w.do(func() { must(w.t, os.Mkdir(s.path(name), 0o755)) })
	}
	return &lane
}

// onceOnly fail if they are done twice.
var onceOnly = []operation{
	silent("create exclusively", func(s *side, a arguments) error {
		return s.save(a.fresh, os.O_WRONLY|os.O_CREATE|os.O_EXCL, a.data())
	}),
	silent("rename without replacing", func(s *side, a arguments) error {
		return unix.Renameat2(unix.AT_FDCWD, s.path(a.name), unix.AT_FDCWD, s.path(a.fresh), unix.RENAME_NOREPLACE)
	}),
	silent("create an xattr", func(s *side, a arguments) error {
		return unix.Setxattr(s.path(a.name), "user.a", []byte(a.fresh), unix.XATTR_CREATE)
	}),
}

func (w *twins) script(steps int) (s script) {
	choices, top := slices.Concat(operations, onceOnly), w.sides[0].dir
	for range steps {
		w.now = map[string]traits{}
		must(w.t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
			w.now["."+path[len(top):]] = traits{Mode: stat(w.t, path).Mode}
			return err
		}))
		o, a := choices[w.random.IntN(len(choices))], w.drawArguments()
		s.add(w.account, fmt.Sprintf("%s in %s %+v", o.name, filepath.Base(top), a), func(side int) (string, error) {
			if side == 1 && w.isStub(a.name) {
				countingStubs.Lock()
				w.onStubs[o.name]++
				countingStubs.Unlock()
			}
			return o.do(w.sides[side], a)
		})
	}
	return s
}

// countingStubs guards the onStubs that lanes share.
var countingStubs sync.Mutex

// longRun holds, from the first round to the last, all that a training job does.
type longRun struct {
	// dir stands for a working directory.
	dir, model, log, state, removedModel, scratch, flocked, locked *os.File
	// weights maps model, and shared maps state.
	weights, shared []byte
}

func (w *twins) startJobs() (jobs [2]*longRun) {
	files := harness.Files{
		"job/model": harness.Weights(1, 2<<20), "job/removed": harness.Weights(2, 1<<20),
		"job/state": make([]byte, 3000), "job/log": nil, "job/scratch": nil, "job/flocked": nil, "job/locked": nil,
	}
	for _, s := range w.sides {
		w.do(func() { files.Write(w.t, s.dir) })
	}
	w.waitUntilAbsorbed("job/model", "job/removed")
	for i, s := range w.sides {
		open := func(name string, flags int) *os.File {
			file, err := os.OpenFile(s.path("job/"+name), flags, 0)
			must(w.t, err)
			return file
		}
		mmap := func(file *os.File, name string, protection int) []byte {
			data, err := unix.Mmap(int(file.Fd()), 0, len(files["job/"+name]), protection, unix.MAP_SHARED)
			must(w.t, err)
			return data
		}
		j := &longRun{
			dir: open(".", unix.O_PATH), model: open("model", os.O_RDONLY), log: open("log", os.O_WRONLY|os.O_APPEND),
			state: open("state", os.O_RDWR), removedModel: open("removed", os.O_RDONLY), scratch: open("scratch", os.O_RDWR),
			flocked: open("flocked", os.O_RDWR), locked: open("locked", os.O_RDWR),
		}
		j.weights, j.shared = mmap(j.model, "model", unix.PROT_READ), mmap(j.state, "state", unix.PROT_READ|unix.PROT_WRITE)
		must(w.t, errors.Join(os.Remove(j.removedModel.Name()), os.Remove(j.scratch.Name()), flock(j.flocked), lockRecords(j.locked)))
		jobs[i] = j
	}
	return jobs
}

func (j *longRun) end() {
	_, _ = unix.Munmap(j.weights), unix.Munmap(j.shared)
	for _, file := range []*os.File{j.dir, j.model, j.log, j.state, j.removedModel, j.scratch, j.flocked, j.locked} {
		_ = file.Close()
	}
}

func flock(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

func lockRecords(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// withFile opens a file of the working directory.
func (j *longRun) withFile(name string, use func(*os.File) error) error {
	fd, err := unix.Openat(int(j.dir.Fd()), name, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	return errors.Join(use(file), file.Close())
}

// uncache has the next read of a file go to its file system.
func uncache(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }

func readAfresh(file *os.File, offset int) (string, error) {
	if err := uncache(file); err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.NewSectionReader(file, int64(offset), 50_000))
	return hash(data)[:8], err
}

// jobOperations take a number below 1 << 20.
var jobOperations = []struct {
	name string
	do   func(j *longRun, n int) (string, error)
}{
	{"read the mapped model", func(j *longRun, n int) (string, error) {
		err := errors.Join(unix.Madvise(j.weights, unix.MADV_DONTNEED), uncache(j.model))
		return hash(slices.Clone(j.weights[n : n+50_000]))[:8], err
	}},
	{"write to the shared mapping", func(j *longRun, n int) (string, error) {
		j.shared[n%len(j.shared)]++
		// Not every file system sets the mtime for a mapping.
		err := errors.Join(unix.Msync(j.shared, unix.MS_SYNC), second(j.state.WriteAt([]byte{byte(n)}, 0)))
		return hash(slices.Clone(j.shared))[:8], err
	}},
	{"append to the log", func(j *longRun, n int) (string, error) {
		for line := range 8 {
			if _, err := fmt.Fprintln(j.log, n, line); err != nil {
				return "", err
			}
		}
		size, err := j.log.Seek(0, io.SeekEnd)
		return fmt.Sprint(size), err
	}},
	{"read the removed model", func(j *longRun, n int) (string, error) { return readAfresh(j.removedModel, n) }},
	{"write to the removed file", func(j *longRun, n int) (string, error) {
		if _, err := j.scratch.WriteAt(harness.Weights(uint64(n), 5000), int64(n%40_000)); err != nil {
			return "", err
		}
		return readAfresh(j.scratch, 0)
	}},
	{"contend for the flock", func(j *longRun, _ int) (string, error) { return "", j.withFile("flocked", flock) }},
	{"contend for the record lock", func(j *longRun, _ int) (string, error) { return "", j.withFile("locked", lockRecords) }},
	{"write under the locks", func(j *longRun, n int) (string, error) {
		return "", errors.Join(second(j.flocked.WriteAt([]byte{byte(n)}, 0)), second(j.locked.WriteAt([]byte{byte(n)}, 0)))
	}},
}

func (w *twins) jobScript(jobs [2]*longRun, steps int) (s script) {
	for range steps {
		o, n := jobOperations[w.random.IntN(len(jobOperations))], w.random.IntN(1<<20)
		s.add(w.account, fmt.Sprint(o.name, " ", n), func(side int) (text string, err error) {
			defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
			defer func() {
				if fault := recover(); fault != nil {
					text = fmt.Sprint(fault)
				}
			}()
			return o.do(jobs[side], n)
		})
	}
	return s
}

// workerKiller kills a folder's worker, or restarts its daemon, at random moments.
type workerKiller struct {
	*adoption
	random          *rand.Rand
	kills, restarts int
	// stepping is held for reading by each step under way.
	stepping   sync.RWMutex
	stepBegins chan struct{}
}

// during strikes each time that isDue returns true, until work has returned and done is closed.
func (k *workerKiller) during(work func(), isDue func(done <-chan struct{}) bool) {
	done := make(chan struct{})
	var killing sync.WaitGroup
	defer killing.Wait()
	defer close(done)
	killing.Go(func() {
		for isDue(done) {
			if err := k.strike(done); err != nil {
				k.t.Error(err)
				return
			}
		}
	})
	work()
}

// afterSomeSteps goes by progress, so that a slow machine gets as many operations for each kill.
func (k *workerKiller) afterSomeSteps(done <-chan struct{}) bool {
	for range 1 + k.random.IntN(16) {
		select {
		case <-done:
			return false
		case <-k.stepBegins:
		}
	}
	time.Sleep(time.Duration(k.random.IntN(500)) * time.Microsecond)
	return true
}

// aFewTimes then leaves a worker alive, for however long absorbing takes.
func (k *workerKiller) aFewTimes() func(done <-chan struct{}) bool {
	left := 6
	return func(done <-chan struct{}) bool {
		select {
		case <-done:
			return false
		case <-time.After(time.Duration(k.random.IntN(200_000)) * time.Microsecond):
			left--
			return left >= 0
		}
	}
}

func (k *workerKiller) strike(done <-chan struct{}) error {
	if k.random.IntN(6) == 0 {
		k.restarts++
		return replaceWorker(k.dir, func(int) error {
			if result := k.try("service", "restart"); result.Code != 0 {
				return fmt.Errorf("service restart gives %+v", result)
			}
			return nil
		})
	}
	kill := killProcess
	if k.random.IntN(2) == 0 {
		kill = func(worker int) error { return k.killAfterAChange(worker, done) }
	}
	err := replaceWorker(k.dir, kill)
	// A request that has seen five workers die is given up, so those under way get time to end.
	if k.kills++; k.kills%3 == 0 {
		k.stepping.Lock()
		defer k.stepping.Unlock()
	}
	return err
}

// killAfterAChange waits for one only until done is closed.
func (k *workerKiller) killAfterAChange(worker int, done <-chan struct{}) error {
	// A few kinds of call are drawn, so that the frequent ones do not get every kill.
	a := ambush{Worker: worker, Further: k.random.IntN(2) * k.random.IntN(6)}
	for _, i := range k.random.Perm(len(changingCalls))[:4] {
		a.Calls = append(a.Calls, changingCalls[i])
	}
	process, _ := os.FindProcess(worker) // it never fails on Linux
	sprung, lift, err := a.lay()
	if err != nil {
		return err
	}
	select {
	case <-sprung:
	case <-done:
	}
	lift()
	_ = process.Kill() // the tracer may have been first
	return process.Release()
}

// replay ends each script at its first difference.
func (k *workerKiller) replay(scripts []script) {
	var running sync.WaitGroup
	for _, s := range scripts {
		running.Go(func() {
			for i, next := range s {
				k.stepping.RLock()
				select {
				case k.stepBegins <- struct{}{}:
				default:
				}
				got := k.outcome(next.do)
				k.stepping.RUnlock()
				if got != next.want {
					var history string
					for _, earlier := range s[max(0, i-12) : i+1] {
						history += earlier.what + ": " + earlier.want + "\n"
					}
					k.t.Errorf("after\n%sthe adopted folder gives %s", history, got)
					return
				}
			}
		})
	}
	running.Wait()
}
