//go:build linux

package restore

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/disk"
)

// place writes a file or link under another name, and gives it its own only when it is whole.
func (w *writer) place(e *history.Entry) error {
	parent, err := w.dir.Resolve(path.Dir(w.nameOf(e)))
	if err != nil {
		return err
	}
	defer parent.Close()
	name := path.Base(e.Path)
	there, err := w.dir.Stat(parent, name)
	exists := err == nil
	switch {
	case err != nil && !backing.IsGone(err):
		return err
	case exists && isSame(w.pathOf(e), e, w.options.Force || w.IsElsewhere):
		w.result.Unchanged++
		w.noteEarlierState(e) // the run that wrote it may have been interrupted
		if w.advance(e.Size); w.options.Force && !hasAttrs(there, e) {
			return w.setAttrs(parent, name, e)
		}
		return nil
	case exists && !w.options.Force && !w.IsElsewhere && e.Size > 0 && startsWith(w.pathOf(e), e):
		w.result.Unchanged++ // a log that has grown has lost nothing
		return nil
	case exists && !w.options.Force:
		return errDiffers
	case exists && there.IsDir():
		return errors.New("a directory has its name: move that away")
	case exists:
		if err := w.checkReplaceable(e); err != nil {
			return err
		}
	}
	temp := tempName(name)
	_ = unix.Unlinkat(int(parent), temp, 0)
	w.noteWritten()
	if err = w.writeTemp(parent, temp, e, exists); err == nil {
		attrErr := w.setAttrs(parent, temp, e)
		if err = w.dir.Do(disk.Rename, name, func() error { return rename(parent, temp, name, exists) }); err == nil {
			w.count(e)
			return attrErr // the bytes matter more
		}
	}
	_ = unix.Unlinkat(int(parent), temp, 0) // or a second try will
	return err
}

// tempName is always the same for a name, so that a second try finds what a kill has left.
func tempName(name string) string {
	return fmt.Sprintf("%s%.8x", history.Restoring, blake3.Sum256([]byte(name)))
}

func (w *writer) count(e *history.Entry) {
	w.result.Files++
	w.result.Bytes += e.Size
	w.noteEarlierState(e)
}

func (w *writer) noteEarlierState(e *history.Entry) {
	if e.Lacks != "" {
		w.result.Notices = append(w.result.Notices, w.pathOf(e)+" has an earlier state: when the version was made, "+e.Lacks)
	}
}

func rename(dir backing.Ref, from, to string, replace bool) error {
	if !replace {
		err := unix.Renameat2(int(dir), from, int(dir), to, unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EEXIST) {
			return errDiffers
		} else if !errors.Is(err, unix.EINVAL) { // NFS does not know the flag
			return err
		}
	}
	return unix.Renameat(int(dir), from, int(dir), to)
}

func (w *writer) writeTemp(parent backing.Ref, temp string, e *history.Entry, replaces bool) error {
	if e.IsLink() {
		return w.dir.Do(disk.Create, temp, func() error { return unix.Symlinkat(e.Target, int(parent), temp) })
	}
	if w.TakesStubs && !e.Tree.IsZero() && w.writeStub(parent, temp, e, replaces) {
		w.advance(e.Size)
		return nil
	}
	var file *os.File
	if err := w.dir.Do(disk.Create, temp, func() (err error) {
		file, err = backing.OpenAt(parent, temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
		return err
	}); err != nil {
		return err
	}
	err := w.copyContent(file, e)
	// Many small files elsewhere are synced at the end, together.
	if err == nil && (replaces || w.TakesStubs || e.Size >= object.ChunkSize) {
		err = w.dir.Sync(file)
	}
	return errors.Join(err, file.Close())
}

// writeStub reports whether the mount has made a file of a stub. It does if the folder has ever absorbed that content.
func (w *writer) writeStub(parent backing.Ref, temp string, e *history.Entry, replaces bool) bool {
	if w.repo.CheckWhole(object.LayoutKey(e.Tree)) != nil || unix.Symlinkat(stub.Stub{Layout: e.Tree}.Target(), int(parent), temp) != nil {
		return false
	}
	_, _ = parent.Readlink(temp) // it shows as a link until it is read as one
	now, err := w.dir.Stat(parent, temp)
	// A file that is damaged must not take the place of one that is not.
	if err == nil && now.IsFile() && now.Size == e.Size && (!replaces || startsWith(filepath.Join(filepath.Dir(w.pathOf(e)), temp), e)) {
		return true
	}
	_ = unix.Unlinkat(int(parent), temp, 0) // creating the file says if this fails
	return false
}

func (w *writer) copyContent(file *os.File, e *history.Entry) error {
	cut, err := e.Cut(w.load)
	if err != nil {
		return err
	}
	content, err := w.root.OpenSpans(cut.Spans)
	if err != nil {
		return err
	}
	defer content.Close()
	space := bufpool.Borrow(int(min(e.Size, object.ChunkSize)))
	defer bufpool.Return(space)
	hash := blake3.New()
	for offset := int64(0); offset < e.Size; offset += object.ChunkSize {
		if err := w.ctx.Err(); err != nil {
			return err
		}
		data := (*space)[:min(object.ChunkSize, e.Size-offset)]
		if n, err := content.ReadAt(data, offset); n < len(data) {
			return errors.Join(err, io.ErrUnexpectedEOF)
		}
		hash.Write(data)
		if err := w.dir.WriteOut(file, data, offset, e.Sparse); err != nil {
			return err
		}
		w.advance(int64(len(data)))
	}
	if object.ID(hash.Sum(nil)) != e.ID {
		return fmt.Errorf("it is %w (its chunks do not add up to its hash)", chunks.ErrDamaged)
	}
	if e.Sparse {
		return file.Truncate(e.Size)
	}
	return nil
}

func hasAttrs(there backing.Info, e *history.Entry) bool {
	return there.Mode == e.Mode && there.Mtime == e.Mtime && (os.Geteuid() != 0 || there.UID == e.UID && there.GID == e.GID)
}

func (w *writer) setAttrs(parent backing.Ref, name string, e *history.Entry) error {
	ref, err := parent.Child(name)
	if err != nil {
		return err
	}
	defer ref.Close()
	return applyAttrs(ref, e)
}

// applyAttrs gives the files to the user who restores them, unless that is root.
func applyAttrs(ref backing.Ref, e *history.Entry) error {
	meta := &stub.Metadata{Attr: stub.Attr{Mode: e.Mode, UID: e.UID, GID: e.GID, Mtime: e.Mtime}, Xattrs: e.Xattrs}
	meta.Atime.Nsec = unix.UTIME_OMIT
	if me := uint32(os.Geteuid()); me != 0 && me != e.UID { // this machine may number its users otherwise
		meta.UID, meta.GID, meta.Mode = me, uint32(os.Getegid()), e.Mode&^(unix.S_ISUID|unix.S_ISGID)
	}
	if e.IsLink() {
		if err := unix.Chown(ref.Path(), int(meta.UID), int(meta.GID)); err != nil && !errors.Is(err, unix.EPERM) {
			return err
		}
		return ref.SetTimes(nil, &e.Mtime)
	}
	// An ACL that is inherited from the directory would let in whom the original did not.
	has, _ := ref.Xattrs() // then it has none that could be removed
	for _, x := range has {
		isWanted := slices.ContainsFunc(e.Xattrs, func(y stub.Xattr) bool { return string(y.Name) == string(x.Name) })
		if name := string(x.Name); !isWanted && !strings.HasPrefix(name, "security.") {
			_ = unix.Removexattr(ref.Path(), name) // some file systems show attributes of their own
		}
	}
	err := ref.ApplyAttrs(meta)
	if meta.Xattrs = nil; err != nil && len(e.Xattrs) > 0 { // the target may take no attributes, and still takes the mode
		return errors.Join(err, ref.ApplyAttrs(meta))
	}
	return err
}
