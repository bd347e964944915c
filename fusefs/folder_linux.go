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

	"tensorfs/fusefs/internal/overlay"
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
	flags, err := flagsBeneath(f)
	if err != nil {
		return nil, err
	}
	syscall.Umask(0)
	server, err := fuse.NewServer(overlay.New(f, log), f.Path(), &fuse.MountOptions{
		Name: typeName, FsName: folderSource,
		AllowOther:  options.AllowOther,
		DirectMount: os.Geteuid() == 0,
		Options:     append(flags, "default_permissions"), EnableAcl: true,
		ExtraCapabilities: overlay.Capabilities,
		MaxWrite:          1 << 20, MaxBackground: 32,
		DisableSplice: true,
		Logger:        slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	})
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

// flagsBeneath keeps the mount from allowing what the disk under it forbids.
func flagsBeneath(f *folder.Folder) ([]string, error) {
	const noExec = 8 // ST_NOEXEC
	stat, err := f.Statfs()
	if stat.Flags&noExec != 0 {
		return []string{"noexec"}, err
	}
	return nil, err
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
