//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/volume"
)

// Truncate sets a file's size. Of an absorbed one it brings back only what stays.
func (n *Node) Truncate(size int64) error {
	h, err := n.Open(os.O_WRONLY)
	if err != nil {
		return err
	}
	defer h.Close()
	return h.Truncate(size)
}

// Whole is the size with which a file comes back uncut.
const Whole = -1

// Guest takes a step that needs room on the disk, with no more right to that than another user has.
// The nil Guest is this process.
type Guest func(step func() error) error

func (g Guest) do(step func() error) error {
	if g == nil {
		return step()
	}
	return g(step)
}

// WhilePlain brings back up to size bytes of an absorbed file for guest, and keeps it plain while request runs.
func (n *Node) WhilePlain(size int64, guest Guest, request func() error) error {
	if err := n.with(func(ref backing.Ref, _ backing.Info, _ *absorbed) error { return n.countOpen(ref) }); err != nil {
		return err
	}
	defer n.countClose()
	n.f.stopForWriter(n)
	if err := n.bringBack(guest, size); err != nil {
		return err
	}
	return request()
}

// bringBack makes an absorbed file plain again, and cuts it to size. It must be counted as open.
func (n *Node) bringBack(guest Guest, size int64) error {
	if n.current() == nil {
		return nil
	}
	n.change.Lock()
	defer n.change.Unlock()
	a := n.current()
	if a == nil {
		return nil
	}
	if err := n.replaceStub(guest, a, size); err != nil {
		return n.f.fail("bringing back "+a.FullPath(), err)
	}
	return nil
}

func (n *Node) replaceStub(guest Guest, a *absorbed, size int64) error {
	f := n.f
	staged, done := f.stage(backing.New)
	defer done()
	file, err := f.restore(context.Background(), guest, staged, a, size, func(int64) {})
	if err != nil {
		return err
	}
	info, err := f.dir.Stat(backing.RefOf(file), "")
	held := backing.None
	if err == nil {
		held, err = backing.RefOf(file).Again()
	}
	f.announceReturn(n, file, info.ID, a.Ino)
	swapped := false
	finish := func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		n.become(info.ID, nil, held)
		n.restored, f.keptInos[info.ID], swapped = file, a.Ino, true
		n.note(capture.Removed)
	}
	if err == nil {
		err = f.swap(staged, a.link, n.onlyPath, nil, finish)
	}
	if errors.Is(err, errUnlinked) {
		f.names.Lock()
		finish()
		f.names.Unlock()
		return nil
	}
	if !swapped {
		held.Close()
		_ = file.Close()
		f.state.Drop(handover.BroughtBack, n.Number)
		f.state.Delete(handover.InodeNumber, freshNumber(info.ID))
	}
	return err
}

func (n *Node) onlyPath() (string, error) {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	switch paths := n.paths(); len(paths) {
	case 0:
		return "", errUnlinked
	case 1:
		return paths[0], nil
	}
	return "", errors.New("its stub has been hard-linked beneath the mount: mount the folder again")
}

// restore stages a plain file, durably, with the bytes and attributes of an absorbed one.
// It checks what the device then holds, as the store's copy is about to be freed.
func (f *Folder) restore(ctx context.Context, guest Guest, staged string, a *absorbed, size int64, advance func(int64)) (*os.File, error) {
	meta := *a.Metadata
	if size != Whole && size < meta.Size {
		meta.Size, meta.Mtime = size, stub.Time{Nsec: unix.UTIME_NOW}
	}
	mayUseReserve := isRoot() && guest == nil
	if volume.Free(f.Anchor()) < min(meta.Size, roomOf(a.Attr)) && !mayUseReserve {
		return nil, syscall.ENOSPC
	}
	file, err := f.dir.Create(staged)
	if err != nil {
		return nil, err
	}
	if guest != nil {
		err = file.Chown(int(meta.UID), int(meta.GID)) // so that each write meets the owner's quota
	}
	var written object.ID
	if err == nil && meta.Size > 0 {
		written, err = f.copyContent(ctx, guest, file, a, meta.Size, advance)
	}
	if err == nil {
		err = file.Truncate(meta.Size)
	}
	if err == nil {
		err = backing.RefOf(file).ApplyAttrs(&meta)
	}
	if err == nil {
		err = f.dir.Sync(file)
	}
	if err == nil && meta.Size > 0 {
		err = checkOnDevice(ctx, file, written)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// checkOnDevice reads past the page cache, which would only give back what was written.
func checkOnDevice(ctx context.Context, file *os.File, written object.ID) error {
	hash := blake3.New()
	err := disk.CopyFromDevice(ctx, hash, file)
	if err == nil && object.ID(hash.Sum(nil)) != written {
		return errors.New("the disk gives back other bytes than were written, so the file stays in the store: check the disk, and try again")
	}
	return err
}

// roomOf returns the space that a file takes while it is plain, which is its size without its holes.
func roomOf(file stub.Attr) int64 { return min(file.Size, 512*file.Blocks) }

// copyContent returns the hash of what it has written.
func (f *Folder) copyContent(ctx context.Context, guest Guest, file *os.File, a *absorbed, size int64, advance func(int64)) (id object.ID, err error) {
	tree, err := f.reader.Tree(a.stub.Layout)
	if err != nil {
		return id, err
	}
	content, err := tree.Open(stub.Content)
	if err != nil {
		return id, err
	}
	defer content.Close()
	space := bufpool.Borrow(object.ChunkSize)
	defer bufpool.Return(space)
	hash := blake3.New()
	for offset := int64(0); offset < size; offset += object.ChunkSize {
		if err := ctx.Err(); err != nil {
			return id, err
		}
		data := (*space)[:min(object.ChunkSize, size-offset)]
		if n, err := content.ReadAt(data, offset); n < len(data) {
			return id, errors.Join(err, io.ErrUnexpectedEOF)
		}
		hash.Write(data)
		if err := guest.do(func() error { return f.dir.WriteOut(file, data, offset, roomOf(a.Attr) < a.Size) }); err != nil {
			return id, err
		}
		advance(int64(len(data)))
	}
	if id = object.ID(hash.Sum(nil)); size == a.Size && id != tree.Entries[0].ID {
		return id, fmt.Errorf("the file is %w (its chunks do not add up to its hash)", chunks.ErrDamaged)
	}
	return id, nil
}
