package walk

import (
	"io/fs"
	"os"
	"path/filepath"
)

// The rights that a mode must give to both the group and others.
const (
	everyoneReads  = 0o044
	everyoneEnters = 0o011
)

// Public returns the entries that every user can read where they lie, with "."
// for the top. Whatever cannot be looked at counts as private.
func (t *Tree) Public() map[string]bool {
	public, open := map[string]bool{}, openDirs{}
	for _, entry := range t.Entries {
		public[entry.Path] = open.isPublic(t.Place(entry.Path))
	}
	if t.IsDir {
		public["."] = open.isPublic(t.dir)
	} else {
		public["."] = len(t.paths) == 1 && public[t.paths[0]]
	}
	return public
}

// openDirs remembers whether every user can get into a directory, by its real path.
type openDirs map[string]bool

func (o openDirs) isOpen(dir string) bool {
	open, known := o[dir]
	if !known {
		info, err := os.Stat(dir)
		open = err == nil && info.Mode()&everyoneEnters == everyoneEnters && (dir == "/" || o.isOpen(filepath.Dir(dir)))
		o[dir] = open
	}
	return open
}

// isPublic judges a path that has no link among its directories.
func (o openDirs) isPublic(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || !o.isOpen(filepath.Dir(path)) {
		return false
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := filepath.EvalSymlinks(path)
		return err == nil && o.isPublic(target)
	}
	return info.Mode()&everyoneReads == everyoneReads && (!info.IsDir() || o.isOpen(path))
}
