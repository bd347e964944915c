package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// stopBeforeLocks starts a command of the first release, and stops it after it
// has read the store's format, while it waits for a lock.
func stopBeforeLocks(t *testing.T, old *harness.Store, args ...string) *exec.Cmd {
	lock, err := os.OpenFile(filepath.Join(old.Dir, "lock"), os.O_RDWR, 0)
	must(t, err)
	defer lock.Close()
	must(t, unix.FcntlFlock(lock.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK, Len: 2}))
	var info unix.Stat_t
	must(t, unix.Fstat(int(lock.Fd()), &info))
	command := old.Command(args...)
	must(t, command.Start())
	t.Cleanup(func() { _ = command.Process.Kill() })
	isWaiting := func() bool {
		locks, err := os.ReadFile("/proc/locks")
		must(t, err)
		for line := range strings.Lines(string(locks)) {
			if strings.Contains(line, "->") && strings.Contains(line, fmt.Sprintf(":%d ", info.Ino)) {
				return true
			}
		}
		return false
	}
	for !isWaiting() {
		time.Sleep(5 * time.Millisecond)
	}
	must(t, command.Process.Signal(syscall.SIGSTOP))
	for isWaiting() {
		time.Sleep(5 * time.Millisecond)
	}
	return command
}

// checkpoints returns a run in which each step is closest to the one before.
func checkpoints(steps int) (run []harness.Files) {
	weights := harness.Weights(7, 600_000)
	for step := range steps {
		weights = harness.Tuned(uint64(step), weights)
		run = append(run, harness.Files{"model.safetensors": harness.Safetensors(map[string][]byte{"w": weights})})
	}
	return run
}

func TestTheFirstReleaseCannotHarmARaisedStore(t *testing.T) {
	release, run := harness.ReleaseBinary(t, harness.FirstRelease), checkpoints(8)
	for _, line := range []string{"gc", "reindex", "add", "rm spare", "tag run/0 tagged"} {
		t.Run(line, func(t *testing.T) {
			s := harness.NewStore(t)
			old := s.Using(release)
			old.Run("add", run[0].Write(t, t.TempDir()), "run/0")
			old.Run("add", smallModel(4).Write(t, t.TempDir()), "spare")
			oldMount := old.Mount()
			args := strings.Fields(line)
			if line == "add" {
				args = append(args, run[7].Write(t, t.TempDir()), "late")
			}
			stopped := stopBeforeLocks(t, old, args...)

			if result := s.Try("upgrade"); result.Code != 0 || !strings.Contains(result.Stderr, "from store format 1 to 2") {
				t.Fatalf("upgrade: %+v", result)
			}
			for step := 1; step < len(run); step++ {
				s.Run("add", run[step].Write(t, t.TempDir()), fmt.Sprint("run/", step))
			}
			must(t, stopped.Process.Signal(syscall.SIGCONT))
			_ = stopped.Wait() // it may fail

			run[0].Check(t, oldMount.Path("models", "run/0"))
			for step, files := range run {
				got, err := os.ReadFile(oldMount.Path("models", fmt.Sprint("run/", step), "model.safetensors"))
				if err == nil && string(got) != string(files["model.safetensors"]) {
					t.Errorf("the release's mount gives other bytes for step %d", step)
				}
			}
			if result := old.Try("ls"); !strings.Contains(result.Stderr, "upgrade tensorfs") {
				t.Errorf("the release opens the store: %+v", result)
			}
			s.Run("gc")
			s.Run("verify")
			m := s.Mount()
			for step, files := range run {
				files.Check(t, m.Path("models", fmt.Sprint("run/", step)))
			}
		})
	}
}
