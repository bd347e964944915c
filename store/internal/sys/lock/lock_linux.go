package lock

import "golang.org/x/sys/unix"

const (
	get        = unix.F_OFD_GETLK
	set        = unix.F_OFD_SETLK
	setAndWait = unix.F_OFD_SETLKW
)
