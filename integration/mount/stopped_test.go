//go:build linux

package mount

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// lockByte takes a slot of the store's lock file, as any release does.
func lockByte(t *testing.T, s *harness.Store, slot int64) (release func()) {
	file, err := os.OpenFile(filepath.Join(s.Dir, "lock"), os.O_RDWR, 0)
	must(t, err)
	must(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: slot, Len: 1}))
	return func() { _ = file.Close() }
}

func lockIndex(t *testing.T, s *harness.Store) (release func()) {
	dir, err := os.Open(s.Dir)
	must(t, err)
	must(t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	return func() { _ = dir.Close() }
}

// waiting is a command that has to wait for a lock.
type waiting struct {
	*exec.Cmd
	stderr *bufio.Reader
}

func startWaiting(t *testing.T, s *harness.Store, args ...string) waiting {
	return startCommand(t, s.Command(args...))
}

func startCommand(t *testing.T, command *exec.Cmd) waiting {
	stderr, err := command.StderrPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() { end(command) })
	return waiting{command, bufio.NewReader(stderr)}
}

func end(command *exec.Cmd) {
	_ = command.Process.Kill()
	_ = command.Wait()
}

func (w waiting) line() string {
	line, _ := w.stderr.ReadString('\n')
	return line
}

func TestWaitingCommandSaysForWhomAndEndsOnOneSignal(t *testing.T) {
	s, dir := harness.NewStore(t), model(1).Write(t, t.TempDir())
	addDir(s, "m", dir)
	remote := "file://" + t.TempDir()
	s.Run("push", remote)
	writers := [][]string{{"add", dir, "new"}, {"tag", "m", "new"}, {"gc"}, {"reindex"}}
	for slot, commands := range [][][]string{
		append(writers, []string{"verify"}, []string{"du"}, []string{"diff", "m", dir}, []string{"warm", "m"}, []string{"push", remote}, []string{"pull", remote}),
		append(writers, []string{"rm", "m"}),
	} {
		release := lockByte(t, s, int64(slot))
		var started []waiting
		for _, args := range commands {
			started = append(started, startWaiting(t, s, args...))
		}
		for _, w := range started {
			if line := w.line(); !strings.HasPrefix(line, "tensorfs: waiting for process ") {
				t.Errorf("%q says %q", w.Args[1:], line)
			}
		}
		for _, w := range started {
			must(t, w.Process.Signal(syscall.SIGTERM))
			rest, _ := io.ReadAll(w.stderr)
			if _ = w.Wait(); w.ProcessState.ExitCode() != 1 || !strings.HasSuffix(string(rest), "tensorfs: interrupted\n") {
				t.Errorf("%q ends with %v and %q", w.Args[1:], w.ProcessState, rest)
			}
		}
		release()
	}
	equal(t, "the lines of ls", strings.Count(s.Run("ls"), "\n"), 2)
}

func TestStoppedCommandHoldsUpNoMount(t *testing.T) {
	s := harness.NewStore(t)
	add(s, "m", model(1))
	m := s.Mount()

	// gc rewrites a pack, and gets as far as the index with the commit lock in its hands.
	add(s, "shares", harness.Files{"own": harness.Weights(3, 1<<16), "kept": harness.Weights(4, 1<<16)})
	add(s, "kept", harness.Files{"kept": harness.Weights(4, 1<<16)})
	s.Run("rm", "shares")
	release := lockIndex(t, s)
	gc := startWaiting(t, s, "gc")
	mentions(t, gc.line(), fmt.Sprintf("waiting for process %d (%s", os.Getpid(), filepath.Base(os.Args[0])))
	must(t, gc.Process.Signal(syscall.SIGSTOP))

	model(1).Check(t, m.Path("models/m"))
	harness.Files{"kept": harness.Weights(4, 1<<16)}.Check(t, m.Path("models/kept"))
	model(1).Check(t, s.Mount().Path("models/m"))
	output(t, exec.Command("find", m.Path("tvm"), m.Path("safetensors"), m.Path("hf"), "-type", "f", "-exec", "cksum", "{}", "+"))
	mentions(t, s.Run("ls"), "kept")
	rm := startWaiting(t, s, "rm", "kept")
	equal(t, "what rm says", rm.line(), fmt.Sprintf("tensorfs: waiting for process %d (tensorfs gc), which is stopped\n", gc.Process.Pid))

	release()
	must(t, gc.Process.Signal(syscall.SIGCONT))
	must(t, gc.Wait())
	must(t, rm.Wait())
	equal(t, "the models", listing(t, m.Path("models")), "m")
	s.Run("verify")
}

// stall makes every open of a remote's packs wait, by means of leases.
func stall(t *testing.T, remote string) (isWaitedFor func() bool) {
	var files []*os.File
	for _, path := range packs(t, remote) {
		file, err := os.Open(path)
		must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
		must(t, err)
		files = append(files, file)
	}
	return func() bool {
		for _, file := range files {
			if lease, _ := unix.FcntlInt(file.Fd(), unix.F_GETLEASE, 0); lease != unix.F_WRLCK {
				return true
			}
		}
		return false
	}
}

func TestReaderOfAStalledRemoteCanBeEnded(t *testing.T) {
	origin, remote := harness.NewStore(t), t.TempDir()
	add(origin, "m", harness.Files{"f": harness.Weights(1, 1<<20)})
	origin.Run("push", "file://"+remote)
	for name, c := range map[string]struct {
		flags    []string
		lookedUp bool
		dd       []string
	}{
		"lookup": {},
		"open":   {flags: []string{"--verify-on-open"}, lookedUp: true},
		"read":   {lookedUp: true, dd: []string{"iflag=direct"}},
	} {
		t.Run(name, func(t *testing.T) {
			path := harness.NewStore(t).Mount(append(c.flags, "--remote", "file://"+remote)...).Path("models/m/f")
			if c.lookedUp {
				stat(t, path)
			}
			isWaitedFor := stall(t, remote)
			reader := exec.Command("dd", append(c.dd, "if="+path, "of=/dev/null", "bs=4096")...)
			must(t, reader.Start())
			eventually(t, "the mount's request to the remote", isWaitedFor)
			must(t, reader.Process.Signal(syscall.SIGTERM))
			ended := make(chan error, 1)
			go func() { ended <- reader.Wait() }()
			eventually(t, "the reader's end", func() bool { return len(ended) > 0 })
			equal(t, "whether the remote is still stalled", isWaitedFor(), true)
		})
	}
}
