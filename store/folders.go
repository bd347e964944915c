package store

import (
	"slices"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/realpath"
)

// WithFolders returns the same store, except that of its adopted folders it shows only those
// at paths, which may be none: their models, the objects in those, and their figures. It is for
// showing a store to others, who then get every file of those models, whatever its mode.
// Closing one closes both.
func (s *Store) WithFolders(paths ...string) *Store {
	var shown []string
	for _, path := range paths {
		shown = append(shown, realpath.Key(path))
	}
	return s.within(func(folder string) bool { return slices.Contains(shown, folder) })
}

// WithAllFolders returns the same store with all of its adopted folders, as Open does.
func (s *Store) WithAllFolders() *Store { return s.within(names.AllFolders) }

// HasFolder reports whether the store knows an adopted folder at path, as WithFolders needs.
func (s *Store) HasFolder(path string) (bool, error) {
	path = realpath.Key(path)
	for item, err := range s.repo.Latest.Items(stub.FolderKind, "") {
		if err != nil || stub.FolderPath(item.Key, item.Value) == path {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *Store) within(scope names.Scope) *Store {
	same := *s
	same.shown = s.shown.WithFolders(s.repo, scope)
	return &same
}
