//go:build linux

package restore

import (
	"io"
	"io/fs"
	"os"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
)

// isSame reports whether a path has the content of a file or link. Unless it is strict, it trusts a size and an mtime that agree.
func isSame(path string, e *history.Entry, strict bool) bool {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return false
	case e.IsLink():
		target, err := os.Readlink(path)
		return err == nil && info.Mode()&fs.ModeSymlink != 0 && target == e.Target
	case !info.Mode().IsRegular() || info.Size() != e.Size:
		return false
	case !strict && hasTimeOf(path, e):
		return true
	}
	return startsWith(path, e)
}

func hasTimeOf(path string, e *history.Entry) bool {
	info, err := os.Lstat(path)
	return err == nil && info.ModTime().Equal(time.Unix(e.Mtime.Sec, int64(e.Mtime.Nsec)))
}

// startsWith reports whether the file at path begins with all of an entry's bytes.
func startsWith(path string, e *history.Entry) bool {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || !e.HasContent() || info.Size() < e.Size {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	id, err := read.HashOf(io.LimitReader(file, e.Size))
	return err == nil && id == e.ID
}
