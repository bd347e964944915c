//go:build linux

// Package mount tests the real binary through real kernel mounts.
package mount

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

const (
	// self can be run by any user, wherever the test binary lies.
	self = "/proc/self/exe"
	// outerVariable names the mount namespace that the tests have left.
	outerVariable = "TENSORFS_TEST_OUTER_NAMESPACE"
)

// notIsolated says why the tests have no mount namespace of their own.
var notIsolated error

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && (os.Args[1] == opened || os.Args[1] == mapped) {
		if err := serveHeld(os.Args[1], os.Args[2]); err != nil {
			fmt.Println(err)
		}
		return
	}
	notIsolated = isolate()
	harness.Main(m)
}

// isolate runs the tests again in a mount namespace of their own, where they may
// bind files over /dev/fuse and /etc/fuse.conf.
func isolate() error {
	namespace, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return err
	}
	if outer := os.Getenv(outerVariable); outer != "" && outer != namespace {
		// A private copy of every mount would look like a container to the adopt of other tests.
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return err
		}
		return dropInheritedMounts()
	}
	tests := exec.Command(self, os.Args[1:]...)
	tests.Env, tests.Stdout, tests.Stderr = append(os.Environ(), outerVariable+"="+namespace), os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	if err := tests.Run(); tests.ProcessState == nil {
		return fmt.Errorf("a mount namespace needs root: %w", err)
	}
	os.Exit(tests.ProcessState.ExitCode())
	return nil
}

// dropInheritedMounts keeps this namespace's copies from prolonging the mounts of other tests.
func dropInheritedMounts() error {
	dirs, err := mountPoints()
	for _, dir := range dirs {
		_ = unix.Unmount(dir, unix.MNT_DETACH)
	}
	return err
}

func mountPoints() (dirs []string, err error) {
	table, err := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); fields[2] == "fuse.tensorfs" {
			dirs = append(dirs, strings.ReplaceAll(fields[1], `\040`, " "))
		}
	}
	return dirs, err
}

// systemMount is mount(2), undone when the test ends.
func systemMount(t *testing.T, source, target, kind string, flags uintptr) {
	t.Helper()
	if notIsolated != nil {
		harness.Lacking(t, notIsolated)
	}
	must(t, unix.Mount(source, target, kind, flags, ""))
	t.Cleanup(func() { must(t, unix.Unmount(target, unix.MNT_DETACH)) })
}

// bindFUSEDevice stands a node with the given mode in for /dev/fuse.
func bindFUSEDevice(t *testing.T, mode os.FileMode) {
	t.Helper()
	harness.NeedFUSE(t)
	harness.NeedTools(t, "fusermount3")
	dir := t.TempDir()
	systemMount(t, "tmpfs", dir, "tmpfs", 0) // the temporary directory may forbid devices
	node := filepath.Join(dir, "fuse")
	must(t, unix.Mknod(node, unix.S_IFCHR, int(stat(t, "/dev/fuse").Rdev)))
	must(t, os.Chmod(node, mode))
	systemMount(t, node, "/dev/fuse", "", unix.MS_BIND)
}
