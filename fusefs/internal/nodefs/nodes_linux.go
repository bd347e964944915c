package nodefs

import (
	"os"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// PIDAttribute of a mount's top directory gives the process that serves it. It is not listed.
const PIDAttribute = "user.tensorfs.pid"

// on runs a request on its node.
func (a *answerer) on(number uint64, request func(Node) error) fuse.Status {
	node := a.tree.Node(number)
	if node == nil {
		return fuse.Status(syscall.ESTALE)
	}
	return a.status(request(node))
}

// enter answers with an entry.
func (a *answerer) enter(out *fuse.EntryOut, e Entry) {
	out.NodeId, out.Attr = e.Node.Number(), e.Attr.Attr
	out.SetEntryTimeout(e.Timeout)
	out.SetAttrTimeout(e.Attr.Timeout)
	a.entered = append(a.entered, out.NodeId)
}

func (a *answerer) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if in.NodeId == Root && a.fence(name, out) {
		return fuse.OK
	}
	return a.on(in.NodeId, func(dir Node) error {
		e, err := dir.Lookup(a.call, name)
		if err == nil {
			a.enter(out, e)
		}
		return err
	})
}

func (a *answerer) Forget(number, times uint64) {
	a.forgotten = append(a.forgotten, forgetting{number, times})
}

func (a *answerer) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return a.on(in.NodeId, func(node Node) error { return a.fillAttr(out, node) })
}

func (a *answerer) fillAttr(out *fuse.AttrOut, node Node) error {
	attr, err := node.Attr(a.call)
	out.Attr = attr.Attr
	out.SetTimeout(attr.Timeout)
	return err
}

func (a *answerer) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return a.on(in.NodeId, func(node Node) error { return node.Access(in.Mask) })
}

func (a *answerer) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = a.on(in.NodeId, func(node Node) error {
		text, err := node.Readlink()
		target = []byte(text)
		return err
	})
	return target, status
}

func (a *answerer) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	switch {
	case name == "":
		return 0, fuse.ENOATTR
	case name == PIDAttribute && in.NodeId == Root:
		size, err := AnswerXattr(dest, strconv.Itoa(os.Getpid()))
		return uint32(size), a.status(err)
	}
	return a.getxattr(in.NodeId, name, dest)
}

func (a *answerer) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return a.getxattr(in.NodeId, "", dest)
}

func (a *answerer) getxattr(number uint64, name string, dest []byte) (uint32, fuse.Status) {
	var size int
	status := a.on(number, func(node Node) (err error) {
		size, err = node.Getxattr(name, dest)
		return err
	})
	return uint32(size), status
}

// AnswerXattr returns what Node.Getxattr does for a value.
func AnswerXattr(dest []byte, value string) (int, error) {
	if copy(dest, value) < len(value) && len(dest) > 0 {
		return 0, syscall.ERANGE
	}
	return len(value), nil
}

func (a *answerer) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	stat, err := a.tree.Statfs()
	out.FromStatfsT(&stat)
	return a.status(err)
}
