// Package harness drives the real binary, and real mounts, from tests.
package harness

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Lacking skips a test that cannot run on this machine, or fails it in CI.
func Lacking(t testing.TB, what any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(what)
	}
	t.Skip(what)
}

// NeedTools makes sure that programs are on the PATH.
func NeedTools(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Lacking(t, err)
		}
	}
}

// NeedRoot makes sure that the test runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacking(t, "this test needs root")
	}
}

// NeedFUSE makes sure that this user can mount.
func NeedFUSE(t testing.TB) {
	t.Helper()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		Lacking(t, err)
	}
	_ = device.Close()
	if os.Geteuid() != 0 {
		NeedTools(t, "fusermount3")
	}
}

// Repository returns the top directory of this clone.
func Repository() string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "../../..")
}

// Shared returns a path under $TENSORFS_SHARED, or ../shared beside the repository.
func Shared(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("TENSORFS_SHARED"), filepath.Join(Repository(), "../shared")), name)
	if _, err := os.Stat(path); err != nil {
		Lacking(t, err)
	}
	return path
}

// NoSystemd, in its environment, keeps adopt from installing a service on the machine that runs the tests.
const NoSystemd = "SYSTEMD_OFFLINE=1"

// Store runs commands on one store.
type Store struct {
	T   testing.TB
	Dir string
	// Env is added to each command's environment.
	Env []string
	// program runs in the place of Binary, unless it is empty.
	program string
}

// NewStore returns a store that its first write creates.
func NewStore(t testing.TB) *Store {
	dir := t.TempDir()
	return &Store{T: t, Dir: filepath.Join(dir, "store"), Env: []string{"XDG_STATE_HOME=" + filepath.Join(dir, "state")}}
}

// Using returns the same store, with another program to run its commands. See ReleaseBinary.
func (s *Store) Using(program string) *Store {
	return &Store{T: s.T, Dir: s.Dir, Env: slices.Clone(s.Env), program: program}
}

// DropParity leaves the packs as format 1 has them, so that a single fault is a loss.
func (s *Store) DropParity() {
	s.T.Helper()
	if err := os.RemoveAll(filepath.Join(s.Dir, "parity")); err != nil {
		s.T.Fatal(err)
	}
}

// Command returns a command that has not been started.
func (s *Store) Command(args ...string) *exec.Cmd {
	command := exec.Command(cmp.Or(s.program, Binary), args...)
	command.Env = append(append(os.Environ(), "TENSORFS_STORE="+s.Dir, NoSystemd), s.Env...)
	return command
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Try runs a command that may fail.
func (s *Store) Try(args ...string) Result {
	var stdout, stderr strings.Builder
	command := s.Command(args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// Run runs a command that must succeed, and returns its output.
func (s *Store) Run(args ...string) string {
	s.T.Helper()
	result := s.Try(args...)
	if result.Code != 0 {
		s.T.Fatalf("tensorfs %q: %+v", args, result)
	}
	return result.Stdout
}

// JSON runs a command with --json and decodes its output into value.
func (s *Store) JSON(value any, args ...string) {
	s.T.Helper()
	if err := json.Unmarshal([]byte(s.Run(append(args, "--json")...)), value); err != nil {
		s.T.Fatal(err)
	}
}

// Mount is a mount in the foreground of a child process.
type Mount struct {
	Dir     string
	Command *exec.Cmd
	logPath string
}

// Mount mounts the store on a new directory until the test ends.
func (s *Store) Mount(flags ...string) *Mount {
	s.T.Helper()
	return s.MountOn(filepath.Join(s.T.TempDir(), "mnt"), flags...)
}

// MountOn mounts the store on dir until the test ends.
func (s *Store) MountOn(dir string, flags ...string) *Mount {
	s.T.Helper()
	NeedFUSE(s.T)
	m := &Mount{dir, s.Command(append([]string{"mount", dir}, flags...)...), filepath.Join(s.T.TempDir(), "log")}
	log, err := os.Create(m.logPath)
	if err != nil {
		s.T.Fatal(err)
	}
	defer log.Close()
	m.Command.Stderr = log
	stdout, err := m.Command.StdoutPipe()
	if err != nil {
		s.T.Fatal(err)
	}
	if err := m.Command.Start(); err != nil {
		s.T.Fatal(err)
	}
	s.T.Cleanup(func() {
		m.Kill()
		s.Try("unmount", dir)
	})
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if bytes.HasPrefix(lines.Bytes(), []byte("mounted on")) {
			return m
		}
	}
	s.T.Fatalf("the mount ended: %s", m.Log())
	return nil
}

// Path returns a path in the mount.
func (m *Mount) Path(elements ...string) string {
	return filepath.Join(append([]string{m.Dir}, elements...)...)
}

// Log returns what the mount has written to stderr.
func (m *Mount) Log() string {
	text, _ := os.ReadFile(m.logPath)
	return string(text)
}

// Stop presses Ctrl-C and waits for the process.
func (m *Mount) Stop() error {
	if err := m.Command.Process.Signal(syscall.SIGINT); err != nil {
		return err
	}
	return m.Command.Wait()
}

// Kill leaves a dead mount behind.
func (m *Mount) Kill() {
	_ = m.Command.Process.Kill()
	_ = m.Command.Wait()
}
