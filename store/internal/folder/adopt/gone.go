//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
)

// errNotGone occurs for a folder that is not at its path, but may be somewhere else.
var errNotGone = errors.New("it may still exist")

// elsewhere is errNotGone with what is known.
type elsewhere struct {
	reason string
	// found is set if the folder has been seen.
	found bool
}

func (e elsewhere) Error() string { return e.reason }
func (e elsewhere) Unwrap() error { return errNotGone }

// checkGone succeeds only if the folder's file system is there, and no directory on it is the folder.
func (e entry) checkGone(ctx context.Context) error {
	mounts, err := listMounts()
	if err != nil {
		return err
	}
	for path, m := range mounts {
		if m.folder == e.ID {
			return elsewhere{"it is mounted on " + path, true}
		}
	}
	device, present := e.device()
	if e.Disk == "" {
		return elsewhere{reason: "the store does not know which disk it was on"}
	} else if !present {
		return elsewhere{reason: "its disk is not mounted on " + e.Disk}
	}
	if hidden := e.hiddenBy(device); hidden != "" {
		return elsewhere{reason: hidden}
	}
	// From the inside out, as most moves are short.
	for dir, done := e.Path, ""; done != e.Disk && done != "/"; dir, done = filepath.Dir(dir), dir {
		if err := e.search(ctx, dir, done, device); err != nil {
			return err
		}
	}
	return nil
}

// hiddenBy says what keeps this process from seeing the place where the folder was, or returns "".
func (e entry) hiddenBy(device uint64) string {
	nearest := existingPart(filepath.Dir(e.Path))
	if id, err := backing.Identify(nearest); err != nil || id.Device != device {
		return "another file system or a link covers its path, at " + nearest
	}
	if unix.Access(nearest, unix.R_OK|unix.X_OK) != nil {
		return "it may have been renamed in " + nearest + ", which cannot be read"
	}
	// A mount on the path itself hides the directory, unless it serves a later folder, which then has that place.
	if id, err := backing.Identify(e.Path); err == nil && id.Device != device && !isFolderMount(e.Path) {
		return "another file system is mounted on it"
	}
	return ""
}

func isFolderMount(path string) bool {
	mounts, _ := listMounts() // it has just been read
	_, found := mounts[path]
	return found
}

// search looks for the folder under top, but not under done or on another file system.
func (e entry) search(ctx context.Context, top, done string, device uint64) error {
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if isAbsent(err) || errors.Is(err, fs.ErrPermission) || err == nil && !entry.IsDir() {
			return nil // every disk has directories that are closed to an ordinary user
		} else if err != nil {
			return err
		}
		id, err := backing.Identify(path)
		switch {
		case err != nil || id.Device != device || path == done:
			return fs.SkipDir
		case inodeOf(id) == e.Inode:
			return elsewhere{fmt.Sprintf("it has been moved to %s: adopt or release it there", path), true}
		}
		return ctx.Err()
	})
}
