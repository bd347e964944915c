//go:build linux

// Package service tests the service and the Debian package under a real systemd,
// which is the first process of private namespaces and has a disk of its own.
package service

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

const (
	initCommand = "become-systemd"
	systemdPath = "/usr/lib/systemd/systemd"
	vendorUnits = "/usr/lib/systemd/system"
	// buildDir is where a machine sees the directory of harness.Binary.
	buildDir = "/build"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == initCommand && os.Getpid() == 1 {
		fmt.Fprintln(os.Stderr, becomeSystemd(os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	harness.Main(m)
}

// becomeSystemd makes the image in dir its root, and returns only if it fails.
// The machine borrows /usr, and can change neither that nor the kernel's settings.
func becomeSystemd(dir, build string) error {
	runtime.LockOSThread() // each thread has its own capabilities
	unix.Umask(0)
	mount := func(source, target, kind string, flags uintptr, options string) func() error {
		return func() error {
			if err := os.MkdirAll(target, 0o755); err != nil {
				return err
			}
			return os.NewSyscallError("mount "+target, unix.Mount(source, target, kind, flags, options))
		}
	}
	root := filepath.Join(dir, "root")
	steps := []func() error{
		mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		func() error {
			command := exec.Command("mount", "--no-mtab", "-o", "loop,X-mount.mkdir", filepath.Join(dir, "image"), root)
			command.Stderr = os.Stderr
			return command.Run()
		},
		func() error { return os.Chdir(root) },
		mount("overlay", "usr", "overlay", 0, "lowerdir=/usr,upperdir=layer/upper,workdir=layer/work"),
		mount("units", "."+vendorUnits, "", unix.MS_BIND, ""),
		mount("tmpfs", "usr/lib/systemd/system-generators", "tmpfs", 0, "mode=755"),
		mount(build, "."+buildDir, "", unix.MS_BIND, ""),
		mount("proc", "proc", "proc", 0, ""),
		mount("proc/sys", "proc/sys", "", unix.MS_BIND, ""),
		mount("", "proc/sys", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""),
		mount("tmpfs", "sys", "tmpfs", 0, "mode=755"),
		mount("cgroup2", "sys/fs/cgroup", "cgroup2", 0, ""),
		mount("tmpfs", "run", "tmpfs", 0, "mode=755"),
		mount("tmpfs", "dev", "tmpfs", 0, "mode=755"),
		copyDevices,
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		func() error { return os.Chdir("/") },
		mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""),
		dropCapabilities,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return unix.Exec(systemdPath, []string{systemdPath}, []string{"container=test"})
}

func copyDevices() error {
	for _, name := range []string{"fuse", "full", "null", "random", "urandom", "zero"} {
		var device unix.Stat_t
		if err := unix.Stat("/dev/"+name, &device); err != nil {
			return err
		}
		if err := unix.Mknod("dev/"+name, unix.S_IFCHR|0o666, int(device.Rdev)); err != nil {
			return err
		}
	}
	return nil
}

// dropCapabilities gives up those that reach past the namespaces.
func dropCapabilities() error {
	for _, capability := range []uintptr{
		unix.CAP_AUDIT_CONTROL, unix.CAP_AUDIT_READ, unix.CAP_BPF, unix.CAP_SYSLOG,
		unix.CAP_SYS_BOOT, unix.CAP_SYS_MODULE, unix.CAP_SYS_RAWIO, unix.CAP_SYS_TIME,
	} {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	return nil
}
