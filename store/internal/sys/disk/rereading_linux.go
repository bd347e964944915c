package disk

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// CopyFromDevice writes to w what the device holds of an open file, which nobody else may be using.
// The file keeps its flags and, if this user owns it, its access time.
func CopyFromDevice(ctx context.Context, w io.Writer, file *os.File) error {
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	if err != nil {
		return err
	}
	// Opening it anew would break a lease on it, and its mode may forbid that.
	bypassCache(file)
	if now, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0); err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, now|unix.O_NOATIME)
	}
	_, err = DeviceFile{&File{disk: &Disk{}, file: file}}.WriteTo(untilDone{ctx, w})
	_, restoreErr := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
	return errors.Join(err, restoreErr)
}

// untilDone is a writer that fails once its context has ended.
type untilDone struct {
	ctx context.Context
	to  io.Writer
}

func (w untilDone) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(data)
}
