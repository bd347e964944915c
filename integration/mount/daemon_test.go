//go:build linux

package mount

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func workerAt(t testing.TB, dir string) int {
	t.Helper()
	worker, err := harness.WorkerAt(dir)
	must(t, err)
	return worker
}

func killProcess(pid int) error { return syscall.Kill(pid, syscall.SIGKILL) }

// replaceWorker does something to the worker of the mount on dir, and waits until another serves it.
func replaceWorker(dir string, end func(worker int) error) error {
	old, err := harness.WorkerAt(dir)
	if err != nil {
		return err
	}
	if err := end(old); err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if worker, err := harness.WorkerAt(dir); err != nil || worker != old {
			return err
		}
	}
	return fmt.Errorf("process %d still serves %s", old, dir)
}

// endSuccessor ends, with the test, the daemon that serves dir by then. A restart brings a new keeper.
func endSuccessor(t *testing.T, dir string) {
	t.Cleanup(func() {
		if worker, err := harness.WorkerAt(dir); err == nil {
			harness.DaemonOf(t, worker).End()
		}
	})
}

func TestFoldersAndTheStoresMountShareOneWorker(t *testing.T) {
	eachAdopter(t, func(t *testing.T, first *adoption) {
		a := first.account
		a.add("m", model(1))
		mount, worker := a.mount("--allow-other")
		daemon := harness.DaemonOf(t, worker)
		var folders []*adoption
		for i := range uint64(5) {
			d := newAdoption(a, fmt.Sprint(a.home, "/folder", i))
			d.write(harness.Files{"weights": blob(i)})
			d.adopt()
			equal(t, "the process that adopt names", d.daemon.Pid, worker)
			folders = append(folders, d)
		}
		type served struct {
			Pid   int
			Store string
		}
		wantServedBy := func(worker int) {
			t.Helper()
			var status struct{ Mounts, Folders []served }
			decode(t, a.run("status", "--json"), &status)
			equal(t, "folders", len(status.Folders), len(folders))
			status.Mounts = slices.DeleteFunc(status.Mounts, func(m served) bool { return m.Store != a.store })
			equal(t, "mounts", len(status.Mounts), 1)
			for _, each := range append(status.Mounts, status.Folders...) {
				equal(t, "the pid in the status", each.Pid, worker)
			}
			for i, d := range folders {
				equal(t, "the worker of "+d.dir, workerAt(t, d.dir), worker)
				d.reads(d.path("weights"), blob(uint64(i)))
			}
			model(1).Check(t, mount+"/models/m")
		}
		wantServedBy(worker)

		must(t, replaceWorker(mount, killProcess))
		worker = workerAt(t, mount)
		equal(t, "the keeper", harness.DaemonOf(t, worker).Keeper, daemon.Keeper)
		wantServedBy(worker)

		a.run("unmount", mount)
		for i, d := range folders {
			equal(t, "the worker of the mounts that are left", workerAt(t, d.dir), worker)
			d.reads(d.path("weights"), blob(uint64(i)))
			d.unmount()
		}
		daemon.Wait()
		waitForExit(t, worker)
	})
}

// The keeper takes its time, so the other tests run meanwhile.
func TestAStoppedWorkerIsReplaced(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"weights": blob(1)})
	d.adopt()
	h := hold(t, mapped, d.path("weights"), blob(1))
	must(t, syscall.Kill(d.daemon.Pid, syscall.SIGSTOP))
	must(t, d.command("sh", "-c", `until grep -q '^State:.T' /proc/$0/status; do :; done`, fmt.Sprint(d.daemon.Pid)).Run())
	wait := inBackground(t, d.command("mkdir", d.path("made meanwhile")))
	t.Parallel()

	equal(t, "mkdir", wait(), harness.Result{})
	h.check()
	waitForExit(t, d.daemon.Pid)
	equal(t, "the keeper", harness.DaemonOf(t, workerAt(t, d.dir)).Keeper, d.daemon.Keeper)
	equal(t, "the folder", listing(t, d.dir), "made meanwhile weights")
}

func inBackground(t *testing.T, command *exec.Cmd) (wait func() harness.Result) {
	ended := make(chan harness.Result, 1)
	go func() { ended <- try(command) }()
	return func() harness.Result {
		t.Helper()
		eventually(t, fmt.Sprintf("%q ends", command.Args), func() bool { return len(ended) > 0 })
		return <-ended
	}
}

// A request is given half a minute, so the other tests run meanwhile.
func TestARequestThatHangsFailsAndTheMountLives(t *testing.T) {
	a, files := newAccount(t, root), harness.Files{"f": harness.Weights(1, 1<<20)}
	a.add("stuck", files)
	pack := largestPack(t, a.store)
	a.add("sound", model(2))
	dir, worker := a.mount()
	daemon := harness.DaemonOf(t, worker)
	stuck, sound := dir+"/models/stuck/f", dir+"/models/sound/"+weightsFile
	h := hold(t, mapped, sound, model(2)[weightsFile])
	must(t, errors.Join(os.Rename(pack, a.home+"/pack"), unix.Mkfifo(pack, 0o600)))
	// Without O_DIRECT the kernel would ask a second time.
	wait := inBackground(t, a.command("dd", "iflag=direct", "if="+stuck, "of=/dev/null", "bs=4096"))
	h.check()
	t.Parallel()

	refused(t, wait(), "Input/output error")
	mentions(t, daemon.Log(), "hangs")
	h.check()
	must(t, os.Rename(a.home+"/pack", pack))
	a.reads(stuck, files["f"])
}

func TestARequestOnWhichWorkersKeepDyingFails(t *testing.T) {
	origin, remote, a := harness.NewStore(t), t.TempDir(), newAccount(t, root)
	add(origin, "stuck", harness.Files{"f": harness.Weights(1, 1<<20)})
	origin.Run("push", "file://"+remote)
	a.add("sound", model(2))
	dir, _ := a.mount("--remote", "file://"+remote)
	h := hold(t, mapped, dir+"/models/sound/"+weightsFile, model(2)[weightsFile])
	file, err := os.OpenFile(dir+"/models/stuck/f", os.O_RDONLY|unix.O_DIRECT, 0)
	must(t, err)
	defer file.Close()
	isWaitedFor := stall(t, remote)
	reader := exec.Command("head", "-c1")
	reader.Stdin = file
	wait := inBackground(t, reader)
	eventually(t, "the mount's request to the remote", isWaitedFor)
	for range 5 {
		must(t, replaceWorker(dir, killProcess))
		time.Sleep(200 * time.Millisecond) // for the next worker to take the request up
	}
	refused(t, wait(), "Input/output error")
	h.check()
}

func TestAfterTheKeepersDeathTheHolderOfALockCannotWrite(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.write(harness.Files{"counter": []byte("0")})
		d.adopt()
		open := func() *os.File {
			file, err := os.OpenFile(d.path("counter"), os.O_RDWR, 0)
			must(t, err)
			t.Cleanup(func() { _ = file.Close() })
			must(t, flock(file))
			return file
		}
		first := open()
		must(t, second(first.WriteAt([]byte("1"), 0)))
		must(t, killProcess(d.daemon.Keeper))
		d.daemon.Wait()

		d.adopt()
		must(t, second(open().WriteAt([]byte("2"), 0)))
		equal(t, "the first holder's write fails", second(first.WriteAt([]byte("3"), 0)) != nil, true)
		equal(t, "the counter", string(read(t, d.path("counter"))), "2")
	})
}

func TestAnotherUserCannotReachTheDaemon(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.adopt()
		other := newAccount(t, stranger)
		sockets := harness.SocketsOf(d.daemon.Keeper, d.daemon.Pid)
		equal(t, "the daemon listens", len(sockets) > 0, true)
		for _, address := range sockets {
			equal(t, "the type of "+address, stat(t, address).Mode&unix.S_IFMT, unix.S_IFSOCK)
			socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			must(t, err)
			other.do(func() { err = unix.Connect(socket, &unix.SockaddrUnix{Name: address}) })
			failsWith(t, "connecting to "+address, err, unix.EACCES)
			must(t, unix.Close(socket))
		}

		other.store = d.store
		other.try("service", "restart")
		equal(t, "another user's unmount fails", other.try("unmount", d.dir).Code != 0, true)
		equal(t, "the worker", workerAt(t, d.dir), d.daemon.Pid)
	})
}

func TestARestartMovesToTheBinaryThatAsksForIt(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.add("m", model(1))
		d.write(harness.Files{"weights": blob(1)})
		d.adopt()
		mount, _ := d.mount("--allow-other")
		holders := []*holder{hold(t, mapped, d.path("weights"), blob(1)), hold(t, mapped, mount+"/models/m/"+weightsFile, model(1)[weightsFile])}
		program := publicDir(t) + "/tensorfs"
		endSuccessor(t, d.dir)
		wantRunning := func() {
			t.Helper()
			daemon := harness.DaemonOf(t, workerAt(t, d.dir))
			for _, pid := range []int{daemon.Keeper, daemon.Pid} {
				running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
				must(t, err)
				equal(t, "the inode of the program", running.Sys().(*syscall.Stat_t).Ino, stat(t, program).Ino)
			}
			for _, h := range holders {
				h.check()
			}
		}
		// The second time it replaces the file that runs, as an upgrade of a package does.
		for range 2 {
			output(t, exec.Command("install", harness.Binary, program))
			output(t, d.command(program, "service", "restart"))
			wantRunning()
		}
		must(t, replaceWorker(d.dir, killProcess))
		wantRunning()

		must(t, os.Remove(program))
		must(t, replaceWorker(d.dir, killProcess))
		holders[0].check()
	})
}
