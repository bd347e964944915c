//go:build linux

package mount

import (
	"math/rand/v2"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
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
	for start := time.Now(); !strings.Contains(string(read(t, "/proc/self/mounts")), " "+dir+" "); {
		if time.Since(start) > time.Minute {
			t.Fatal("nothing is mounted on ", dir)
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, 1000)
	}
}

func killAndWait(t *testing.T, daemon *exec.Cmd, dir string) {
	rescue := time.AfterFunc(20*time.Second, func() { _ = unix.Unmount(dir, unix.MNT_FORCE) })
	end(daemon)
	if !rescue.Stop() {
		t.Fatalf("%v outlived SIGKILL, until its mount was forced to end", daemon.Args[1:])
	}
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
