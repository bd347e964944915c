//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"tensorfs/store/internal/beneath"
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
	// From the inside out, as most moves are short.
	for dir, done := e.Path, ""; done != e.Disk && done != "/"; dir, done = filepath.Dir(dir), dir {
		if err := e.search(ctx, dir, done, device); err != nil {
			return err
		}
	}
	return nil
}

// search looks for the folder under top, but not under done or on another file system.
func (e entry) search(ctx context.Context, top, done string, device uint64) error {
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if isAbsent(err) || errors.Is(err, fs.ErrPermission) || err == nil && !entry.IsDir() {
			return nil // the user cannot have moved it to where they cannot look
		} else if err != nil {
			return err
		}
		id, err := beneath.Identify(path)
		switch {
		case err != nil || id.Device != device || path == done:
			return fs.SkipDir
		case inodeOf(id) == e.Inode:
			return elsewhere{fmt.Sprintf("it has been moved to %s: adopt or release it there", path), true}
		}
		return ctx.Err()
	})
}
