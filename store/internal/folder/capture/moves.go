//go:build linux

package capture

import (
	"strings"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/object"
)

// sameFile is what a rename or a chmod leaves as it is.
type sameFile struct {
	// inode is empty for an absorbed file, and tree zero for a plain one.
	inode string
	tree  object.ID
	size  int64
	mtime stub.Time
}

func sameFileOf(e *history.Entry, stamp string) sameFile {
	if inode, _, _ := strings.Cut(stamp, "."); inode != "" {
		return sameFile{inode: inode, size: e.Size, mtime: e.Mtime}
	}
	return sameFile{tree: e.Tree, size: e.Size, mtime: e.Mtime}
}

// followMoves lets a file whose content the version has, perhaps at another path, into the next one without settling again.
func (c *comparison) followMoves() {
	had := map[sameFile]*history.Entry{}
	for _, d := range c.found {
		if was := d.Before; was != nil && was.HasContent() && was.Lacks == "" && d.events&Written == 0 {
			had[sameFileOf(was, was.Stamp)] = was
		}
	}
	for _, d := range c.found {
		if len(had) == 0 || d.settled.IsZero() || d.busy || d.plain == nil && !d.After.HasContent() {
			continue
		}
		stamp := ""
		if d.plain != nil {
			stamp = stampOf(*d.plain)
		}
		was := had[sameFileOf(d.After, stamp)]
		if was == nil {
			continue
		}
		d.ready, d.due, d.settled = time.Time{}, d.mark.due, time.Time{}
		// Renaming a directory does not touch the files in it, which therefore need not be read.
		if d.plain != nil && was.Stamp == stamp && d.events&Written == 0 {
			moved := *was
			moved.Path = d.After.Path
			d.After, d.plain = &moved, nil
		}
	}
}
