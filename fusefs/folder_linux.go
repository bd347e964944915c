package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/folder"
)

// folderSource is the first column of an adopted folder in the kernel's table.
const folderSource = typeName + "-folder"

// CheckFUSE says why this user cannot mount with options, as far as that can be told without trying.
func CheckFUSE(options Options) error { return checkFUSE(options) }

// MountFolder mounts an adopted folder over its own directory, and returns once
// it answers. Of options it takes AllowOther and Log. The process's umask becomes 0,
// as new files get that of whoever makes them. f must stay open until Wait has returned.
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
	mounting.AllowOther, mounting.DirectMount = options.AllowOther, os.Geteuid() == 0
	mounting.MaxWrite, mounting.MaxBackground, mounting.DisableSplice = 1<<20, 32, true
	mounting.Logger = slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	syscall.Umask(0)
	server, err := fuse.NewServer(files, f.Path(), &mounting)
	if err == nil {
		go server.Serve()
		if err = server.WaitMount(); err != nil {
			err = errors.Join(err, server.Unmount())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot mount on %s (%w): %s", f.Path(), err, mountCure)
	}
	raiseReadahead(f.Path(), false)
	return &Server{dir: f.Path(), server: server}, nil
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
			mounts = append(mounts, Mounted{dir, fields[0] == folderSource, isDead(dir)})
		}
	}
	return mounts, err
}
