package store

import "tensorfs/store/internal/model/names"

// CheckName reports why name cannot be the name of a model, or nil.
func CheckName(name string) error { return names.CheckValid(name) }

// Tag makes name, independently of any other, show the version that ref means.
// If name exists, that is its new version. A model in a folder so outlasts its files.
func (s *Store) Tag(ref, name string) (tagged Version, err error) {
	return names.Tag(s.repo, ref, name)
}

// Renamed is a name that Rename has changed From one To another.
type Renamed = names.Renamed

// Rename gives a name, or all names under a prefix, new ones in one step. They
// keep their histories. A name goes under a to that ends in a slash, as a file
// goes into a directory. If any new name exists, nothing is renamed.
func (s *Store) Rename(from, to string) ([]Renamed, error) { return names.Rename(s.repo, from, to) }

// RemoveOptions adjusts Remove and Prune.
type RemoveOptions struct {
	// DryRun only reports what would be removed.
	DryRun bool
}

// Remove removes every version of NAME, or one with NAME@ID, and returns them.
// Until GC, Tag brings one back by its ID. A model in a folder goes only with its files.
func (s *Store) Remove(ref string, options RemoveOptions) ([]Version, error) {
	return names.Remove(s.repo, ref, options.DryRun)
}

// Prune removes the names under prefix, which ends in a slash, except the last
// keep. Names that differ only in their numbers, as a run's steps do, are in the
// order of those; any others in the order in which they were last added to.
func (s *Store) Prune(prefix string, keep int, options RemoveOptions) ([]Version, error) {
	return names.Prune(s.repo, prefix, keep, options.DryRun)
}
