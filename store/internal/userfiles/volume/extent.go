package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// identity is the same under every path that leads to a file.
type identity struct{ device, inode uint64 }

func identityOf(info fs.FileInfo) identity {
	stat := info.Sys().(*syscall.Stat_t)
	return identity{uint64(stat.Dev), stat.Ino} //nolint:unconvert // macOS has another type
}

func identify(path string) (identity, error) {
	info, err := os.Stat(path)
	if err != nil {
		return identity{}, err
	}
	return identityOf(info), nil
}

// Extent is everything that a store is made of, or is seen through.
type Extent struct {
	root identity
	// parts has a path for each file and directory.
	parts  map[identity]string
	mounts map[uint64]bool
}

// ExtentOf lists the store in dir. The result can serve many checks: a file
// that comes later is still known by its directory.
func ExtentOf(dir string) (*Extent, error) {
	e := &Extent{parts: map[identity]string{}}
	var err error
	if e.mounts, err = mountedStores(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if e.root, err = identify(dir); errors.Is(err, fs.ErrNotExist) {
		return e, nil
	} else if err != nil {
		return nil, err
	}
	if image := imageOf(e.root.device); image != "" {
		if err := e.include(image, 0); err != nil {
			return nil, err
		}
	}
	return e, e.include(dir, 0)
}

// include follows links near the top, as packs/ may have been moved to another disk.
func (e *Extent) include(path string, depth int) error {
	stat := os.Stat
	if depth > 2 {
		stat = os.Lstat
	}
	info, err := stat(path)
	if err != nil || e.has(identityOf(info)) {
		return unlessOutOfReach(err)
	}
	e.parts[identityOf(info)] = path
	if !info.IsDir() {
		return nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if err := e.include(filepath.Join(path, entry.Name()), depth+1); err != nil {
			return err
		}
	}
	return unlessOutOfReach(err)
}

// has looks again, as the inode of a file that the store has deleted may since be anyone's.
func (e *Extent) has(id identity) bool {
	path, listed := e.parts[id]
	if !listed {
		return false
	}
	now, err := identify(path)
	return err == nil && now == id
}

// unlessOutOfReach forgives what has just gone, and what this user could not delete either.
func unlessOutOfReach(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// CheckApart fails if path, or anything under it, is of the store. Like `rm -r`
// it enters mounts, excludes nothing and follows no link. The path must be real.
func (e *Extent) CheckApart(ctx context.Context, path string) error {
	if id, err := identify(filepath.Dir(path)); err == nil && e.has(id) {
		return partOfStore(path)
	}
	var backup string
	err := filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return unlessOutOfReach(err)
		}
		info, err := entry.Info()
		if err != nil {
			return unlessOutOfReach(err)
		}
		if identityOf(info) == e.root && name != path {
			return fmt.Errorf("the store lies under %s, as %s, and would go with it: move the store elsewhere", path, name)
		}
		if err := e.CheckFile(name, info); err != nil {
			return err
		}
		if isClaim(name) {
			backup = filepath.Dir(filepath.Dir(name))
		}
		return ctx.Err()
	})
	if err == nil && backup != "" {
		return fmt.Errorf("%s %w", backup, ErrBackup)
	}
	return err
}

// ErrBackup occurs when CheckApart meets the backup of any store, and nothing worse.
var ErrBackup = errors.New("is the backup of a store, which must stay apart as plain files: move it elsewhere")

// isClaim knows a backup by the file that names its writer.
var isClaim = regexp.MustCompile(`/backup/claims/\d{6}-[0-9a-f]+\.[0-9a-f]+$`).MatchString

// CheckFile fails if one file or directory is of the store. The error calls it name.
func (e *Extent) CheckFile(name string, info fs.FileInfo) error {
	id := identityOf(info)
	if e.has(id) {
		return partOfStore(name)
	}
	if e.mounts[id.device] {
		return fmt.Errorf("%s lies in a tensorfs mount, which shows a store and is no second copy: name the original files", name)
	}
	return nil
}

func partOfStore(path string) error {
	return fmt.Errorf("%s is part of the store, by this name or another, and no second copy: name the original files", path)
}
