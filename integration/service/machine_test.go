//go:build linux

package service

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"tensorfs/integration/internal/harness"
)

// patience is for what takes a second or two on an idle host.
const patience = 80 * time.Second

// machine has the users root and ann, and the program under test as /opt/tensorfs.
type machine struct {
	t           *testing.T
	dir, cgroup string
	systemd     *os.Process
	ended       chan struct{}
}

// newMachine boots with extra files on its disk. Its test runs in parallel with the others.
func newMachine(t *testing.T, extra harness.Files) *machine {
	harness.NeedRoot(t)
	harness.NeedFUSE(t)
	harness.NeedTools(t, systemdPath, "fusermount3", "mkfs.ext4", "nsenter", "pgrep", "setpriv")
	t.Parallel()
	m := &machine{t: t, dir: t.TempDir()}
	writeImage(t, filepath.Join(m.dir, "image"), extra)
	m.cgroup = newCgroup(t)
	t.Cleanup(func() {
		if m.systemd == nil {
			return
		}
		if t.Failed() {
			log, _ := m.try("journalctl --no-pager --no-hostname -n 150; tail -n 30 /root/.local/state/tensorfs/*.log /home/ann/.local/state/tensorfs/*.log")
			t.Log(log)
		}
		_ = m.systemd.Kill() // and with it all in its namespaces
		<-m.ended
	})
	m.boot()
	m.run("cp " + buildDir + "/tensorfs /opt")
	return m
}

func newCgroup(t *testing.T) string {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	must(t, err)
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	_, path, found := strings.Cut("\n"+string(own), "\n0::")
	if len(mounts) == 0 || !found {
		harness.Lacking(t, "this test needs cgroup2")
	}
	path, _, _ = strings.Cut(path, "\n")
	dir, err := os.MkdirTemp(filepath.Join(mounts[0].Mountpoint, path), "tensorfs-test") //nolint:usetesting // it is a cgroup
	if err != nil {
		harness.Lacking(t, err)
	}
	must(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() { removeCgroup(t, dir) })
	return dir
}

func removeCgroup(t *testing.T, top string) {
	var dirs []string
	must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	}))
	for _, dir := range slices.Backward(dirs) {
		eventually(t, dir+" is empty", func() bool { return os.Remove(dir) == nil })
	}
}

// startIn starts a command in a cgroup.
func startIn(command *exec.Cmd, cgroup string, namespaces uintptr) error {
	dir, err := os.Open(cgroup)
	if err != nil {
		return err
	}
	defer dir.Close()
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, UseCgroupFD: true, CgroupFD: int(dir.Fd()), Pdeathsig: syscall.SIGKILL}
	return command.Start()
}

// boot returns once every unit has started.
func (m *machine) boot() {
	m.t.Helper()
	var complaint strings.Builder
	first := exec.Command("/proc/self/exe", initCommand, m.dir, filepath.Dir(harness.Binary))
	first.Stderr = &complaint
	const namespaces = syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS | syscall.CLONE_NEWCGROUP
	if err := startIn(first, m.cgroup, namespaces); err != nil {
		harness.Lacking(m.t, err)
	}
	ended := make(chan struct{})
	m.systemd, m.ended = first.Process, ended
	go func() {
		_ = first.Wait()
		close(ended)
	}()
	eventually(m.t, "systemd has booted", func() bool {
		if m.isOff() {
			harness.Lacking(m.t, "systemd cannot boot here: "+complaint.String())
		}
		state, _ := m.try("systemctl is-system-running --wait")
		return state == "running" || state == "degraded"
	})
}

func (m *machine) isOff() bool {
	select {
	case <-m.ended:
		return true
	default:
		return false
	}
}

// reboot shuts down in good order, which must not take one of systemd's timeouts.
func (m *machine) reboot() {
	m.t.Helper()
	_, _ = m.try("systemctl exit 0") // the shutdown may end it
	eventually(m.t, "the machine is off", m.isOff)
	removeCgroup(m.t, m.cgroup)
	must(m.t, os.Mkdir(m.cgroup, 0o755))
	m.boot()
}

// try runs a script as root, outside any session, until a command fails. It returns stdout and stderr.
// Only systemd makes init.scope, so no script can start while the root is still the host's.
func (m *machine) try(script string) (string, error) {
	return m.tryCommand("sh", "-ec", script)
}

func (m *machine) tryCommand(words ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, "nsenter", "--target", strconv.Itoa(m.systemd.Pid),
		"--pid", "--mount", "--net", "--ipc", "--uts", "--cgroup", "--root", "--wd")
	var said strings.Builder
	command.Args, command.Env = append(command.Args, words...), []string{"HOME=/root", searchPath, raceOptions()}
	command.Stdout, command.Stderr, command.WaitDelay = &said, &said, time.Second
	err := startIn(command, filepath.Join(m.cgroup, "init.scope"), 0)
	if err == nil {
		err = command.Wait()
	}
	return strings.TrimSpace(said.String()), err
}

const searchPath = "PATH=/opt:/usr/bin:/usr/sbin"

func (m *machine) run(script string) string {
	m.t.Helper()
	said, err := m.try(script)
	if err != nil {
		m.t.Fatalf("%s: %v\n%s", script, err, said)
	}
	return said
}

// refuses runs a script that must fail.
func (m *machine) refuses(script string, phrases ...string) {
	m.t.Helper()
	said, err := m.try(script)
	if err == nil {
		m.t.Fatalf("%s has not failed:\n%s", script, said)
	}
	mentions(m.t, said, phrases...)
}

// until repeats a script until it succeeds.
func (m *machine) until(script string) {
	m.t.Helper()
	eventually(m.t, script, func() bool {
		_, err := m.try(script)
		return err == nil
	})
}

// login runs a script in a session of a user's, and returns once the logout has ended all that was in it.
func (m *machine) login(user, script string) string {
	m.t.Helper()
	said := m.run("systemd-run --quiet --collect --wait --pipe --setenv " + searchPath + " --property PAMName=login --uid " + user +
		" sh -ec " + quote(strings.ReplaceAll("cd; "+script, "$", "$$")))
	m.until(`test -z "$(loginctl list-sessions --no-legend)"`)
	return said
}

// asAnn makes a script run as cron and Slurm would run it: with no session, and few variables.
func asAnn(script string) string {
	return "setpriv --reuid ann --regid ann --clear-groups env HOME=/home/ann sh -ec " + quote("cd; "+script)
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mentions(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is missing from:\n%s", phrase, text)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
