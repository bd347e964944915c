package nodefs

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/device"
	"tensorfs/store/handover"
)

// Server answers the requests of one mount.
type Server struct {
	*device.Device
	tree    Tree
	options fuse.MountOptions
	state   *handover.State
	log     *slog.Logger
	// calls has one for each slot that has been used.
	calls [device.MaxSlots]*answerer

	// init is the kernel's first request. ready is closed once it has been answered.
	init  atomic.Pointer[[]byte]
	ready chan struct{}

	// counting is held until the log has what lookups says.
	counting sync.Mutex
	lookups  map[uint64]uint64

	mu         sync.Mutex
	handles    map[uint64]*handle
	lastHandle uint64
	passthrough
}

// Serve answers for tree on the descriptor of a mount, which it takes over. If state is inherited, it goes on from there.
func Serve(fd int, tree Tree, options fuse.MountOptions, state *handover.State, log *slog.Logger) (*Server, error) {
	d, err := device.New(fd, state, log)
	if err != nil {
		_ = syscall.Close(fd)
		return nil, err
	}
	// go-fuse would answer EIO and go on, and every later request would wait for the locks that the handler held.
	options.PanicHandler = func(cause any) fuse.Status { panic(cause) }
	options.MaxWrite, options.Logger = device.MaxTransfer, slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	s := &Server{
		Device: d, tree: tree, options: options, state: state, log: log, ready: make(chan struct{}),
		lookups: map[uint64]uint64{}, handles: map[uint64]*handle{}, passthrough: passthrough{openings: map[uint64]*opening{}},
	}
	if init := state.Record(handover.Init, 0); init != nil {
		s.init.Store(new([]byte(init.Fields().Text())))
		s.resume()
		close(s.ready)
	}
	d.Serve(s.answer)
	select {
	case <-s.ready:
	case <-d.Ended():
	}
	return s, nil
}

func (s *Server) resume() {
	for _, number := range s.state.RecordIDs(handover.Lookups) {
		s.lookups[number] = s.state.Record(handover.Lookups, number).Fields().Uint()
		s.tree.Recount(number, s.lookups[number])
	}
	s.reopenHandles()
	s.closeStrayBackings()
	s.tree.Resumed()
}

// Wait returns once the mount has ended, and closes the files that were open in it.
func (s *Server) Wait() {
	<-s.Ended()
	s.mu.Lock()
	defer s.mu.Unlock()
	for number, h := range s.handles {
		h.Close()
		delete(s.handles, number)
	}
}

// Call is the request that is being answered. It is not to be used after that.
type Call struct {
	*device.Request
	server *Server
}

// Caller returns who has made the request.
func (c *Call) Caller() fuse.Caller { return c.Header().Caller }

// KernelCan reports whether the kernel has offered a capability.
func (c *Call) KernelCan(capability uint64) bool {
	var offer fuse.InitIn // an old kernel's is shorter
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&offer)), unsafe.Sizeof(offer)), *c.server.init.Load())
	return offer.Flags64()&capability != 0
}

// answerer is the fuse.RawFileSystem of one slot. Its methods only note what a request
// changes of the counts and handles. commit then makes that count, together with the reply.
type answerer struct {
	fuse.RawFileSystem
	*Server
	call     *Call
	protocol *fuse.ProtocolServer

	entered   []uint64
	forgotten []forgetting
	changes   []handover.Change
	released  *handle
}

type forgetting struct{ number, times uint64 }

func (s *Server) answer(r *device.Request) {
	a := s.calls[r.Slot]
	if a == nil {
		a = s.newAnswerer(r)
		s.calls[r.Slot] = a
	}
	switch r.Header().Opcode {
	case device.OpRead:
		a.read() // go-fuse would copy the reply
		return
	case device.OpInit:
		s.init.Store(new([]byte(string(r.In()))))
		s.state.Put(handover.Init, 0, handover.Record{}.Text(string(r.In())))
		defer close(s.ready)
	}
	size, status := a.protocol.HandleRequest([][]byte{r.In()}, [][]byte{r.Out()})
	if !status.Ok() {
		r.ReplyWith(syscall.Errno(status))
		return
	}
	a.commit(size)
	r.Reply()
}

func (s *Server) newAnswerer(r *device.Request) *answerer {
	a := &answerer{RawFileSystem: fuse.NewDefaultRawFileSystem(), Server: s, call: &Call{r, s}}
	options := s.options
	a.protocol = fuse.NewProtocolServer(a, &options)
	// go-fuse reads requests by what was agreed in the first, which the kernel sends only once.
	if init := s.init.Load(); init != nil {
		_, _ = a.protocol.HandleRequest([][]byte{*init}, [][]byte{make([]byte, 256)})
	}
	return a
}

func (a *answerer) commit(replySize int) {
	if len(a.entered)+len(a.forgotten) == 0 {
		a.call.Finish(replySize, a.changes)
	} else {
		a.counting.Lock()
		for _, number := range a.entered {
			a.setLookups(number, a.lookups[number]+1)
		}
		for _, f := range a.forgotten {
			a.setLookups(f.number, a.lookups[f.number]-min(f.times, a.lookups[f.number]))
		}
		a.call.Finish(replySize, a.changes)
		a.counting.Unlock()
	}
	// Only now can no later worker look for these.
	for _, f := range a.forgotten {
		if node := a.tree.Node(f.number); node != nil {
			node.Forget(f.times)
		}
	}
	if a.released != nil {
		a.close(a.released)
	}
	a.entered, a.forgotten, a.changes, a.released = a.entered[:0], a.forgotten[:0], a.changes[:0], nil
}

// setLookups needs a.counting.
func (a *answerer) setLookups(number, lookups uint64) {
	if lookups == 0 {
		delete(a.lookups, number)
		a.change(handover.Lookups, number, nil)
		return
	}
	a.lookups[number] = lookups
	a.change(handover.Lookups, number, handover.Record{}.Uint(lookups))
}

func (a *answerer) change(kind handover.Kind, id uint64, record handover.Record) {
	a.changes = append(a.changes, handover.Change{Key: handover.Key{Kind: kind, ID: id}, Record: record})
}

func (s *Server) status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fuse.Status(errno)
	}
	s.log.Error("a request failed", "error", err)
	return fuse.EIO
}
