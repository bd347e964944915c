package volume

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Identity tells a directory from its copies, and outlasts a rename and a reboot.
func Identity(dir string) (string, error) {
	var s unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &s); err != nil {
		return "", &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	if s.Mask&unix.STATX_BTIME != 0 {
		return fmt.Sprintf("%x.%x", s.Ino, s.Btime.Sec*1e9+int64(s.Btime.Nsec)), nil
	}
	host, err := os.Hostname() // an inode's number alone is too common
	return fmt.Sprintf("%x.%x", s.Ino, host), err
}
