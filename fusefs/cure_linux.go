package fusefs

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"tensorfs/fusefs/mounttable"
)

// cannotMount adds the cure to what the kernel or fusermount3 has said.
func cannotMount(dir string, cause error) error {
	return fmt.Errorf("cannot mount on %s (%w): %s", dir, cause, cureFor(dir, cause))
}

func cureFor(dir string, cause error) string {
	said := cause.Error()
	// A missing capability gives EPERM, and a security module EACCES.
	isDenied := errors.Is(cause, syscall.EACCES) || strings.Contains(said, "mount failed: Permission denied")
	switch {
	case isDenied && holds("/sys/module/apparmor/parameters/enabled", "Y"):
		return appArmorCure(dir)
	case isDenied:
		return "a security module such as SELinux may forbid it, and the kernel's log then says so; " + withoutFUSE
	case strings.Contains(said, "no write access to mountpoint"), strings.Contains(said, "not owned by user"):
		return "an ordinary user needs a directory of their own that they may write to; " + withoutFUSE
	case strings.Contains(said, "too many FUSE filesystems"):
		return "have root raise mount_max in /etc/fuse.conf; " + withoutFUSE
	case strings.Contains(said, "could not determine username"):
		return "this user needs an entry in /etc/passwd; " + withoutFUSE
	}
	return mountCure
}

func appArmorCure(dir string) string {
	if os.Geteuid() == 0 || holds("/proc/self/attr/current", "(enforce)") {
		return "AppArmor confines this process: a container needs `--security-opt apparmor=unconfined`; " + withoutFUSE
	}
	// In a profile these characters would make a pattern, or end the path.
	var path strings.Builder
	for _, c := range []byte(dir) {
		if strings.IndexByte(`\"*?[]{}^`, c) >= 0 {
			path.WriteByte('\\')
		}
		path.WriteByte(c)
	}
	return fmt.Sprintf("AppArmor lets %[1]s mount only in some places, such as your home directory, /mnt and /media: "+
		"have root add the lines `mount fstype=%[2]s -> \"%[3]s/\",` and `umount \"%[3]s/\",` to /etc/apparmor.d/local/%[1]s, "+
		"and run `apparmor_parser -r /etc/apparmor.d/%[1]s`", fusermount, mounttable.Type, path.String())
}

func holds(path, text string) bool {
	content, _ := os.ReadFile(path)
	return strings.Contains(string(content), text)
}
