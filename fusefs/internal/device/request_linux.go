package device

import (
	"encoding/binary"
	"errors"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
)

// The opcodes that are treated apart. go-fuse does not export them.
const (
	OpInit = 26
	OpRead = 15

	opForget      = 2
	opWrite       = 16
	opInterrupt   = 36
	opBatchForget = 42
)

// MaxTransfer is the most that one request reads or writes.
const MaxTransfer = 1 << 20

// progress says how far the request in a slot has come. It lies in the shared memory.
type progress struct {
	// isTaken is set while the slot has a reader.
	isTaken atomic.Bool
	// isStarted is set once some worker has begun, and deaths counts those that have not finished.
	isStarted atomic.Bool
	deaths    atomic.Uint32
	// replySize counts once isFinished is set, or the log says so.
	replySize     atomic.Uint32
	isFinished    atomic.Bool
	isInterrupted atomic.Bool
	hasNote       atomic.Bool
	note          atomic.Uint64
}

// Request is a slot with the request that it has now.
type Request struct {
	// Slot is below MaxSlots. One goroutine at a time has it.
	Slot int

	device   *Device
	progress *progress
	// memory has the request, and then its reply.
	memory      []byte
	isRetry     bool
	interrupted chan struct{}

	// The device's lock guards the rest. running is the request's unique number while it is handled, and else 0.
	running uint64
	// age counts the seconds for which it has been handled, or for which the slot has been free.
	age     int
	mayWait bool
	// isResident is set while the slot has its pages.
	isResident bool
}

// Header starts every request.
func (r *Request) Header() *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&r.memory[0])) }

// In returns the request, with its header.
func (r *Request) In() []byte { return r.memory[:r.Header().Length] }

// Out returns the room for the reply, with its header.
func (r *Request) Out() []byte { return r.memory[(r.Header().Length+63)&^63:] }

// IsRetry reports whether an earlier worker has begun with the request, and may have done some or all of it.
func (r *Request) IsRetry() bool { return r.isRetry }

// Note remembers a number from which a retry can tell what has been done.
func (r *Request) Note(n uint64) {
	r.progress.note.Store(n)
	r.progress.hasNote.Store(true)
}

// Noted returns the last Note of any worker on this request.
func (r *Request) Noted() (n uint64, found bool) {
	return r.progress.note.Load(), r.progress.hasNote.Load()
}

// Interrupted is closed once the caller has had a signal, or the mount has ended.
func (r *Request) Interrupted() <-chan struct{} { return r.interrupted }

// MayWait keeps the request from ever counting as hung.
func (r *Request) MayWait() {
	r.device.mu.Lock()
	defer r.device.mu.Unlock()
	r.mayWait = true
}

// Finish settles that the first size bytes of Out are the reply. The changes
// reach the log in the same step, and no worker handles the request again.
func (r *Request) Finish(size int, changes []handover.Change) {
	r.progress.replySize.Store(uint32(size))
	if len(changes) > 0 && r.device.state != nil {
		answered := handover.Key{Kind: handover.Answered, ID: uint64(r.Slot)}
		r.device.state.Write(append(changes, handover.Change{Key: answered, Record: handover.Record{}.Uint(r.Header().Unique)})...)
	}
	r.progress.isFinished.Store(true)
}

// Reply sends what Finish has settled.
func (r *Request) Reply() {
	if size := r.progress.replySize.Load(); size > 0 {
		r.device.reply(r.Header(), r.Out()[:size])
	}
}

// ReplyWith takes the place of Finish and Reply for a request that changes nothing. It copies no part.
func (r *Request) ReplyWith(errno syscall.Errno, parts ...[]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	r.device.reply(r.Header(), append([][]byte{replyHeader(r.Header().Unique, errno, size)}, parts...)...)
}

func replyHeader(unique uint64, errno syscall.Errno, size int) []byte {
	const headerSize = 16
	header := binary.NativeEndian.AppendUint32(make([]byte, 0, headerSize), uint32(headerSize+size))
	header = binary.NativeEndian.AppendUint32(header, uint32(-int32(errno)))
	return binary.NativeEndian.AppendUint64(header, unique)
}

// clear empties the slot. Its length goes first, as that says whether it has a request.
func (r *Request) clear() {
	atomic.StoreUint32(&r.Header().Length, 0)
	p := r.progress
	p.isStarted.Store(false)
	p.deaths.Store(0)
	p.isFinished.Store(false)
	p.isInterrupted.Store(false)
	p.hasNote.Store(false)
}

func (r *Request) needsReply() bool {
	opcode := r.Header().Opcode
	return opcode != opForget && opcode != opBatchForget && opcode != opInterrupt
}

// isAwaited is false once the kernel has its answer, or has failed the request as it could not be read whole.
// It answers an interrupt that was never sent, which does nothing but look the request up.
func (r *Request) isAwaited() bool {
	const interruptBit = 1
	_, err := unix.Write(r.device.fd, replyHeader(r.Header().Unique|interruptBit, 0, 0))
	return !errors.Is(err, unix.ENOENT)
}
