package nodefs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The kernel locks a directory until a change to it has been answered, and has looked up
// the names before. So a retry finds either what the first try found, or what that has left.

func (a *answerer) onWritable(number uint64, request func(Writable) error) fuse.Status {
	return a.on(number, func(node Node) error {
		if writable, ok := node.(Writable); ok {
			return request(writable)
		}
		return syscall.EROFS
	})
}

func (a *answerer) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return a.onWritable(in.NodeId, func(node Writable) error {
		var through Handle
		if h := a.handle(in.Fh); h != nil && in.Valid&fuse.FATTR_FH != 0 {
			through = h.Handle
		}
		request := *in // a retry must find it as it came
		if err := node.SetAttr(a.call, &request, through); err != nil {
			return err
		}
		return a.fillAttr(out, node)
	})
}

func (a *answerer) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return a.onWritable(in.NodeId, func(node Writable) error {
		flags := int(in.Flags)
		if flags&unix.XATTR_CREATE != 0 && !a.hadXattr(node, name) {
			flags = 0
		}
		return node.Setxattr(a.call, name, value, flags)
	})
}

func (a *answerer) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return a.onWritable(in.NodeId, func(node Writable) error {
		had := a.hadXattr(node, name)
		if err := node.Removexattr(name); !had || !a.call.IsRetry() || !errors.Is(err, syscall.ENODATA) {
			return err
		}
		return nil
	})
}

// hadXattr answers for the time before the first try. It says yes if it cannot tell.
func (a *answerer) hadXattr(node Node, name string) bool {
	const absent, present = 0, 1
	if _, noted := a.call.Noted(); !noted {
		if _, err := node.Getxattr(name, nil); errors.Is(err, syscall.ENODATA) {
			a.call.Note(absent)
		} else {
			a.call.Note(present)
		}
	}
	was, _ := a.call.Noted()
	return was == present
}

// make answers a request for a new entry. A retry first removes what the first try has
// made, if isOurs agrees. No program can have seen that yet.
func (a *answerer) make(number uint64, name string, out *fuse.EntryOut, isOurs func(Entry) bool, create func(dir Writable) (Entry, error)) fuse.Status {
	return a.onWritable(number, func(dir Writable) error {
		if a.call.IsRetry() && name != "" {
			a.unmake(dir, name, isOurs)
		}
		e, err := create(dir)
		if err == nil {
			a.enter(out, e)
		}
		return err
	})
}

func (a *answerer) unmake(dir Writable, name string, isOurs func(Entry) bool) {
	e, err := dir.Lookup(a.call, name)
	if err != nil {
		return
	}
	defer e.Node.Forget(1)
	if shared, ok := dir.(Shared); isOurs(e) && (!ok || !shared.IsOthers(a.call, name)) {
		_ = dir.Remove(a.call, name, e.Attr.IsDir()) // or making it fails, and says why
	}
}

func isEmptyOfType(mode uint32) func(Entry) bool {
	return func(e Entry) bool {
		return e.Attr.Mode&syscall.S_IFMT == mode&syscall.S_IFMT && (e.Attr.IsDir() || e.Attr.Size == 0)
	}
}

func (a *answerer) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return a.make(in.NodeId, name, out, isEmptyOfType(syscall.S_IFDIR), func(dir Writable) (Entry, error) {
		return dir.Mkdir(a.call, name, in.Mode, in.Umask)
	})
}

func (a *answerer) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return a.make(in.NodeId, name, out, isEmptyOfType(in.Mode), func(dir Writable) (Entry, error) { return dir.Mknod(a.call, name, in) })
}

func (a *answerer) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	// A folder shows some links as files, so only the first try can tell that the name is free.
	const free = 1
	isOurs := func(e Entry) bool {
		text, err := e.Node.Readlink()
		was, _ := a.call.Noted()
		return err == nil && text == target || err != nil && was == free
	}
	return a.make(in.NodeId, name, out, isOurs, func(dir Writable) (Entry, error) {
		if _, isShared := dir.(Shared); !isShared && a.numberOf(dir, name) == 0 {
			a.call.Note(free)
		}
		return dir.Symlink(a.call, name, target)
	})
}

// numberOf returns that of an entry's node, or 0.
func (a *answerer) numberOf(dir Node, name string) uint64 {
	e, err := dir.Lookup(a.call, name)
	if err != nil {
		return 0
	}
	defer e.Node.Forget(1)
	return e.Node.Number()
}

// Link keeps what the first try has made, which may be the file's only name.
func (a *answerer) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return a.make(in.NodeId, name, out, func(Entry) bool { return false }, func(dir Writable) (Entry, error) {
		file := a.tree.Node(in.Oldnodeid)
		if file == nil {
			return Entry{}, syscall.ESTALE
		}
		if a.call.IsRetry() && a.numberOf(dir, name) == in.Oldnodeid {
			return dir.Lookup(a.call, name)
		}
		return dir.Link(a.call, name, file)
	})
}

func (a *answerer) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return a.make(in.NodeId, name, &out.EntryOut, isEmptyOfType(syscall.S_IFREG), func(dir Writable) (Entry, error) {
		e, opened, err := dir.Create(a.call, name, in)
		if err == nil {
			a.register(e.Node, opened, in.Flags|syscall.O_TRUNC, &out.OpenOut)
		}
		return e, err
	})
}

func (a *answerer) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return a.Create(cancel, in, "", out)
}

func (a *answerer) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return a.onWritable(in.NodeId, func(dir Writable) error { return a.call.UnlessDone(dir.Remove(a.call, name, false)) })
}

func (a *answerer) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return a.onWritable(in.NodeId, func(dir Writable) error { return a.call.UnlessDone(dir.Remove(a.call, name, true)) })
}

// UnlessDone takes the error of a removal or a rename, and drops it if it means that the first try has succeeded.
func (c *Call) UnlessDone(err error) error {
	if c.IsRetry() && errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return err
}

func (a *answerer) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	return a.onWritable(in.NodeId, func(from Writable) error {
		to, ok := a.tree.Node(in.Newdir).(Writable)
		if !ok {
			return syscall.EROFS
		}
		if in.Flags&unix.RENAME_EXCHANGE != 0 {
			if done, err := a.isExchanged(from, name); done || err != nil {
				return err
			}
		}
		return a.call.UnlessDone(from.Rename(a.call, name, to, newName, in.Flags))
	})
}

// isExchanged reports whether name has another inode than before the first try.
func (a *answerer) isExchanged(dir Node, name string) (bool, error) {
	e, err := dir.Lookup(a.call, name)
	if err != nil {
		return false, err
	}
	e.Node.Forget(1)
	if before, noted := a.call.Noted(); noted {
		return before != e.Attr.Ino, nil
	}
	a.call.Note(e.Attr.Ino)
	return false, nil
}
