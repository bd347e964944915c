//go:build linux

package backing

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/sys/disk"
)

// StagingName is the one entry that adopting adds to a folder. The mount does not list it.
const StagingName = ".tensorfs-folder"

// The starts of staged names: see the package's comment.
const (
	Old = "old."
	New = "new."
)

// ErrClaimed occurs when another process is serving or releasing the folder.
var ErrClaimed = errors.New("is in use by another tensorfs process")

// NewName returns a name to stage a file under.
func NewName(prefix string) string { return prefix + rand.Text() }

// Peek opens the staging directory, if there is one, to look at it.
func (d *Dir) Peek() (err error) {
	d.Staging, err = OpenAt(RefOf(d.Root), StagingName, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Claim makes this process the only one to change the folder, and creates the
// staging directory if need be. The claim lasts while any process has Staging open.
func (d *Dir) Claim() error {
	if !d.WasAdopted() {
		err := d.changeRoot(func() error { return unix.Mkdirat(int(d.Root.Fd()), StagingName, 0o700) })
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("cannot create %s in it: %w", StagingName, err)
		}
	}
	if err := d.Peek(); err != nil {
		return fmt.Errorf("cannot open its %s: %w", StagingName, err)
	}
	err := d.lock()
	if err == nil {
		err = d.initStaging()
	}
	if err != nil {
		_ = d.Staging.Close()
		d.Staging = nil
	}
	return err
}

// InheritClaim is Claim for a Dir whose Staging has come from the process that had the claim.
func (d *Dir) InheritClaim() error { return d.initStaging() }

func (d *Dir) lock() error {
	if d.Staging == nil {
		return ErrClaimed // a release has just removed it
	}
	if err := unix.Flock(int(d.Staging.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return ErrClaimed
	} else if err != nil {
		return err
	}
	info, err := stat(RefOf(d.Staging), "")
	switch {
	case err != nil:
		return err
	case info.Nlink == 0:
		return ErrClaimed
	case int(info.UID) != os.Geteuid():
		return fmt.Errorf("its %s belongs to user %d: run this as that user", StagingName, info.UID)
	}
	return nil
}

// initStaging keeps others out, and staged files from inheriting anything.
func (d *Dir) initStaging() (err error) {
	_ = unix.Fremovexattr(int(d.Staging.Fd()), DefaultACL) // it seldom has one
	if err := d.Staging.Chmod(0o700); err != nil {
		return err
	}
	if intent, err := d.Stat(RefOf(d.Staging), intentName); err == nil && intent.IsFile() && isReadOnly(intent.Mode) {
		_ = unix.Fchmodat(int(d.Staging.Fd()), intentName, 0o600, 0) // after `chmod -R a-w`; opening says if this fails
	}
	if d.intent, err = OpenAt(RefOf(d.Staging), intentName, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW, 0o600); err != nil {
		return err
	}
	if info, err := d.intent.Stat(); err != nil || info.Size() > 0 {
		return err
	}
	// Room that is taken now is not needed when the disk is full.
	if _, err := d.intent.Write(make([]byte, intentRoom)); err != nil {
		return err
	}
	return d.Root.Sync()
}

// changeRoot makes a change to the root, even if that is write-protected. It then has the mode and mtime that it had.
func (d *Dir) changeRoot(change func() error) error {
	before, err := stat(RefOf(d.Root), "")
	if err != nil {
		return err
	}
	if isReadOnly(before.Mode) && unix.Fchmod(int(d.Root.Fd()), before.Mode&0o7777|0o200) == nil {
		defer func() { _ = unix.Fchmod(int(d.Root.Fd()), before.Mode&0o7777) }() // it has just worked
	}
	if err := change(); err != nil {
		return err
	}
	_ = RefOf(d.Root).SetTimes(nil, &before.Mtime) // only its owner may
	return nil
}

// Unclaim removes the staging directory, in which nothing may be staged.
func (d *Dir) Unclaim() error {
	if err := errors.Join(d.Remove(markerName), d.Remove(intentName)); err != nil {
		return err
	}
	return d.Do(disk.Remove, StagingName, func() error {
		return d.changeRoot(func() error { return unix.Unlinkat(int(d.Root.Fd()), StagingName, unix.AT_REMOVEDIR) })
	})
}

// Probe tries what absorbing needs of the file system.
func (d *Dir) Probe() error {
	file, link := NewName(New), NewName(New)
	defer func() { _, _ = d.Remove(file), d.Remove(link) }()
	created, err := d.Create(file)
	if err != nil {
		return err
	}
	defer created.Close()
	staging := int(d.Staging.Fd())
	if err := unix.Symlinkat(file, staging, link); err != nil {
		return fmt.Errorf("its file system makes no symbolic links (%w)", err)
	}
	if err := unix.Renameat2(staging, file, staging, link, unix.RENAME_EXCHANGE); err != nil {
		return fmt.Errorf("its file system cannot exchange two files in one step (%w)", err)
	}
	return nil
}

// Staged lists what is in the staging directory.
func (d *Dir) Staged() (entries []Entry, err error) {
	if d.Staging == nil {
		return nil, nil
	}
	err = d.walk(RefOf(d.Staging), "", func(e Entry, err error) error {
		if strings.HasPrefix(e.Path, Old) || strings.HasPrefix(e.Path, New) {
			entries = append(entries, e)
		}
		return err
	})
	return entries, err
}

// Create stages an empty file.
func (d *Dir) Create(name string) (file *os.File, err error) {
	err = d.Do(disk.Create, name, func() error {
		file, err = OpenAt(RefOf(d.Staging), name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600)
		return err
	})
	return file, err
}

// WriteAt writes to a staged file.
func (d *Dir) WriteAt(file *os.File, data []byte, offset int64) error {
	return d.Do(disk.Write, file.Name(), func() error {
		_, err := file.WriteAt(data, offset)
		return err
	})
}

// WriteOut is WriteAt, but for a sparse file leaves a hole wherever a block is all zeros.
func (d *Dir) WriteOut(file *os.File, data []byte, offset int64, sparse bool) error {
	const block = 4096
	start := 0
	for at := 0; sparse && at < len(data); at += block {
		end := min(at+block, len(data))
		if bytes.Count(data[at:end], []byte{0}) < end-at {
			continue
		}
		if err := d.WriteAt(file, data[start:at], offset+int64(start)); err != nil {
			return err
		}
		start = end
	}
	return d.WriteAt(file, data[start:], offset+int64(start))
}

// Sync makes a staged file last.
func (d *Dir) Sync(file *os.File) error { return d.Do(disk.Sync, file.Name(), file.Sync) }

// Link stages a symbolic link that has the owner and the mtime of like, and makes it last.
func (d *Dir) Link(name, target string, like stub.Attr) (Info, error) {
	if err := d.Do(disk.Create, name, func() error { return unix.Symlinkat(target, int(d.Staging.Fd()), name) }); err != nil {
		return Info{}, err
	}
	link, err := RefOf(d.Staging).Child(name)
	if err != nil {
		return Info{}, err
	}
	defer link.Close()
	if err := unix.Chown(link.Path(), int(like.UID), int(like.GID)); err != nil {
		return Info{}, fmt.Errorf("cannot give a new file its owner and group: %w", err)
	}
	if err := link.SetTimes(nil, &like.Mtime); err != nil {
		return Info{}, err
	}
	if err := d.Sync(d.Staging); err != nil {
		return Info{}, err
	}
	return d.Stat(link, "")
}

// Remove deletes a staged name, if it exists.
func (d *Dir) Remove(name string) error {
	err := d.Do(disk.Remove, name, func() error { return unix.Unlinkat(int(d.Staging.Fd()), name, 0) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Rescue moves a staged file to the top of the folder, and returns its name there.
// Only its owner may then read it, as its directory may have been what kept others out.
func (d *Dir) Rescue(name string) (string, error) {
	if err := unix.Fchmodat(int(d.Staging.Fd()), name, 0o600, 0); err != nil {
		return "", err
	}
	rescued := "tensorfs-recovered-" + strings.TrimPrefix(name, Old)
	return rescued, d.Do(disk.Rename, name, func() error {
		return unix.Renameat2(int(d.Staging.Fd()), name, int(d.Root.Fd()), rescued, unix.RENAME_NOREPLACE)
	})
}

// Place moves a staged file to a path that is free. It makes the directories
// above for owner alone, since it is not known whom they let in before.
func (d *Dir) Place(staged, name string, owner stub.Attr) error {
	parent, err := d.makeDirs(path.Dir(name), owner)
	if err != nil {
		return err
	}
	defer parent.Close()
	return d.Do(disk.Rename, staged, func() error {
		return unix.Renameat2(int(d.Staging.Fd()), staged, int(parent), path.Base(name), unix.RENAME_NOREPLACE)
	})
}

func (d *Dir) makeDirs(name string, owner stub.Attr) (Ref, error) {
	if dir, err := d.Resolve(name); !errors.Is(err, fs.ErrNotExist) || name == "." {
		return dir, err
	}
	parent, err := d.makeDirs(path.Dir(name), owner)
	if err != nil {
		return None, err
	}
	defer parent.Close()
	if err := unix.Mkdirat(int(parent), path.Base(name), 0o700); err != nil {
		return None, err
	}
	if err := unix.Fchownat(int(parent), path.Base(name), int(owner.UID), int(owner.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return None, err
	}
	return d.Resolve(name)
}
