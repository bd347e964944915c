//go:build linux

package folderfs

import (
	"os"
	"runtime"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/folder"
)

// isGuest reports whether this process has more right to the disk's room than the caller.
func isGuest(caller fuse.Caller) bool { return caller.Uid != 0 && os.Geteuid() == 0 }

// asCaller has root take one step on the caller's account: a new file is the caller's own, and quotas
// and reserved blocks hold. Root's other powers stay: the kernel has checked the caller's, with groups
// that it does not tell us. The step must not touch the store, whose files are to stay root's.
func asCaller(caller fuse.Caller, step func() error) error {
	if os.Geteuid() != 0 {
		return step()
	}
	gid := os.Getegid()
	if caller.Uid == 0 && int(caller.Gid) == gid {
		return step()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var all [2]unix.CapUserData
	if err := unix.Capget(&header, &all[0]); err != nil {
		return err
	}
	become := func(uid, gid int) error {
		// These report no failure, but each returns the ID that was in force.
		_, _ = unix.Setfsgid(gid), unix.Setfsuid(uid)
		nowGID, _ := unix.SetfsgidRetGid(-1)
		nowUID, _ := unix.SetfsuidRetUid(-1)
		powers := all
		if uid != 0 {
			powers[0].Effective &^= 1 << unix.CAP_SYS_RESOURCE
		}
		if err := unix.Capset(&header, &powers[0]); err != nil || nowUID == uid && nowGID == gid {
			return err
		}
		return unix.EPERM
	}
	defer func() { _ = become(0, gid) }() // a thread may always go back
	if err := become(int(caller.Uid), int(caller.Gid)); err != nil {
		return err
	}
	return step()
}

// plainFor runs a request that would bring an absorbed file back. For a guest it first does that on the guest's account.
func plainFor(caller fuse.Caller, node *folder.Node, size int64, request func() error) error {
	if !isGuest(caller) {
		return request()
	}
	return node.WhilePlain(size, func(step func() error) error { return asCaller(caller, step) }, request)
}

// writeFor has write change the plain file of a handle, on the caller's account.
func writeFor(caller fuse.Caller, h *handle, write func(fd int) error) error {
	request := func() error {
		file, err := h.FileToWrite()
		if err != nil {
			return err
		}
		return asCaller(caller, func() error { return write(int(file.Fd())) })
	}
	if h.File() != nil {
		return request()
	}
	return plainFor(caller, h.Node, folder.Whole, request)
}

// changeFor is Node.Change on the caller's account.
func changeFor(caller fuse.Caller, node *folder.Node, change func(path string) error) error {
	return node.Change(func(path string) error {
		return asCaller(caller, func() error { return change(path) })
	})
}
