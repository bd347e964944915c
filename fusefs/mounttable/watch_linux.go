package mounttable

import (
	"os"

	"golang.org/x/sys/unix"
)

// Watch calls changed after any file system has been mounted or unmounted, for as long as this process lives.
func Watch(changed func()) error {
	table, err := unix.Open("/proc/self/mountinfo", unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("opening the table of mounts", err)
	}
	go func() {
		for {
			if count, _ := unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, -1); count > 0 {
				changed()
			}
		}
	}()
	return nil
}
