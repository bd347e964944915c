//go:build linux

package folder

import (
	"cmp"
	"context"

	"tensorfs/store"
	"tensorfs/store/internal/folder/adopt"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/realpath"
)

// Reserved is the one name that adopting adds to a folder. The mount answers to it, but does not list it.
const Reserved = adopt.Reserved

// The Settings with which the command adopts a folder unless it is told otherwise.
const (
	DefaultMinSize               = adopt.DefaultMinSize
	DefaultMinSizeWithoutTensors = adopt.DefaultMinSizeWithoutTensors
)

// ErrNotAdopted occurs when the store knows no folder at a path.
var ErrNotAdopted = adopt.ErrNotAdopted

type (
	// Adopted is a folder that a store knows: its ID, Path and Settings. Released is set once a release has begun.
	Adopted = adopt.Adopted
	// Status is the state of a folder: its Plain and Stored size, and the files
	// that are Waiting, LeftAlone or Missing, or have Damage.
	Status = adopt.Status
	// Note gives a Reason for one Path in a folder.
	Note = adopt.Note
	// Missing is an absorbed file whose stub has vanished beneath the mount. The store keeps its content.
	Missing = adopt.Missing
	// ReleaseOptions adjusts Release. Unmount, if set, is called once it is known that
	// the files will fit. DropMissing frees the content of Missing files, with Force also if they may still be needed.
	// DryRun changes nothing.
	ReleaseOptions = adopt.ReleaseOptions
	// Released is the result of Release. Its Problems name the stubs that are left.
	Released = adopt.Released
	// Dropped counts the missing files that have been freed for good.
	Dropped = adopt.Dropped
	// Process is one that is Beneath a folder's mount.
	Process = adopt.Process
	// WorseStore gives the Reason why files would be worse off in a store than in their folder, and perhaps a Better place.
	WorseStore = adopt.WorseStore
)

// List returns the store's folders, in the order of paths.
func List(s *store.Store) ([]Adopted, error) {
	return on(context.Background(), s, "/", func(r *repo.Repo, _ string) ([]Adopted, error) {
		return adopt.List(r)
	})
}

// Find returns the folder at path, which need not exist any more, or fails with ErrNotAdopted.
// Even then the result has the real Path, and for a copy of a folder the ID and Settings of the original.
func Find(s *store.Store, path string) (Adopted, error) {
	return on(context.Background(), s, path, adopt.Find)
}

// StoreOf returns the directory of the store that this user has adopted the folder at path with, if that is there.
func StoreOf(path string) (dir string, found bool) { return adopt.StoreOf(path) }

// SharesDisk reports whether the store lies on the file system of the folder at path.
func SharesDisk(s *store.Store, path string) bool { return volume.SameFileSystem(s.Dir(), path) }

// Precheck says quickly why Adopt would refuse a directory that is new to the store.
// For a store that the user has not chosen, it may also fail with a WorseStore.
func Precheck(ctx context.Context, s *store.Store, path string, storeIsChosen bool) error {
	_, err := on(ctx, s, path, func(r *repo.Repo, path string) (any, error) { return nil, adopt.Precheck(r, path, storeIsChosen) })
	return err
}

// Estimate returns the Status that a directory would have once it was adopted, or
// the error with which Adopt would refuse it. It encodes every file that would be
// absorbed, and changes nothing. Stored leaves out what the store has already.
func Estimate(ctx context.Context, s *store.Store, path string, settings Settings, report store.Progress) (Status, error) {
	return on(ctx, s, path, func(r *repo.Repo, path string) (Status, error) {
		return adopt.Estimate(ctx, r, path, settings, report)
	})
}

// StatusOf describes the folder at path, mounted or not.
func StatusOf(ctx context.Context, s *store.Store, path string) (Status, error) {
	return on(ctx, s, path, func(r *repo.Repo, path string) (Status, error) {
		return adopt.StatusAt(ctx, r, path)
	})
}

// Describe is StatusOf for a folder of List, whose path another may have by now. It asks
// none of the mounts on the paths in stopped. Even with an error, the result names the folder.
func Describe(ctx context.Context, s *store.Store, adopted Adopted, stopped []string) (Status, error) {
	status, err := on(ctx, s, "/", func(r *repo.Repo, _ string) (Status, error) {
		return adopt.StatusOf(ctx, r, adopted.ID, stopped)
	})
	if err != nil {
		return adopt.NewStatus(adopted), err
	}
	return status, nil
}

// Configure changes the settings of the folder at path. A running Run takes them up with its next round.
func Configure(ctx context.Context, s *store.Store, path string, settings Settings) error {
	_, err := on(ctx, s, path, func(r *repo.Repo, path string) (any, error) { return nil, adopt.Configure(r, path, settings) })
	return err
}

// DropMissing frees, for good, the content of the files that are Missing from the mounted folder at path.
// Without force it refuses if it finds one of their stubs on a local disk.
func DropMissing(ctx context.Context, s *store.Store, path string, force bool) (Dropped, error) {
	return on(ctx, s, path, func(r *repo.Repo, path string) (Dropped, error) {
		return adopt.DropMissing(ctx, r, path, force)
	})
}

// Release turns each stub of the folder at path into a plain file again. It needs no
// FUSE, and goes on where an earlier one has stopped. A file that cannot be read stays a stub.
func Release(ctx context.Context, s *store.Store, path string, options ReleaseOptions) (Released, error) {
	return on(ctx, s, path, func(r *repo.Repo, path string) (Released, error) {
		return adopt.Release(ctx, r, path, options, nil)
	})
}

// NameToRelease returns the path of a folder of List, or its ID if it is not there.
// isOurs is false for another store's folder, which this one has pulled or is a copy of.
func NameToRelease(s *store.Store, adopted Adopted) (name string, isOurs bool) {
	isOurs = true
	name, _ = on(context.Background(), s, "/", func(r *repo.Repo, _ string) (name string, _ error) {
		name, isOurs = adopt.NameToRelease(r, adopted)
		return name, nil
	})
	return cmp.Or(name, adopted.Path), isOurs // Release meets any error again
}

// ReleaseByID is Release for a folder that is Absent, and whose path another may have by now.
func ReleaseByID(ctx context.Context, s *store.Store, id string, options ReleaseOptions) (Released, error) {
	return on(ctx, s, "/", func(r *repo.Repo, _ string) (Released, error) {
		return adopt.ReleaseByID(ctx, r, id, options)
	})
}

// on calls fn with the real path of a folder.
func on[T any](ctx context.Context, s *store.Store, path string, fn func(r *repo.Repo, path string) (T, error)) (result T, err error) {
	path, err = realpath.Of(path)
	if err != nil {
		return result, err
	}
	r, err := adopt.OpenStore(s.Dir())
	if err != nil {
		return result, err
	}
	defer r.Close()
	return fn(r.Until(ctx), path)
}
