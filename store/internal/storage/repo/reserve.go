package repo

import (
	"crypto/rand"

	"tensorfs/store/internal/sys/disk"
)

// The reserve is the space that rm and gc need on a full disk. It is spent a
// step at a time, or the index would take what the next rm needs.
const (
	reserveSteps = 8
	blockSize    = 4 << 10
)

// keepReserve fills the reserve if it can. The caller holds the commit lock.
func (r *Repo) keepReserve() {
	reserveSize := reserveSteps * reserveStep(r.Dir())
	if size, err := r.Disk.SizeOf(reserveFile); err != nil || size >= reserveSize {
		return
	}
	noise := make([]byte, reserveSize) // a file system that compresses gives zeros no room
	_, _ = rand.Read(noise)            // it cannot fail
	_ = r.writeFile(reserveFile, noise)
}

// withReserve runs write again with more room for as long as the disk is full.
func (r *Repo) withReserve(write func() error) error {
	for {
		err := write()
		if !disk.IsFull(err) {
			return err
		}
		size, _ := r.Disk.SizeOf(reserveFile)
		if size == 0 || r.Disk.Shrink(reserveFile, max(0, size-reserveStep(r.Dir()))) != nil {
			return err
		}
	}
}

// UseFreedRoom refills the reserve, and returns to disk an index that had to stay in memory.
func (r *Repo) UseFreedRoom() error {
	return r.exclusively(func() error {
		r.keepReserve()
		return r.catchUp(true)
	})
}
