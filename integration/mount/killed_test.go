//go:build linux

package mount

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/fusefs"
	"tensorfs/integration/internal/harness"
	"tensorfs/store"
	"tensorfs/store/view"
)

// A daemon that is killed while it waits for its own mount cannot end. It is most likely to ask
// something of that mount just after making it, and just before ending it.
func TestAKilledDaemonAlwaysEnds(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		random := rand.New(rand.NewPCG(1, 1))
		for _, args := range [][]string{{"adopt", d.dir, "--foreground"}, {"mount", d.home + "/mnt"}} {
			dir := args[1]
			t.Cleanup(func() { d.try("unmount", dir) })
			for round := range harness.Rounds(20) {
				daemon := d.command(harness.Binary, append(args, "--allow-other")...)
				daemon.SysProcAttr.Setpgid = true
				must(t, daemon.Start())
				waitForMount(t, dir)
				if round%2 == 1 {
					stat(t, dir)
					must(t, daemon.Process.Signal(syscall.SIGTERM))
				}
				// Sleeping is too coarse.
				for until := time.Now().Add(time.Duration(random.IntN(1000)) * time.Microsecond); time.Now().Before(until); {
					continue
				}
				killAndWait(t, daemon, dir)
				d.try("unmount", dir)
			}
		}
	})
}

// waitForMount returns the moment that the kernel lists dir.
func waitForMount(t *testing.T, dir string) {
	table, err := unix.Open("/proc/self/mounts", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(table)
	for start := time.Now(); !isMounted(t, dir); {
		if time.Since(start) > time.Minute {
			t.Fatal("nothing is mounted on ", dir)
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, 1000)
	}
}

func killAndWait(t *testing.T, daemon *exec.Cmd, dir string) {
	rescue := time.AfterFunc(20*time.Second, func() { _ = unix.Unmount(dir, unix.MNT_FORCE) })
	// The whole group, as a fusermount3 that was left running could end the next mount.
	must(t, unix.Kill(-daemon.Process.Pid, unix.SIGKILL))
	_ = daemon.Wait()
	if !rescue.Stop() {
		t.Fatalf("%v outlived SIGKILL, until its mount was forced to end", daemon.Args[1:])
	}
}

func TestWorkersDoNotInheritTheDevice(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.adopt()
		links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", d.daemon.Pid))
		must(t, err)
		var closedOnExec []bool
		for _, link := range links {
			if target, _ := os.Readlink(link); target == "/dev/fuse" {
				var position, flags int
				info := read(t, strings.Replace(link, "/fd/", "/fdinfo/", 1))
				_, err := fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags)
				must(t, err)
				closedOnExec = append(closedOnExec, flags&unix.O_CLOEXEC != 0)
			}
		}
		equal(t, "closed on exec", fmt.Sprint(closedOnExec), "[true]")
	})
}

func TestAServerClearsAnAbortedMountThatIsInUse(t *testing.T) {
	harness.NeedRoot(t)
	harness.NeedFUSE(t)
	s, err := store.Open(t.TempDir())
	must(t, err)
	defer s.Close()
	dir := t.TempDir()
	server, err := fusefs.Mount(view.New(s), dir, fusefs.Options{})
	must(t, err)
	user, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(user)
	equal(t, "a forced unmount", unix.Unmount(dir, unix.MNT_FORCE), error(unix.EBUSY))
	must(t, server.Unmount())
	equal(t, "still mounted", isMounted(t, dir), false)
}

func TestAStoppedMountHoldsUpNoOtherFolder(t *testing.T) {
	d := rootsAdoption(t)
	other := harness.NewStore(t).Mount().Command.Process
	must(t, other.Signal(syscall.SIGSTOP))
	must(t, unix.Waitid(unix.P_PID, other.Pid, nil, unix.WSTOPPED, nil))
	d.write(harness.Files{"big": harness.Weights(1, 2*minSize)})
	d.adopt()
	equal(t, "the files that are absorbed", d.status().Absorbed, 1)
}

func TestACommandThatMeetsAStoppedMountSaysSoAndEndsOnOneSignal(t *testing.T) {
	d := rootsAdoption(t)
	daemon := d.command(harness.Binary, "adopt", d.dir, "--foreground")
	must(t, daemon.Start())
	t.Cleanup(func() {
		end(daemon)
		d.try("unmount", d.dir)
	})
	waitForMount(t, d.dir)
	stat(t, d.dir)
	must(t, daemon.Process.Signal(syscall.SIGSTOP))
	must(t, unix.Waitid(unix.P_PID, daemon.Process.Pid, nil, unix.WSTOPPED, nil))
	status := d.try("status")
	equal(t, "the exit code of status, which does not wait", status.Code, 1)
	mentions(t, status.Stdout, "does not answer")
	var started []waiting
	for _, args := range [][]string{{"adopt", d.dir, "--no-service"}, {"release", d.dir}, {"mount", d.dir}, {"unmount", d.dir}} {
		started = append(started, startCommand(t, d.command(harness.Binary, args...)))
	}
	for _, w := range started {
		mentions(t, w.line(), "waiting for the mount at "+d.dir)
		must(t, w.Process.Signal(syscall.SIGTERM))
		if w.Wait() == nil {
			t.Errorf("%q has succeeded", w.Args[1:])
		}
	}
}
