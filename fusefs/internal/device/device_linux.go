package device

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
)

const (
	// MaxSlots is how many requests are handled at once.
	MaxSlots = 256
	// The shared memory has the progress of all slots in its first part, and then the slots.
	partSize = 64 << 10
	slotSize = MaxTransfer + partSize
	// spareReaders may wait for requests at once. With fewer, goroutines would come and go all the time.
	spareReaders = 4
)

// Device is a mount's /dev/fuse.
type Device struct {
	fd     int
	state  *handover.State
	log    *slog.Logger
	memory []byte
	slots  []*Request
	handle func(*Request)

	readers  sync.WaitGroup
	lingerer lingerer
	ended    chan struct{}

	mu sync.Mutex
	// free has the slots without a reader, the one to use next at its end.
	free []*Request
	// waiting counts the readers that have no request.
	waiting  int
	isPaused bool
}

// New takes fd over, and the slots that state has inherited, if any.
func New(fd int, state *handover.State, log *slog.Logger) (*Device, error) {
	const size = partSize + MaxSlots*slotSize
	file, err := state.TakeFile(handover.Slots, 0, "slots"), error(nil)
	if file == nil {
		file, err = handover.NewMemory("slots")
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const noRoom = "cannot reserve %d MiB of address space for requests (%w): raise `ulimit -v` and `ulimit -f`"
	if err := file.Truncate(size); err != nil {
		return nil, fmt.Errorf(noRoom, size>>20, err)
	}
	d := &Device{fd: fd, state: state, log: log, ended: make(chan struct{})}
	if d.memory, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return nil, fmt.Errorf(noRoom, size>>20, err)
	}
	state.Keep(handover.Slots, 0, int(file.Fd()))
	state.Keep(handover.Device, 0, fd)
	for i := range MaxSlots {
		d.slots = append(d.slots, &Request{
			Slot: i, device: d, memory: d.memory[partSize+i*slotSize:][:slotSize],
			progress: (*progress)(unsafe.Pointer(&d.memory[i*partSize/MaxSlots])),
		})
	}
	return d, nil
}

// Fd is for ioctls, until the mount has ended.
func (d *Device) Fd() int { return d.fd }

// Serve has handle answer each request, on many goroutines, beginning with those that the last worker has left.
func (d *Device) Serve(handle func(*Request)) {
	d.handle = handle
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range slices.Backward(d.slots) {
		if r.progress.isTaken.Load() && r.Header().Length > 0 {
			d.resume(r)
			continue
		}
		r.progress.isTaken.Store(false)
		r.dropPages()
		d.free = append(d.free, r)
	}
	d.addReader()
	go d.tend()
}

// addReader needs d.mu.
func (d *Device) addReader() {
	if len(d.free) == 0 {
		return
	}
	r := d.free[len(d.free)-1]
	d.free = d.free[:len(d.free)-1]
	d.waiting++
	d.readers.Go(func() { d.read(r) })
}

// read handles requests in one slot, until enough others wait for them. Its reader has been counted as waiting.
func (d *Device) read(r *Request) {
	if !r.isResident {
		// A worker that is killed while the kernel faults a page in would fail the request. Before Linux 5.14 that can happen.
		_ = unix.Madvise(r.memory, unix.MADV_POPULATE_WRITE)
		r.isResident = true
	}
	r.clear()
	r.progress.isTaken.Store(true)
	for {
		_, err := unix.Read(d.fd, r.memory)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) { // the second means that its caller has gone
			r.clear()
			continue
		} else if err != nil {
			d.end(err)
			return
		}
		isSmallWrite := r.Header().Opcode == opWrite && r.Header().Length <= smallWrite
		d.run(r, true)
		if !d.goOn(r) {
			return
		}
		if isSmallWrite {
			d.lingerer.linger(time.Now, d.hasRequest)
		}
	}
}

func (d *Device) run(r *Request, wasWaiting bool) {
	d.mu.Lock()
	if wasWaiting {
		// Requests without a reply come in floods, which must not start ever more readers.
		if d.waiting--; d.waiting == 0 && r.needsReply() {
			d.addReader()
		}
	}
	if d.isPaused {
		d.mu.Unlock()
		select {} // the next worker finds it in its slot
	}
	r.running, r.age, r.mayWait, r.interrupted = r.Header().Unique, 0, false, make(chan struct{})
	if r.progress.isInterrupted.Load() {
		close(r.interrupted)
	}
	r.isRetry = r.progress.isStarted.Swap(true)
	r.progress.deaths.Add(1) // it stays only if this worker dies
	d.mu.Unlock()
	if r.Header().Opcode == opInterrupt {
		d.interrupt(r)
	} else {
		d.handle(r)
	}
}

// goOn empties a slot, and reports whether its reader is still needed.
func (d *Device) goOn(r *Request) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	r.running, r.age = 0, 0
	r.clear()
	if d.waiting < spareReaders {
		d.waiting++
		return true
	}
	r.progress.isTaken.Store(false)
	d.free = append(d.free, r)
	return false
}

func (d *Device) interrupt(message *Request) {
	target := binary.NativeEndian.Uint64(message.In()[unsafe.Sizeof(fuse.InHeader{}):])
	d.mu.Lock()
	at := slices.IndexFunc(d.slots, func(r *Request) bool { return r.running == target })
	if at >= 0 {
		d.slots[at].signal()
	}
	d.mu.Unlock()
	if at < 0 { // it is about to begin, and the kernel will tell again; or it is over
		time.Sleep(time.Millisecond)
		message.ReplyWith(unix.EAGAIN)
	}
}

// signal needs the device's lock.
func (r *Request) signal() {
	if !r.progress.isInterrupted.Swap(true) {
		close(r.interrupted)
	}
}

func (d *Device) reply(to *fuse.InHeader, parts ...[]byte) {
	_, err := unix.Writev(d.fd, parts)
	// Nobody waits for it after an unmount, or if an earlier worker has sent it.
	if err != nil && !errors.Is(err, unix.ENOENT) && !isEnd(err) {
		d.log.Error("the kernel has refused a reply", "opcode", to.Opcode, "error", err)
	}
}

func isEnd(err error) bool { return errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ECONNABORTED) }

// end is for a reader that has been told that the mount is over.
func (d *Device) end(cause error) {
	if !isEnd(cause) {
		d.log.Error("cannot read a request", "error", cause)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting--
	for _, r := range d.slots {
		if r.running != 0 {
			r.signal()
		}
	}
}

// tend counts seconds, and gives back the pages of slots that a burst has left.
// Unlike a clock, it stands still while the machine sleeps.
func (d *Device) tend() {
	done := make(chan struct{})
	go func() {
		d.readers.Wait()
		close(done)
	}()
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-done:
			d.close()
			return
		case <-ticks:
		}
		d.mu.Lock()
		for _, r := range d.slots {
			r.age++
		}
		for _, r := range d.free {
			if r.isResident && r.age > 1 {
				r.dropPages()
			}
		}
		d.mu.Unlock()
	}
}

func (r *Request) dropPages() {
	_ = unix.Madvise(r.memory, unix.MADV_REMOVE) // or they stay
	r.isResident = false
}

func (d *Device) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.slots, d.free = nil, nil
	_, _ = unix.Munmap(d.memory), unix.Close(d.fd)
	close(d.ended)
}

// Ended is closed once the mount is over, and no request is being handled.
func (d *Device) Ended() <-chan struct{} { return d.ended }
