//go:build linux

package adopt

import (
	"context"
	"fmt"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/sys/disk"
)

// register claims the folder, and commits its settings.
func (f *Folder) register(ctx context.Context, options Options) error {
	_, known, err := findEntry(f.repo, f.path)
	if err != nil {
		return err
	}
	isFirst := !f.dir.WasAdopted()
	if err = f.check(ctx, known); err == nil && isFirst {
		err = checkUnused(f.dir)
	}
	if err != nil {
		return fmt.Errorf("cannot adopt %s: %w", f.path, err)
	}
	if err := f.claim(ctx); err != nil {
		return err
	}
	if !known {
		err = f.dir.Probe()
	}
	if err == nil {
		err = f.recordFolder(ctx, options.RestoreMissing, &options.Settings)
	}
	if err != nil && isFirst {
		if staged, listErr := f.dir.Staged(); listErr == nil && len(staged) == 0 {
			_ = f.dir.Unclaim() // the cause matters more
		}
	}
	if err != nil {
		return fmt.Errorf("cannot adopt %s: %w", f.path, err)
	}
	return nil
}

// recordFolder gives a claimed directory its ID, and records it with settings, which for a release are nil.
func (f *Folder) recordFolder(ctx context.Context, replaceAll bool, settings *Settings) error {
	f.origin = f.dir.Marker().Folder
	s, err := f.identify(ctx, replaceAll)
	if err != nil {
		return err
	}
	if s.Since == 0 {
		// By the file system's clock, which is coarser than ours.
		staging, err := f.dir.Stat(backing.RefOf(f.dir.Staging), "")
		if err != nil {
			return err
		}
		s.Since = staging.ID.Born
	}
	// before is the folder that the store has for the directory so far.
	before, recorded := s.entry, s.known
	if !s.known && len(s.replaced) > 0 {
		before, recorded = s.replaced[0], true
	}
	if settings != nil {
		s.Settings, s.Released = *settings, false
	} else {
		s.Settings, s.Released = before.Settings, before.Released || !recorded
	}
	err = f.commitSuccession(s)
	// A full store must still let a folder be mounted as it was, and be released.
	isAsBefore := recorded && !before.Released && before.equal(s.Settings)
	if disk.IsFull(err) && s.twin == "" && (settings == nil || isAsBefore) {
		s.entry, err = before, nil
	}
	if err != nil {
		return err
	}
	f.id, f.since = s.ID, s.Since
	if err := f.dir.Mark(f.dir.NewMarker(f.id, f.repo.Dir())); !disk.IsFull(err) {
		return err
	}
	return nil // the store knows the directory by its inode
}

func (f *Folder) commitSuccession(s succession) error {
	// The store has no inode before it exists.
	if f.repo.Format() == 0 {
		release, err := f.repo.LockToWrite()
		if err != nil {
			return err
		}
		release()
	}
	s.isTakenOver = s.known && s.Store != storeID(f.repo)
	s.location = locate(f.repo, f.dir, f.path)
	return s.commit(f.repo)
}
