package volume

import (
	"fmt"
	"os"
	"syscall"
)

// Identity tells a directory from its copies, and outlasts a rename and a reboot.
func Identity(dir string) (string, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return "", err
	}
	s := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x.%x", s.Ino, s.Birthtimespec.Nano()), nil
}
