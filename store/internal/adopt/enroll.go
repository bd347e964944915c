//go:build linux

package adopt

import (
	"context"
	"fmt"

	"tensorfs/store/internal/beneath"
	"tensorfs/store/internal/disk"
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
		err = f.enroll(ctx, options.RestoreMissing, &options.Settings)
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

// enroll gives a claimed directory its ID, and records it with settings, which for a release are nil.
func (f *Folder) enroll(ctx context.Context, replaceAll bool, settings *Settings) error {
	was, known, replaced, err := f.identify(ctx, replaceAll)
	if err != nil {
		return err
	}
	if was.Since == 0 {
		// By the file system's clock, which is coarser than ours.
		staging, err := f.dir.Stat(beneath.RefOf(f.dir.Staging), "")
		if err != nil {
			return err
		}
		was.Since = staging.ID.Born
	}
	e := was
	if settings != nil {
		e.Settings, e.Released = *settings, false
	} else if !known && len(replaced) > 0 {
		e.Settings, e.Released = replaced[0].Settings, replaced[0].Released
	} else if !known {
		e.Released = true
	}
	err = f.commitEntry(e, replaced)
	if disk.IsFull(err) {
		// A full store must still let a folder be mounted as it was, and be released.
		if !known && len(replaced) > 0 {
			was, known = replaced[0], true
		}
		if settings == nil || known && !was.Released && was.equal(e.Settings) {
			e, err = was, nil
		}
	}
	if err != nil {
		return err
	}
	f.id, f.since = e.ID, e.Since
	if err := f.dir.Mark(f.dir.NewMarker(f.id, f.repo.Dir())); !disk.IsFull(err) {
		return err
	}
	return nil // the store knows the directory by its inode
}

func (f *Folder) commitEntry(e entry, replaced []entry) error {
	// The store has no inode before it exists.
	if f.repo.Format() == 0 {
		release, err := f.repo.LockToWrite()
		if err != nil {
			return err
		}
		release()
	}
	e.location = locate(f.repo, f.dir, f.path)
	return replace(f.repo, e, replaced)
}
