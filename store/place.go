package store

import (
	"path/filepath"
	"slices"

	"tensorfs/internal/realpath"
	"tensorfs/store/internal/userfiles/volume"
)

// Unfit says why the store's place is a poor one for the only copy of a file, or returns "".
// The reason completes "the store ...". It knows overlayfs and network file systems.
func (s *Store) Unfit() string { return volume.Unfit(s.Dir()) }

// DirBeside suggests where this user could keep a store that is fit for the files at paths:
// on the disk of one of them, and outside them all.
func DirBeside(paths ...string) (dir string, found bool) {
	var real []string
	for _, path := range paths {
		if path, err := realpath.Existing(path); err == nil {
			real = append(real, path)
		}
	}
	for _, path := range real {
		dir, found := volume.StoreBeside(path)
		holdsIt := func(path string) bool {
			inside, _ := filepath.Rel(path, dir)
			return filepath.IsLocal(inside)
		}
		if found && volume.Unfit(dir) == "" && !volume.InMemory(path) && !slices.ContainsFunc(real, holdsIt) {
			return dir, true
		}
	}
	return "", false
}
