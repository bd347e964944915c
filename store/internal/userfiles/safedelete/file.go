package safedelete

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/walk"
)

// Each lease that is held takes a descriptor, so a process holds only so many.
var (
	maxLeases  int64 = 512
	heldLeases atomic.Int64
)

var errChanged = errors.New("changed")

// file is a regular file under watch.
type file struct {
	path  string
	stamp walk.Stamp
	// lease is nil if none was to be had, or none could be spared.
	lease *inuse.Lease
	// written and unknown say why none was to be had.
	written bool
	unknown inuse.WritersUnknown
	// id is zero until the file has been read.
	id object.ID
}

func watchFile(path string, stamp walk.Stamp) (*file, error) {
	f := &file{path: path, stamp: stamp}
	lease, err := inuse.TakeLease(path)
	if f.written = errors.Is(err, inuse.ErrWriter); f.written || errors.As(err, &f.unknown) {
		return f, nil
	} else if err != nil {
		return nil, err
	}
	if !isSame(lease.File, stamp) {
		lease.Close()
		return nil, walk.Changed(path)
	}
	if f.lease = lease; heldLeases.Add(1) > maxLeases {
		f.close()
	}
	return f, nil
}

func (f *file) close() {
	if f.lease != nil {
		f.lease.Close()
		f.lease = nil
		heldLeases.Add(-1)
	}
}

// isSame reports whether an open file is still the one of stamp.
func isSame(file *os.File, stamp walk.Stamp) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(file.Fd()), &stat) == nil && alike(walk.StampOf(&stat), stamp)
}

// alike disregards the ctime, which our own rename changes.
func alike(a, b walk.Stamp) bool {
	a.Ctime = b.Ctime
	return a == b
}

func (f *file) hash(ctx context.Context) (object.ID, error) {
	if !f.id.IsZero() {
		return f.id, nil
	}
	opened, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return object.ID{}, err
	}
	defer opened.Close()
	if !isSame(opened, f.stamp) {
		return object.ID{}, errChanged
	}
	f.id, err = hashOnDevice(ctx, opened, f.stamp.Size)
	return f.id, err
}

// HashLeased reads a file from its device, and returns its ID. It fails if the
// file has changed meanwhile, or has been opened for writing since it was leased.
func HashLeased(ctx context.Context, lease *inuse.Lease) (object.ID, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(lease.File.Fd()), &stat); err != nil {
		return object.ID{}, err
	}
	id, err := hashOnDevice(ctx, lease.File, stat.Size)
	switch {
	case !lease.Intact():
		return object.ID{}, OpenedForWriting(lease.File.Name())
	case errors.Is(err, errChanged) || !isSame(lease.File, walk.StampOf(&stat)):
		return object.ID{}, walk.Changed(lease.File.Name())
	}
	return id, err
}

// hashOnDevice returns the ID of a synced file as its device has it. Otherwise a page
// that went bad in memory, and was stored so, would be its own proof.
func hashOnDevice(ctx context.Context, file *os.File, size int64) (object.ID, error) {
	disk.Uncache(file)
	return hashOf(ctx, file, size)
}

// hashOf fails with errChanged if r ends before size.
func hashOf(ctx context.Context, r io.ReaderAt, size int64) (object.ID, error) {
	hash, buffer := blake3.New(), make([]byte, min(size, object.ChunkSize))
	for offset := int64(0); offset < size; offset += object.ChunkSize {
		if err := ctx.Err(); err != nil {
			return object.ID{}, err
		}
		part := buffer[:min(size-offset, object.ChunkSize)]
		if n, err := r.ReadAt(part, offset); n < len(part) && errors.Is(err, io.EOF) {
			return object.ID{}, errChanged
		} else if n < len(part) {
			return object.ID{}, err
		}
		hash.Write(part)
	}
	return object.ID(hash.Sum(nil)), nil
}

func (f *file) hasNewWriter() bool {
	if f.lease != nil {
		return !f.lease.Intact()
	}
	return !f.written && inuse.HasWriter(f.path)
}
