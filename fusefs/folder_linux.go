package fusefs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/folderfs"
	"tensorfs/store/folder"
)

// MountFolder mounts an adopted folder over its own directory, and returns once
// it answers. Of options it takes AllowOther, Log and State. The process's umask becomes 0,
// as new files get that of whoever makes them. f must stay open until Wait has returned.
func MountFolder(f *folder.Folder, options Options) (*Server, error) {
	if err := CheckFUSE(options); err != nil {
		return nil, err
	}
	mounting := options.forFUSE(f.Source())
	nodes, err := folderfs.New(f, &mounting)
	if err != nil {
		return nil, err
	}
	syscall.Umask(0)
	mount := mountOnPath
	if os.Geteuid() == 0 {
		mount = mountOnAnchor
	}
	device, err := mount(f, mounting)
	if err != nil {
		return nil, err
	}
	server, err := serve(device, nodes, func() {}, f.Path(), mounting, options)
	return finishMounting(server, err, f.Path(), false)
}

// ResumeFolder is for tensorfs's daemon. It is to MountFolder what Resume is to Mount.
func ResumeFolder(f *folder.Folder, options Options) (*Server, error) {
	var mounting fuse.MountOptions
	nodes, err := folderfs.New(f, &mounting)
	if err != nil {
		return nil, err
	}
	device, err := options.inheritedDevice()
	if err != nil {
		return nil, err
	}
	syscall.Umask(0)
	return serve(device, nodes, func() {}, f.Path(), mounting, options)
}

// mountOnAnchor is for root, and mounts on the open directory. With the path,
// whoever could put a link there could have root mount anywhere.
func mountOnAnchor(f *folder.Folder, mounting fuse.MountOptions) (int, error) {
	device, err := mountDirectly(f.Anchor(), mounting) // to fusermount the anchor would mean something else
	if err != nil {
		return 0, cannotMount(f.Path(), err)
	}
	if err := checkInPlace(f); err != nil {
		return 0, errors.Join(err, syscall.Close(device), syscall.Unmount(f.Anchor(), syscall.MNT_DETACH))
	}
	return device, nil
}

// mountOnPath goes through fusermount, which mounts only where this user may write.
func mountOnPath(f *folder.Folder, mounting fuse.MountOptions) (int, error) {
	if err := checkInPlace(f); err != nil {
		return 0, err
	}
	protect := unprotect(f.Anchor())
	device, err := callFusermount(f.Path(), mounting)
	protectErr := protect() // before any request is answered, so that the mount never shows another mode
	if err != nil {
		return 0, errors.Join(cannotMount(f.Path(), err), protectErr)
	} else if protectErr != nil {
		return 0, errors.Join(protectErr, syscall.Close(device), unmount(f.Path(), true))
	}
	return device, nil
}

// unprotect lets the owner write to a write-protected directory, until protect is called.
func unprotect(dir string) (protect func() error) {
	protect = func() error { return nil }
	var stat syscall.Stat_t
	if syscall.Stat(dir, &stat) != nil || stat.Mode&syscall.S_IWUSR != 0 {
		return protect
	}
	groups, _ := os.Getgroups()
	if stat.Mode&syscall.S_ISGID != 0 && !slices.Contains(append(groups, os.Getegid()), int(stat.Gid)) {
		return protect // chmod would drop that bit for good
	}
	mode := stat.Mode & 0o7777
	if syscall.Chmod(dir, mode|syscall.S_IWUSR) != nil {
		return protect // fusermount3 will say what it lacks
	}
	return func() error { return os.NewSyscallError("write-protecting the folder again", syscall.Chmod(dir, mode)) }
}

func checkInPlace(f *folder.Folder) error {
	now, err := os.Readlink(f.Anchor())
	if err == nil && now != f.Path() {
		return fmt.Errorf("%s has just been moved to %s: move it back, or adopt it there", f.Path(), now)
	}
	return err
}
