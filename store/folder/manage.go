//go:build linux

package folder

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store"
	"tensorfs/store/internal/adopt"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/stub"
)

// Reserved is the one name that adopting adds to a folder. The mount answers to it, but does not list it.
const Reserved = adopt.Reserved

// ErrNotAdopted occurs when the store knows no folder at a path.
var ErrNotAdopted = adopt.ErrNotAdopted

type (
	// Adopted is a folder that a store knows: its Path and Settings. Released is set once a release has begun.
	Adopted = adopt.Adopted
	// Status is the state of a folder: its Plain and Stored size, and the files
	// that are Waiting, LeftAlone or Missing, or have Damage.
	Status = adopt.Status
	// Note gives a Reason for one Path in a folder.
	Note = adopt.Note
	// Missing is an absorbed file whose stub has vanished beneath the mount. The store keeps its content.
	Missing = adopt.Missing
	// ReleaseOptions adjusts Release. Unmount, if set, is called once it is known that
	// the files will fit. DropMissing frees the content of Missing files.
	ReleaseOptions = adopt.ReleaseOptions
	// Released is the result of Release. Its Problems name the stubs that are left.
	Released = adopt.Released
)

// List returns the store's folders, in the order of paths.
func List(s *store.Store) (folders []Adopted, err error) {
	for item, err := range s.Items(stub.FolderKind, "") {
		if err != nil {
			return nil, err
		}
		adopted, err := adopt.Describe(item)
		if err != nil {
			return nil, err
		}
		folders = append(folders, adopted)
	}
	return folders, nil
}

// Find returns the folder at path, which need not exist any more, or fails with
// ErrNotAdopted. Even then the result has the real Path.
func Find(s *store.Store, path string) (Adopted, error) {
	path, err := adopt.RealPath(path)
	if err != nil {
		return Adopted{}, err
	}
	item, err := s.Item(stub.FolderKind, path)
	if errors.Is(err, store.ErrNotFound) {
		return Adopted{Path: path}, fmt.Errorf("%s %w", path, ErrNotAdopted)
	} else if err != nil {
		return Adopted{}, err
	}
	return adopt.Describe(item)
}

// Estimate returns the Status that a directory would have once it was adopted, or
// the error with which Adopt would refuse it. It encodes every file that would be
// absorbed, and changes nothing. Stored leaves out what the store has already.
func Estimate(ctx context.Context, s *store.Store, path string, settings Settings, report store.Progress) (status Status, err error) {
	err = on(ctx, s, path, func(r *repo.Repo, path string) error {
		status, err = adopt.Estimate(ctx, r, path, settings, report)
		return err
	})
	return status, err
}

// StatusOf describes the folder at path, mounted or not.
func StatusOf(ctx context.Context, s *store.Store, path string) (status Status, err error) {
	err = on(ctx, s, path, func(r *repo.Repo, path string) error {
		status, err = adopt.StatusOf(ctx, r, path)
		return err
	})
	return status, err
}

// Configure changes the settings of the folder at path. A running Tend takes them up with its next round.
func Configure(ctx context.Context, s *store.Store, path string, settings Settings) error {
	return on(ctx, s, path, func(r *repo.Repo, path string) error { return adopt.Configure(r, path, settings) })
}

// DropMissing frees, for good, the content of the files that are Missing from the folder at path.
func DropMissing(ctx context.Context, s *store.Store, path string) error {
	return on(ctx, s, path, func(r *repo.Repo, path string) error {
		status, err := adopt.StatusOf(ctx, r, path)
		if err != nil {
			return err
		}
		return adopt.Drop(ctx, r, status.Missing)
	})
}

// Release turns each stub of the folder at path into a plain file again. It needs no
// FUSE, and goes on where an earlier one has stopped. A file that cannot be read stays a stub.
func Release(ctx context.Context, s *store.Store, path string, options ReleaseOptions) (released Released, err error) {
	err = on(ctx, s, path, func(r *repo.Repo, path string) error {
		released, err = adopt.Release(ctx, r, path, options, nil)
		return err
	})
	return released, err
}

// on calls fn with the real path of a folder.
func on(ctx context.Context, s *store.Store, path string, fn func(r *repo.Repo, path string) error) error {
	path, err := adopt.RealPath(path)
	if err != nil {
		return err
	}
	r, err := adopt.OpenStore(s.Dir())
	if err != nil {
		return err
	}
	defer r.Close()
	return fn(r.Until(ctx), path)
}
