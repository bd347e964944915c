//go:build linux

package mount

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
)

const (
	root = 0
	// nobody has a name on every system, and fusermount3 needs one.
	nobody   = 65534
	stranger = 65533
	team     = 65532
)

// account runs commands as one user, on a store in that user's home unless store is changed.
type account struct {
	t           *testing.T
	credential  syscall.Credential
	home, store string
}

func newAccount(t *testing.T, id uint32, groups ...uint32) *account {
	t.Helper()
	harness.NeedRoot(t)
	home := publicDir(t)
	must(t, os.Chown(home, int(id), int(id)))
	return &account{t, syscall.Credential{Uid: id, Gid: id, Groups: groups}, home, home + "/store"}
}

// publicDir returns a directory that every user can enter.
func publicDir(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	must(t, os.Chmod(filepath.Dir(dir), 0o755))
	return dir
}

func (a *account) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Dir, command.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &a.credential}
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + a.home, "TENSORFS_STORE=" + a.store, "GORACE=" + os.Getenv("GORACE"), harness.NoSystemd}
	return command
}

func (a *account) try(args ...string) harness.Result { return try(a.command(harness.Binary, args...)) }

func (a *account) run(args ...string) string {
	a.t.Helper()
	return output(a.t, a.command(harness.Binary, args...))
}

func (a *account) add(name string, files harness.Files) {
	a.t.Helper()
	dir := files.Write(a.t, publicDir(a.t))
	output(a.t, exec.Command("chmod", "-R", "a+rX", dir))
	a.run("add", dir, name)
}

// mount serves ~/mnt in the background until the test ends, and returns the worker.
func (a *account) mount(flags ...string) (dir string, pid int) {
	a.t.Helper()
	harness.NeedFUSE(a.t)
	dir = a.home + "/mnt"
	return dir, adoptDaemon(a.t, a.run(append([]string{"mount", dir, "--daemon"}, flags...)...), dir).Pid
}

// adoptDaemon ends, with the test, the daemon that adopt or mount --daemon has reported, and clears its mount on dir.
func adoptDaemon(t *testing.T, report, dir string) *harness.Daemon {
	t.Helper()
	daemon := harness.ReportedDaemon(t, report)
	t.Cleanup(func() {
		daemon.End()
		_ = exec.Command(harness.Binary, "unmount", dir).Run()
	})
	return daemon
}

// reads checks a file's content as this user sees it.
func (a *account) reads(path string, data []byte) {
	a.t.Helper()
	equal(a.t, path, hash([]byte(output(a.t, a.command("cat", path)))), hash(data))
}

func (a *account) hold(how, path string, data []byte) *holder {
	a.t.Helper()
	return startHolder(a.t, a.command(self, how, path), data)
}

// asRootAndUser runs a test on both ways to mount: by system call and through fusermount3.
func asRootAndUser(t *testing.T, test func(*testing.T, *account)) {
	t.Run("root", func(t *testing.T) { test(t, newAccount(t, root)) })
	t.Run("user", func(t *testing.T) {
		bindFUSEDevice(t, 0o666)
		test(t, newAccount(t, nobody))
	})
}
