//go:build linux

package adopt

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
)

// Handle is an open file or directory. While a file has one it is not absorbed.
type Handle struct {
	Node *Node
	// file is nil if the node was absorbed when it was opened.
	file *os.File
	// stub is set in its place.
	stub   backing.Ref
	writes bool
}

// Open takes the access mode of open(2), O_TRUNC and O_NOATIME. An absorbed file that is
// opened only for writing stays absorbed until the first write, since `touch`
// opens files so. With O_RDWR it comes back now: a mapping cannot be told ENOSPC.
func (n *Node) Open(flags int) (*Handle, error) {
	unnoticed := flags&unix.O_NOATIME != 0
	flags &= unix.O_ACCMODE | unix.O_TRUNC
	h := &Handle{Node: n, writes: flags != os.O_RDONLY}
	var was *absorbed
	var inode backing.Ref
	err := n.with(func(ref backing.Ref, _ backing.Info, a *absorbed) (err error) {
		if inode, err = ref.Again(); err != nil {
			return err
		}
		if was, err = a, n.countOpen(ref); err != nil {
			inode.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if h.writes {
		n.f.stopForWriter(n)
	}
	switch {
	case was == nil && unnoticed:
		h.file, err = inode.OpenWithoutAtime(flags)
	case was == nil:
		h.file, err = inode.Open(flags) // not under the lock, as it may wait for someone's lease
	case flags&unix.O_TRUNC != 0:
		err = h.Truncate(0)
	case flags == os.O_RDWR:
		err = n.bringBack(nil, Whole)
	case flags == os.O_RDONLY:
		if err = n.openContent(); err == nil && !unnoticed {
			n.noteAccess()
		}
	}
	if err != nil || was == nil {
		inode.Close()
	} else {
		h.stub = inode
	}
	if err != nil {
		n.countClose()
		return nil, err
	}
	if h.writes {
		n.countWriter()
	}
	return h, nil
}

// countWriter is all that is heard of a writer until it closes, if the kernel passes its writes through.
func (n *Node) countWriter() {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	n.writers++
	n.note(capture.Changed)
}

// countOpen needs f.names.
func (n *Node) countOpen(ref backing.Ref) (err error) {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	if n.held == backing.None {
		if n.held, err = ref.Again(); err != nil {
			return err
		}
	}
	n.opens++
	return nil
}

func (n *Node) countClose() {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	if n.opens--; n.opens == 0 {
		n.rest()
	}
}

// rest is for a node that is not open. It needs f.mu.
func (n *Node) rest() {
	n.closeContent()
	if len(n.places) > 0 {
		n.held.Close()
		n.held = backing.None
	}
	n.endIfUnused()
}

func (n *Node) openContent() error {
	f := n.f
	f.mu.Lock()
	a, isOpen := n.absorbed, n.content != nil
	if a == nil || isOpen {
		f.mu.Unlock()
		return nil
	}
	f.reading[a.link]++ // keeps the content, should the file be brought back just now
	f.mu.Unlock()
	tree, err := f.reader.Tree(a.stub.Layout)
	if err != nil {
		return f.failToRead(a, err, true)
	}
	content, err := tree.Open(stub.Content)
	if err != nil {
		return f.failToRead(a, err, true)
	}
	if err := content.Reach(); err != nil {
		return f.failToRead(a, errors.Join(err, content.Close()), true)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.content != nil {
		f.stopReading(a.link)
		return content.Close()
	}
	n.content, n.contentOf = content, a.link
	return nil
}

// stopReading needs f.mu.
func (f *Folder) stopReading(link backing.ID) {
	if f.reading[link]--; f.reading[link] == 0 {
		delete(f.reading, link)
	}
}

func (f *Folder) failToRead(a *absorbed, err error, opening bool) error {
	f.mu.Lock()
	if !errors.Is(err, chunks.ErrUnreachable) {
		f.unreadable[a.key()] = err.Error()
	}
	if opening {
		f.stopReading(a.link)
	}
	f.mu.Unlock()
	return f.fail("reading "+a.FullPath(), err)
}

// closeContent needs f.mu.
func (n *Node) closeContent() {
	if n.content != nil {
		_ = n.content.Close() // it cannot fail
		n.f.stopReading(n.contentOf)
	}
	if n.restored != nil {
		_ = n.restored.Close() // it has been synced, and later errors go to fsync
		n.f.state.Drop(handover.BroughtBack, n.Number)
		signal(n.f.removed)
	}
	n.content, n.restored = nil, nil
}

// Close ends the handle. Nothing else may be using it.
func (h *Handle) Close() {
	if h.file != nil {
		_ = h.file.Close()
	} else {
		h.stub.Close()
	}
	if n := h.Node; h.writes {
		n.f.mu.Lock()
		n.writers--
		n.note(capture.Written)
		n.f.mu.Unlock()
	}
	h.Node.countClose()
}

// File returns the plain file, which is not to be closed, or nil while that is absorbed.
func (h *Handle) File() *os.File {
	if h.file != nil {
		return h.file
	}
	h.Node.f.mu.Lock()
	defer h.Node.f.mu.Unlock()
	return h.Node.restored
}

// FileToWrite is File, but first brings an absorbed file back.
func (h *Handle) FileToWrite() (*os.File, error) {
	if h.file != nil {
		return h.file, nil
	}
	if err := h.load(); err != nil {
		return nil, err
	}
	if err := h.Node.bringBack(nil, Whole); err != nil {
		return nil, err
	}
	return h.File(), nil
}

// Truncate is Node.Truncate for a file that is open for writing.
func (h *Handle) Truncate(size int64) error {
	if err := h.load(); err != nil {
		return err
	}
	if err := h.Node.bringBack(nil, size); err != nil {
		return err
	}
	return h.File().Truncate(size)
}

// LendAt reads as store.File.LendAt does, but stops at the end of the file.
func (h *Handle) LendAt(p []byte, offset int64) (parts [][]byte, done func(), err error) {
	if err := h.load(); err != nil {
		return nil, nil, err
	}
	n := h.Node
	n.f.mu.Lock()
	a, content := n.absorbed, n.content
	n.f.mu.Unlock()
	if a == nil {
		size, err := h.File().ReadAt(p, offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return [][]byte{p[:size]}, func() {}, err
	}
	if content == nil { // the last worker has opened it
		if err := n.openContent(); err != nil {
			return nil, nil, err
		}
		return h.LendAt(p, offset)
	}
	if offset >= content.Size() {
		return nil, func() {}, nil
	}
	if parts, done, err = content.LendAt(p[:min(int64(len(p)), content.Size()-offset)], offset); err != nil {
		return nil, nil, n.f.failToRead(a, err, false)
	}
	return parts, done, nil
}
