//go:build linux

package adopt

import (
	"fmt"

	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/volume"
)

// WorseStore occurs when files would be worse off in the store than in their folder.
type WorseStore struct {
	// Reason completes "the store ...".
	Reason string
	// Better is a place for a store that would do, or "".
	Better string
}

func (w WorseStore) Error() string { return "the store " + w.Reason }

// Precheck says quickly why Adopt would refuse a directory that is new to the store.
// For a store that the user has not chosen, it may also fail with a WorseStore.
func Precheck(r *repo.Repo, path string, storeIsChosen bool) error {
	f, err := open(r, path, nil, nil)
	if err != nil {
		return err
	}
	defer f.Close()
	checks := []func() error{f.checkPlace, f.checkNesting, f.checkFileSystem}
	if !storeIsChosen {
		checks = append(checks, f.checkStoreIsNoWorse)
	}
	if !f.dir.WasAdopted() {
		checks = append(checks, func() error { return checkUnused(f.dir) })
	}
	if err := firstFailure(checks...); err != nil {
		return fmt.Errorf("cannot adopt %s: %w", path, err)
	}
	return nil
}

func (f *Folder) checkStoreIsNoWorse() error {
	reason := volume.Worse(f.repo.Dir(), f.path)
	if reason == "" {
		return nil
	}
	// Only the store that has their bytes will do for stubs.
	if known, unknown, err := f.sampleStubs(); err != nil || known+unknown != "" {
		return err
	}
	better, found := volume.StoreBeside(f.path)
	if !found || volume.InMemory(existingPart(better)) {
		better = ""
	}
	return WorseStore{reason, better}
}
