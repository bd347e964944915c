package volume

import (
	"path/filepath"
	"slices"

	"tensorfs/store/realpath"
)

// StoreForAll returns a fit place for a store on the disk of one of paths, and outside them all.
func StoreForAll(paths []string) (dir string, found bool) {
	var real []string
	for _, path := range paths {
		if path, err := realpath.Existing(path); err == nil {
			real = append(real, path)
		}
	}
	for _, path := range real {
		dir, found := StoreBeside(path)
		holdsIt := func(path string) bool {
			inside, _ := filepath.Rel(path, dir)
			return filepath.IsLocal(inside)
		}
		if found && Unfit(dir) == "" && !InMemory(path) && !slices.ContainsFunc(real, holdsIt) {
			return dir, true
		}
	}
	return "", false
}
