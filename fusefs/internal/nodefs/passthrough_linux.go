package nodefs

import (
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
)

// The ioctls of linux/fuse.h.
const (
	backingOpen  = 0x4010e501
	backingClose = 0x4004e502
)

// passthrough is the part of a Server that knows which files the kernel reads and writes by itself. The Server's mu guards it.
type passthrough struct {
	// openings has one for each node that is open.
	openings map[uint64]*opening
	// isRefused is set once the kernel has refused it to this user.
	isRefused bool
	isFenced  bool
}

// opening is the time for which a file has handles. The kernel gives EIO unless
// all of them pass through to one backing file, or none does. So the first decides.
type opening struct {
	handles int
	backing int32 // 0 without passthrough
	// user is the one on whose account the kernel writes to the backing file.
	user uint32
}

// register answers the open of a file.
func (a *answerer) register(node Node, opened Opened, flags uint32, out *fuse.OpenOut) {
	h, user := &handle{Handle: opened.File, node: node.Number()}, a.call.Caller().Uid
	a.mu.Lock()
	if a.openings[h.node] == nil {
		a.openings[h.node] = &opening{backing: a.openBacking(opened), user: user}
	}
	h.opening = a.openings[h.node]
	h.opening.handles++
	isFenced := a.isFenced
	a.mu.Unlock()

	out.OpenFlags = opened.Flags
	if h.opening.backing != 0 {
		out.BackingID, out.OpenFlags = h.opening.backing, fuse.FOPEN_PASSTHROUGH|fuse.FOPEN_NOFLUSH
		// A write that passes through goes on working when the mount is dead, and its locks are lost.
		// One who updates what a file holds is likely to rely on a lock.
		updates := flags&(unix.O_ACCMODE|unix.O_TRUNC) == unix.O_RDWR
		switch {
		case flags&unix.O_ACCMODE == unix.O_RDONLY:
		case updates || isFenced || user != h.opening.user:
			out.OpenFlags |= fuse.FOPEN_DIRECT_IO // its reads and writes come here, and only mappings pass through
		default:
			h.writesAround = true
		}
	}
	out.Fh = a.add(h)
}

// openBacking needs s.mu. The kernel writes to a backing file with the rights of whoever has registered it.
func (s *Server) openBacking(opened Opened) (id int32) {
	if opened.Backing == nil || s.isRefused {
		return 0
	}
	open := func() error {
		backing := fuse.BackingMap{Fd: int32(opened.Backing.Fd())}
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.Fd()), backingOpen, uintptr(unsafe.Pointer(&backing)))
		if errno == 0 {
			id = int32(result)
		}
		s.isRefused = errno == unix.EPERM || errno == unix.ENOTTY || errno == unix.EOPNOTSUPP
		return nil
	}
	if opened.AsCaller == nil {
		_ = open()
	} else {
		_ = opened.AsCaller(open) // without passthrough the file is served here
	}
	if id != 0 {
		record := handover.Record{}.Uint(uint64(id))
		s.state.Write(
			handover.Change{Key: handover.Key{Kind: handover.Backing, ID: uint64(id)}, Record: record},
			handover.Change{Key: handover.Key{Kind: handover.LastBacking}, Record: record})
	}
	return id
}

func (s *Server) closeBacking(id int32) {
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(s.Fd()), backingClose, uintptr(unsafe.Pointer(&id))) // it may be closed already
	s.state.Delete(handover.Backing, uint64(id))
}

// leave needs s.mu.
func (s *Server) leave(h *handle) {
	if h.opening == nil {
		return
	}
	if h.opening.handles--; h.opening.handles > 0 {
		return
	}
	delete(s.openings, h.node)
	if h.opening.backing != 0 {
		s.closeBacking(h.opening.backing)
	}
}

// rejoin counts a handle that the last worker has left.
func (s *Server) rejoin(node uint64, backing int32, user uint32) *opening {
	if s.openings[node] == nil {
		s.openings[node] = &opening{backing: backing, user: user}
	}
	s.openings[node].handles++
	return s.openings[node]
}

// closeStrayBackings closes those that no handle has, as they would keep their files open for good.
func (s *Server) closeStrayBackings() {
	isUsed := map[uint64]bool{}
	for _, o := range s.openings {
		isUsed[uint64(o.backing)] = true
	}
	ids := s.state.RecordIDs(handover.Backing)
	// The kernel counts up. Each worker that has died since the last record may have had one more.
	const unrecorded = 16
	for i := range uint64(unrecorded) {
		ids = append(ids, s.state.Record(handover.LastBacking, 0).Fields().Uint()+1+i)
	}
	for _, id := range ids {
		if !isUsed[id] {
			s.closeBacking(int32(id))
		}
	}
}

const fencePrefix = ".tensorfs-fence-"

// Fence prepares for the mount's death, after which no open file is to take writes. It returns
// names in the top directory. Looking them up has the kernel fail the files that it would go on writing to.
func (s *Server) Fence() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isFenced = true
	for _, h := range s.handles {
		if h.writesAround {
			names = append(names, fencePrefix+strconv.FormatUint(h.node, 10))
		}
	}
	return names
}

// fence answers for one of those names with another generation of its node, on which the kernel marks the old one as bad.
func (s *Server) fence(name string, out *fuse.EntryOut) (isFence bool) {
	digits, found := strings.CutPrefix(name, fencePrefix)
	if !found {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	node, _ := strconv.ParseUint(digits, 10, 64)
	if !s.isFenced || s.openings[node] == nil {
		return false
	}
	out.NodeId, out.Generation, out.Mode, out.Nlink = node, 1, syscall.S_IFREG, 1
	return true
}
