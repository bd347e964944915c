package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sync/singleflight"

	"tensorfs/store/folder"
)

// folderSource is the first column of an adopted folder in the kernel's table.
const folderSource = typeName + "-folder"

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
	mounting.Name, mounting.FsName = typeName, folderSource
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

// Mounted is a tensorfs mount, of any store and user.
type Mounted struct {
	Dir string `json:"dir"`
	// Folder tells an adopted folder from a store's mount.
	Folder bool `json:"folder"`
	// Dead is set if its process has ended.
	Dead bool `json:"dead"`
}

// Mounts lists the tensorfs mounts that this process can see.
func Mounts() ([]Mounted, error) {
	table, err := os.ReadFile("/proc/self/mounts")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	mounts := []Mounted{}
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(line, " ")
		dir := unescape.Replace(fields[1])
		mounts = slices.DeleteFunc(mounts, func(m Mounted) bool { return m.Dir == dir }) // it is covered
		if fields[2] == "fuse."+typeName {
			mounts = append(mounts, Mounted{dir, fields[0] == folderSource, isFoundDead(dir)})
		}
	}
	return mounts, err
}

// probes has one question at a time out to each mount, as each blocks a thread.
var probes singleflight.Group

// isFoundDead gives up on a mount whose process is stopped. A dead one fails at once.
func isFoundDead(dir string) bool {
	select {
	case answer := <-probes.DoChan(dir, func() (any, error) { return isDead(dir), nil }):
		return answer.Val == true
	case <-time.After(2 * time.Second):
		return false
	}
}
