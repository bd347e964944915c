package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/folder"
)

// CheckFUSE says why this user cannot mount with options, as far as that can be told without trying.
func CheckFUSE(options Options) error { return checkFUSE(options) }

// MountFolder mounts an adopted folder over its own directory, and returns once
// it answers. Of options it takes AllowOther and Log. The process's umask becomes 0,
// as new files get that of whoever makes them. f must stay open until Wait has returned.
// This process must open no file in the mount.
func MountFolder(f *folder.Folder, options Options) (*Server, error) {
	if err := checkFUSE(options); err != nil {
		return nil, err
	}
	log := cmp.Or(options.Log, slog.Default())
	files, mounting, err := f.FileSystem()
	if err != nil {
		return nil, err
	}
	mounting.Name, mounting.FsName = typeName, f.Source()
	mounting.AllowOther = options.AllowOther
	mounting.MaxWrite, mounting.MaxBackground, mounting.DisableSplice = 1<<20, 32, true
	mounting.Logger = slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	syscall.Umask(0)
	mount := mountOnPath
	if os.Geteuid() == 0 {
		mount = mountOnAnchor
	}
	server, err := mount(f, files, mounting)
	if err != nil {
		return nil, err
	}
	raiseReadahead(f.Path(), false)
	return newServer(f.Path(), server, nil), nil
}

// mountOnAnchor is root's way, as whoever could put a link at the folder's path could have root mount anywhere.
func mountOnAnchor(f *folder.Folder, files fuse.RawFileSystem, mounting fuse.MountOptions) (*fuse.Server, error) {
	mounting.DirectMountStrict = true // to fusermount the anchor would mean something else
	server, err := fuse.NewServer(files, f.Anchor(), &mounting)
	if err != nil {
		return nil, cannotMount(f, err)
	}
	go server.Serve()
	hideDeviceFromChildren()
	if err := checkInPlace(f); err != nil {
		return nil, errors.Join(err, server.Unmount())
	}
	return server, nil
}

// hideDeviceFromChildren does what go-fuse omits in a direct mount. A worker
// that had the device open would keep a killed daemon's mount hanging.
func hideDeviceFromChildren() {
	entries, _ := os.ReadDir("/proc/self/fd") // the anchor lies there too, so it can be read
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == "/dev/fuse" {
			fd, _ := strconv.Atoi(entry.Name())
			syscall.CloseOnExec(fd)
		}
	}
}

// mountOnPath goes through fusermount, which mounts only where this user may write.
func mountOnPath(f *folder.Folder, files fuse.RawFileSystem, mounting fuse.MountOptions) (*fuse.Server, error) {
	if err := checkInPlace(f); err != nil {
		return nil, err
	}
	server, err := fuse.NewServer(files, f.Path(), &mounting)
	if err != nil {
		return nil, cannotMount(f, err)
	}
	go server.Serve()
	return server, nil
}

func checkInPlace(f *folder.Folder) error {
	now, err := os.Readlink(f.Anchor())
	if err == nil && now != f.Path() {
		return fmt.Errorf("%s has just been moved to %s: move it back, or adopt it there", f.Path(), now)
	}
	return err
}

func cannotMount(f *folder.Folder, cause error) error {
	return fmt.Errorf("cannot mount on %s (%w): %s", f.Path(), cause, mountCure)
}
