//go:build linux

package backing

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/sys/disk"
)

// Dir is the real directory of an adopted folder.
type Dir struct {
	// Root is open for reading.
	Root *os.File
	// Staging is nil until Claim or Peek has found it.
	Staging *os.File
	// Hook, if set, sees each step that changes the directory or makes a change last.
	Hook disk.Hook

	id     ID
	intent *os.File
}

// Open opens the directory at a real path, which must not be mounted over yet.
// It follows no link, as one could have been put there since the path was resolved.
func Open(name string) (*Dir, error) {
	if !path.IsAbs(name) || name != path.Clean(name) {
		return nil, fmt.Errorf("%s is not a clean, absolute path", name)
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	switch {
	case errors.Is(err, unix.ELOOP):
		if _, err := os.Stat(name); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%s now leads through a symbolic link: name the directory itself", name)
	case errors.Is(err, unix.ENOSYS):
		return nil, fmt.Errorf("openat2 fails (%w): adopting needs Linux 5.6", err)
	case err != nil:
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return Inherit(os.NewFile(uintptr(fd), name), nil)
}

// Inherit takes over the descriptors of another process's Dir.
func Inherit(root, staging *os.File) (*Dir, error) {
	info, err := stat(RefOf(root), "")
	return &Dir{Root: root, Staging: staging, id: info.ID}, err
}

// ID returns that of the directory itself, with its real Device.
func (d *Dir) ID() ID { return d.id }

// Close also ends a claim.
func (d *Dir) Close() {
	for _, file := range []*os.File{d.intent, d.Staging, d.Root} {
		_ = file.Close() // a nil one gives an error
	}
}

// Do runs one step, unless the hook fails it.
func (d *Dir) Do(verb disk.Verb, name string, step func() error) (err error) {
	if d.Hook != nil {
		err = d.Hook(disk.Op{Verb: verb, Path: name})
	}
	if err != nil {
		return err
	}
	return step()
}

// Stat describes the entry called name in dir, or with "" dir itself, which may then be any inode.
func (d *Dir) Stat(dir Ref, name string) (Info, error) {
	info, err := stat(dir, name)
	if info.ID.Device == d.id.Device {
		info.ID.Device = 0
	}
	return info, err
}

// Resolve finds a path from the root. A link at its end is returned; one on the way is an error.
func (d *Dir) Resolve(name string) (Ref, error) { return resolve(RefOf(d.Root), name) }

func resolve(from Ref, name string) (Ref, error) {
	if len(name) >= unix.PathMax {
		cut := strings.LastIndexByte(name[:unix.PathMax], '/')
		part, err := resolve(from, name[:cut])
		if err != nil {
			return None, err
		}
		defer part.Close()
		return resolve(part, name[cut+1:])
	}
	fd, err := unix.Openat2(int(from), name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return None, err
	}
	return Ref(fd), nil
}

// Entry is anything but a directory that a walk has found.
type Entry struct {
	Path string
	Info
	// Target is a link's text.
	Target string
}

// Stub tells whether the entry is one.
func (e Entry) Stub() (stub.Stub, bool) { return stub.Parse(e.Target) }

// Look describes the entry called name in dir, or with "" dir itself.
func (d *Dir) Look(dir Ref, name string) (e Entry, err error) {
	e.Path = name
	if e.Info, err = d.Stat(dir, name); err == nil && e.IsLink() {
		e.Target, err = dir.Readlink(name)
	}
	return e, err
}

// LookAt describes the entry at a path from the root.
func (d *Dir) LookAt(name string) (Entry, error) {
	ref, err := d.Resolve(name)
	if err != nil {
		return Entry{}, err
	}
	defer ref.Close()
	e, err := d.Look(ref, "")
	e.Path = name
	return e, err
}

// OpenUnnoticed is Ref.OpenUnnoticed for a path from the root.
func (d *Dir) OpenUnnoticed(name string) (*os.File, error) {
	ref, err := d.Resolve(name)
	if err != nil {
		return nil, err
	}
	defer ref.Close()
	return ref.OpenUnnoticed()
}

// Walk visits, in the order of names, all under the directory at top but the staging directory. It
// reports a directory that it may not read with fs.ErrPermission, and goes on.
// visit is also told of each directory, and may return fs.SkipDir for it.
func (d *Dir) Walk(top string, visit func(Entry, error) error) error {
	ref, err := d.Resolve(top)
	if err != nil {
		return err
	}
	defer ref.Close()
	return d.walk(ref, top, visit)
}

func (d *Dir) walk(ref Ref, dirPath string, visit func(Entry, error) error) error {
	dir, err := OpenAt(ref, ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrPermission) {
		info, _ := d.Stat(ref, "")
		return visit(Entry{Path: dirPath, Info: info}, fs.ErrPermission)
	} else if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if IsGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if dirPath == "." && name == StagingName {
			continue
		}
		if err := d.walkEntry(ref, path.Join(dirPath, name), visit); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dir) walkEntry(parent Ref, entryPath string, visit func(Entry, error) error) error {
	// By descriptor, so that the text of a link is that of the inode described.
	ref, err := parent.Child(path.Base(entryPath))
	if IsGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer ref.Close()
	entry, err := d.Look(ref, "")
	if err != nil {
		return err
	}
	entry.Path = entryPath
	if err := visit(entry, nil); errors.Is(err, fs.SkipDir) {
		return nil
	} else if err != nil || !entry.IsDir() {
		return err
	}
	if err := d.walk(ref, entryPath, visit); !IsGone(err) {
		return err
	}
	return nil
}

// IsGone reports whether err says that a path no longer leads where it did.
func IsGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// SyncAll makes every change to the folder's file system last.
func (d *Dir) SyncAll() error {
	return d.Do(disk.Sync, ".", func() error { return unix.Syncfs(int(d.Root.Fd())) })
}
