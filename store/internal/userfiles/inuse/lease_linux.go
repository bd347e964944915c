package inuse

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/userfiles/volume"
)

func acquire(file *os.File) error {
	kind := volume.KindOf(file)
	if kind == volume.Foreign {
		// NFS and SMB also refuse a lease where nobody writes.
		return WritersUnknown("other machines may write to its file system")
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return ErrWriter
	case errors.Is(err, unix.EACCES):
		return WritersUnknown("it belongs to another user")
	case err != nil:
		return WritersUnknown("the kernel gives no lease on it (" + err.Error() + ")")
	case kind == volume.Stacked:
		return WritersUnknown("it lies on FUSE or overlayfs, which do not show every writer")
	}
	// The lease is polled, so the program need not get a SIGIO that it does not expect.
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETOWN, 0)
	return nil
}

func exclude(file *os.File) bool {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETOWN, 0)
	return true
}

// isHeld is false from the moment that a writer starts to wait.
func isHeld(file *os.File, alone bool) bool {
	state, err := unix.FcntlInt(file.Fd(), unix.F_GETLEASE, 0)
	if alone {
		return err == nil && state == unix.F_WRLCK
	}
	return err == nil && state == unix.F_RDLCK
}

func giveUp(file *os.File) {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // it fails if there is none
}
