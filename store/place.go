package store

import (
	"tensorfs/store/internal/userfiles/volume"
)

// Unfit says why the store's place is a poor one for the only copy of a file, or returns "".
// The reason completes "the store ...". It knows overlayfs and network file systems.
func (s *Store) Unfit() string { return volume.Unfit(s.Dir()) }

// DirBeside suggests where this user could keep a store that is fit for the files at paths:
// on the disk of one of them, and outside them all.
func DirBeside(paths ...string) (dir string, found bool) {
	return volume.StoreForAll(paths)
}

// SharesDiskWith reports whether path lies on the store's file system.
func (s *Store) SharesDiskWith(path string) bool { return volume.SameFileSystem(s.Dir(), path) }
