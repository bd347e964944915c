//go:build linux

package backing

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/stub"
)

// The extended attributes that hold POSIX ACLs.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

// Xattrs reads all extended attributes, in the file system's order.
func (r Ref) Xattrs() ([]stub.Xattr, error) { return r.readXattrs(unix.Getxattr) }

// XattrsDespite is Xattrs for a file that nobody else can see, whose mode may keep its owner from reading.
func (r Ref) XattrsDespite(mode uint32) ([]stub.Xattr, error) {
	return r.readXattrs(func(path, name string, dest []byte) (int, error) {
		size, err := unix.Getxattr(path, name, dest)
		if !errors.Is(err, unix.EACCES) {
			return size, err
		}
		if err := unix.Chmod(path, mode&0o7777|unix.S_IRUSR); err != nil {
			return 0, err
		}
		size, err = unix.Getxattr(path, name, dest)
		// The mode is part of an ACL, which may be read next.
		return size, errors.Join(err, unix.Chmod(path, mode&0o7777))
	})
}

func (r Ref) readXattrs(get func(path, name string, dest []byte) (int, error)) (xattrs []stub.Xattr, err error) {
	if size, err := unix.Listxattr(r.Path(), nil); errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	buffer := make([]byte, 64<<10) // the most that Linux returns
	size, err := unix.Listxattr(r.Path(), buffer)
	if err != nil {
		return nil, err
	}
	for name := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		size, err := get(r.Path(), name, buffer)
		if err != nil {
			return nil, err
		}
		xattrs = append(xattrs, stub.Xattr{Name: []byte(name), Value: append([]byte{}, buffer[:size]...)})
	}
	return xattrs, nil
}

// ApplyAttrs gives a new file the owner, attributes, mode and times of an absorbed one.
func (r Ref) ApplyAttrs(meta *stub.Metadata) error {
	mode := meta.Mode & 0o7777
	if err := unix.Chown(r.Path(), int(meta.UID), int(meta.GID)); errors.Is(err, unix.EPERM) {
		mode &^= 0o6070 // the user has left the file's group, and no other group may gain by that
	} else if err != nil {
		return err
	}
	// An ACL sets the mode, which may then forbid the others.
	for _, acls := range []bool{false, true} {
		for _, x := range meta.Xattrs {
			name := string(x.Name)
			if (name == AccessACL) != acls {
				continue
			}
			// A security label is the system's to give.
			if err := unix.Setxattr(r.Path(), name, x.Value, 0); err != nil && name != "security.selinux" {
				return fmt.Errorf("cannot set the attribute %q: %w", name, err)
			}
		}
	}
	if err := unix.Chmod(r.Path(), mode); err != nil {
		return err
	}
	return r.SetTimes(&meta.Atime, &meta.Mtime)
}
