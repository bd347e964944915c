package fusefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/realpath"
)

const (
	withoutFUSE = "`tensorfs export` works without FUSE"
	mountCure   = "a container needs `--device /dev/fuse --cap-add SYS_ADMIN`; " + withoutFUSE
	fusermount  = "fusermount3"
)

// CheckFUSE says why this user cannot mount with options, as far as that can be told without trying.
func CheckFUSE(options Options) error {
	if _, err := os.Stat("/dev/fuse"); errors.Is(err, fs.ErrNotExist) {
		return errors.New("/dev/fuse is missing: run `modprobe fuse`; " + mountCure)
	}
	if os.Geteuid() == 0 {
		return nil
	}
	if _, err := exec.LookPath(fusermount); err != nil {
		return errors.New(fusermount + " is missing: install the fuse3 package; " + withoutFUSE)
	}
	if unix.Access("/dev/fuse", unix.R_OK|unix.W_OK) != nil {
		return errors.New("/dev/fuse is closed to this user: have root run `chmod 666 /dev/fuse`; " + withoutFUSE)
	}
	config, err := os.ReadFile("/etc/fuse.conf")
	if options.AllowOther && !errors.Is(err, fs.ErrPermission) && !regexp.MustCompile(`(?m)^\s*user_allow_other\b`).Match(config) {
		return errors.New("only root may let other users in: have root add the line user_allow_other to /etc/fuse.conf")
	}
	return nil
}

func isDead(dir string) bool {
	err := unix.Statfs(dir, new(unix.Statfs_t))
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
}

// clearDead frees dir of a mount whose process has died, and refuses a live one.
func clearDead(dir string) error {
	if mounted, err := isMount(dir); !mounted {
		return err
	} else if !isDead(dir) {
		return fmt.Errorf("%s is mounted already: use it, or end it with `tensorfs unmount`", dir)
	}
	return unmount(dir, true)
}

// Unmount ends the mount on dir, whichever process serves it or has died serving it.
func Unmount(dir string) error {
	dir, err := realpath.Of(dir)
	if err != nil {
		return err
	}
	return endMount(dir, func() bool { return isDead(dir) })
}

// endMount takes a real path.
func endMount(dir string, isDead func() bool) error {
	if mounted, err := isMount(dir); err != nil {
		return err
	} else if !mounted {
		return fmt.Errorf("%s %w", dir, ErrNotMounted)
	}
	// A program that has just ended, or one between fork and exec, keeps a mount busy for a moment.
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		if err := unmount(dir, isDead()); !errors.Is(err, ErrBusy) || pause > time.Second/2 {
			return err
		}
		time.Sleep(pause)
	}
}

func unmount(dir string, detach bool) error {
	flags, args := 0, "-u"
	if detach {
		flags, args = unix.MNT_DETACH, "-uz"
	}
	err := unix.Unmount(dir, flags|unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, unix.EPERM) {
		command := exec.Command(fusermount, args, "--", dir)
		command.Env = append(os.Environ(), "LC_ALL=C")
		var output []byte
		if output, err = command.CombinedOutput(); strings.Contains(string(output), "resource busy") {
			err = unix.EBUSY
		} else if err != nil && len(output) > 0 {
			err = errors.New(strings.TrimSpace(string(output)))
		}
	}
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s %w", dir, ErrBusy)
	} else if err != nil {
		return fmt.Errorf("cannot unmount %s: %w", dir, err)
	}
	return nil
}

// raiseReadahead lets page faults fetch more than 128 KiB at a time. Only root may.
func raiseReadahead(dir string, short bool) {
	kibibytes := "4096"
	if short {
		kibibytes = "1024"
	}
	// With this flag the kernel answers by itself, and does not ask this process.
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_DONT_SYNC, 0, &stat) == nil {
		_ = os.WriteFile(fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", stat.Dev_major, stat.Dev_minor), []byte(kibibytes), 0)
	}
}
