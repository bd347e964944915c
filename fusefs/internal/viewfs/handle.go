//go:build linux

package viewfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store"
	"tensorfs/store/handover"
	"tensorfs/store/view"
)

// handle is an open fileNode.
type handle struct {
	node *fileNode
	// opened says which version it keeps from gc. The node may go on to another.
	opened *view.Node

	mu sync.Mutex
	// file is nil until an inherited handle is used.
	file     view.File
	isClosed bool
}

func (h *handle) Describe() (handover.Record, int) { return h.opened.Describe(), handover.NoFile }
func (h *handle) Sync(bool) error                  { return nil }

// content opens an inherited file from the packs, since a warm copy would have to be checked first.
func (h *handle) content() (_ view.File, err error) {
	h.mu.Lock()
	file, isClosed := h.file, h.isClosed
	h.mu.Unlock()
	if isClosed {
		return nil, fs.ErrClosed
	} else if file != nil {
		return file, nil
	}
	// Close must not wait for a remote.
	if file, err = h.opened.Open(); err != nil {
		return nil, err
	}
	h.mu.Lock()
	if h.file == nil && !h.isClosed {
		h.file = file
	} else {
		_ = file.Close()
	}
	h.mu.Unlock()
	return h.content()
}

func (h *handle) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isClosed = true; h.file != nil {
		_ = h.file.Close() // it was only read
	}
}

// lent is a reply that may lie in the store's buffers, until done.
type lent struct {
	parts [][]byte
	done  func()
}

func (h *handle) Read(c *nodefs.Call, dest []byte, offset int64) ([][]byte, func(), error) {
	dest = dest[:max(0, min(int64(len(dest)), h.opened.Size()-offset))]
	reply, err := h.read(c, dest, offset)
	if errors.Is(err, nodefs.ErrInterrupted) {
		return nil, nil, nodefs.ErrInterrupted
	} else if err != nil {
		h.node.tree.failures.Store(h.opened.Fingerprint(), extent{offset, int64(len(dest))})
		h.node.tree.Log.Error("read failed", "path", h.node.path, "offset", offset, "error", err)
		return nil, nil, syscall.EIO
	}
	return reply.parts, reply.done, nil
}

func (h *handle) read(c *nodefs.Call, dest []byte, offset int64) (lent, error) {
	if !h.node.tree.ShortReadahead {
		return h.readAll(dest, offset)
	}
	c.MayWait()
	// A read that is left behind must not write to dest, which the next request gets.
	own := make([]byte, len(dest))
	read := func() (lent, error) { return h.readAll(own, offset) }
	// A program that outlived the signal would get SIGBUS in a mapped file.
	return nodefs.UntilSignal(c, nodefs.Fatal, read, func(reply lent) { reply.done() })
}

// readAll never gives less than dest, because the kernel would take that for
// the end of the file, and fill in zeros.
func (h *handle) readAll(dest []byte, offset int64) (lent, error) {
	file, err := h.content()
	if err != nil {
		return lent{}, err
	}
	if file, stored := file.(*store.File); stored {
		parts, done, err := file.LendAt(dest, offset)
		return lent{parts, done}, err
	}
	if n, err := file.ReadAt(dest, offset); n < len(dest) {
		return lent{}, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return lent{[][]byte{dest}, func() {}}, nil
}
