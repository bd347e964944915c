package inuse

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
)

// ErrWriter occurs when a file is open or mapped for writing.
var ErrWriter = errors.New("is open for writing")

// WritersUnknown is the error for a file whose writers cannot be ruled out. Its text says why.
type WritersUnknown string

func (u WritersUnknown) Error() string { return string(u) }

// patience is how long a writer may wait in open(2) for a lease to be given up.
// While the process is stopped, the kernel's limit applies instead.
const patience = 100 * time.Millisecond

// Lease is a file that had no writer when it was taken.
type Lease struct {
	// File is open for reading until Close.
	File *os.File

	mu    sync.Mutex
	ended bool
	// alone is set once the lease excludes readers too.
	alone bool
	timer *time.Timer
}

// TakeLease leases the file at path. It fails with ErrWriter or WritersUnknown.
func TakeLease(path string) (*Lease, error) {
	// O_NONBLOCK keeps a FIFO that has taken the file's place from hanging us.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return LeaseOn(file)
}

// LeaseOn is TakeLease for a file that is open for reading only. It takes the file over,
// and closes it if it fails.
func LeaseOn(file *os.File) (*Lease, error) {
	if err := acquire(file); err != nil {
		giveUp(file)
		_ = file.Close()
		return nil, err
	}
	l := &Lease{File: file}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(patience, func() {
		if l.Intact() {
			l.timer.Reset(patience)
		}
	})
	return l, nil
}

// Intact reports whether nobody has tried to write since it was taken. If someone has, it lets them in.
func (l *Lease) Intact() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ended && !isHeld(l.File, l.alone) {
		giveUp(l.File)
		l.ended = true
	}
	return !l.ended
}

// Exclude makes an intact lease a write lease, which a reader breaks too. It
// reports false if anyone else has the file open or mapped, in any way.
func (l *Lease) Exclude() bool {
	if !l.Intact() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.alone = !l.ended && exclude(l.File)
	return l.alone
}

// End lets a writer in at once, and leaves File open.
func (l *Lease) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	giveUp(l.File)
	l.ended = true
}

// Close gives the lease up.
func (l *Lease) Close() {
	l.End() // a child between fork and exec shares the file, so closing is not enough
	l.timer.Stop()
	_ = l.File.Close()
}

// Leave is Close for a file that another process has sent, which keeps the lease.
func (l *Lease) Leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	l.timer.Stop()
	_ = l.File.Close()
}

// HasWriter reports whether the file at path is known to have a writer.
func HasWriter(path string) bool {
	lease, err := TakeLease(path)
	if err == nil {
		lease.Close()
	}
	return errors.Is(err, ErrWriter)
}
