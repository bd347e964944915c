package safedelete

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/walk"
	"tensorfs/store/realpath"
)

// Recover gives back their names to the files that an interrupted Delete left
// aside at or under path. It does not enter a directory that is excluded.
func (d Deleter) Recover(ctx context.Context, path string, exclude []string) error {
	patterns, err := walk.ParsePatterns(exclude)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return d.recoverFile(ctx, path)
	}
	root, err := realpath.Existing(path)
	if err != nil {
		return err
	}
	var paths []string
	if err := filepath.WalkDir(root, func(full string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // the walk that follows reports it, if it matters
		}
		name, _ := filepath.Rel(root, full)
		if name == "." {
			return nil
		}
		was, aside := walk.NameBeforeAside(entry.Name())
		if aside {
			paths = append(paths, filepath.Join(filepath.Dir(full), was))
		}
		if entry.IsDir() && (aside || patterns.Match(name)) {
			return fs.SkipDir
		}
		return ctx.Err()
	}); err != nil {
		return err
	}
	return d.restore(paths)
}

func (d Deleter) recoverFile(ctx context.Context, path string) error {
	dir, base := filepath.Split(path)
	dir, err := realpath.Existing(dir)
	if err != nil || base == "" {
		return ctx.Err() // the walk that follows says what is wrong
	}
	path = filepath.Join(dir, base)
	if _, err := os.Lstat(asideOf(path)); err != nil {
		return ctx.Err()
	}
	return d.restore([]string{path})
}

// restore puts paths back, but for the links whose files Delete has deleted.
func (d Deleter) restore(paths []string) error {
	var errs []error
	// What is put back can be what another link leads to.
	pending := paths
	for before := -1; len(pending) != before; {
		before = len(pending)
		var dangling []string
		for _, path := range pending {
			if leadsNowhere(asideOf(path)) {
				dangling = append(dangling, path)
			} else {
				errs = append(errs, d.putBack(path))
			}
		}
		pending = dangling
	}
	// After a failure, a link may lead to a file that is still aside.
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for _, path := range pending {
		if err := d.unlink(asideOf(path)); err != nil {
			return err
		}
	}
	return d.syncDirs(paths)
}

func leadsNowhere(path string) bool {
	_, notLink := os.Readlink(path)
	_, err := os.Stat(path)
	return notLink == nil && errors.Is(err, fs.ErrNotExist)
}

func (d Deleter) unlink(path string) error {
	if err := d.disk().Announce(disk.Op{Verb: disk.Remove, Path: path}); err != nil {
		return err
	}
	if err := unix.Unlink(path); err != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

func (d Deleter) putBackAll(paths []string) error {
	var errs []error
	for _, path := range paths {
		errs = append(errs, d.putBack(path))
	}
	return errors.Join(append(errs, d.syncDirs(paths))...)
}

func (d Deleter) putBack(path string) error {
	aside := asideOf(path)
	err := d.rename(aside, path)
	if errors.Is(err, fs.ErrExist) {
		// A program that missed the file may have fetched it again.
		if isDuplicate(aside, path) {
			return d.unlink(aside)
		}
		return fmt.Errorf("%s was written anew while the old one lay aside as %s: rename or remove one of them", path, aside)
	} else if err != nil {
		return fmt.Errorf("%s could not be put back (%w): run `add --move` again", path, err)
	}
	return nil
}

// isDuplicate reports whether path has, durably, all that aside has.
func isDuplicate(aside, path string) bool {
	textA, errA := os.Readlink(aside)
	textB, errB := os.Readlink(path)
	if errA == nil || errB == nil {
		return textA == textB
	}
	var ids [2][32]byte
	var leases [2]*inuse.Lease
	for i, name := range []string{aside, path} {
		lease, err := inuse.TakeLease(name)
		if err != nil {
			return false
		}
		defer lease.Close()
		info, err := lease.File.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return false
		}
		if ids[i], err = hashOf(context.Background(), lease.File, info.Size()); err != nil {
			return false
		}
		leases[i] = lease
	}
	return ids[0] == ids[1] && leases[1].File.Sync() == nil && leases[0].Intact() && leases[1].Intact()
}
