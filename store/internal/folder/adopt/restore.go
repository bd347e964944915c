//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/restore"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/realpath"
)

// Restore brings back path, which is or lies in a folder. hook, which may be nil, sees each step that writes.
func Restore(ctx context.Context, r *repo.Repo, path string, options restore.Options, hook disk.Hook) (restore.Restored, error) {
	plan, err := planRestore(ctx, r, path, options)
	defer func() { plan.Close() }()
	// A copy of a store may have an index that is torn, or that does not fit its packs.
	var passedOver error
	if repo.NeedsReindex(err) || errors.Is(err, chunks.ErrDamaged) && (plan == nil || !hasOwnFolderAt(r, path)) {
		rebuilt, rebuildErr := r.Rebuilt()
		if rebuildErr != nil {
			return restore.Restored{}, errors.Join(err, rebuildErr)
		}
		defer rebuilt.Close()
		if errors.Is(err, chunks.ErrDamaged) && hasOwnFolderAt(r, path) {
			passedOver = err
		}
		if other, otherErr := planRestore(ctx, rebuilt, path, options); plan == nil || otherErr == nil {
			plan.Close()
			plan, err = other, otherErr
		} else {
			other.Close()
		}
	}
	if plan == nil {
		return restore.Restored{}, err
	}
	result, err := plan.Run(ctx, hook) // it names what is damaged, and restores the rest
	if passedOver != nil {
		result.Problems = append(result.Problems, fmt.Sprintf("a later version could not be read: %v: run `tensorfs verify`", passedOver))
	}
	return result, err
}

// hasOwnFolderAt is false for a copy of the store, in which a version that is incomplete was only caught on its way in.
func hasOwnFolderAt(r *repo.Repo, path string) bool {
	folders, _, err := findPlace(r, path, false)
	return err == nil && folders[0].Store == storeID(r)
}

// planRestore returns a plan together with an ErrDamaged if only some of its files are whole.
func planRestore(ctx context.Context, r *repo.Repo, path string, options restore.Options) (*restore.Plan, error) {
	e, h, err := historyAt(r, path, options.Version)
	if err != nil {
		return nil, err
	}
	if options.To != "" {
		to, err := realpath.Of(options.To)
		if err != nil {
			return nil, err
		}
		if contains(r.Dir(), to) {
			return nil, fmt.Errorf("%s is part of the store: choose another directory", to)
		}
		return h.Plan(ctx, restore.Target{Dir: to, IsElsewhere: true}, options)
	}
	mounts, err := listMounts()
	if err != nil {
		return nil, err
	}
	m, isMounted := mounts[e.Path]
	_, err = os.Lstat(filepath.Join(e.Path, Reserved))
	if isMounted && err != nil {
		return nil, fmt.Errorf("cannot restore into %s: %w", e.Path, errDied)
	} else if !isMounted && err == nil {
		return nil, fmt.Errorf("%s is not mounted: run `tensorfs adopt` on it first, or restore to another place with --to", e.Path)
	}
	// Whoever has put a link there would choose where root writes.
	if now := realpath.Key(e.Path); now != e.Path {
		return nil, fmt.Errorf("a link now leads from %s to %s: choose the place with --to", e.Path, now)
	}
	target := restore.Target{Dir: e.Path, TakesStubs: isMounted && m.serves(r, e)}
	plan, err := h.Plan(ctx, target, options)
	// What is about to be overwritten gets a version first. The plan keeps its own from expiring meanwhile.
	if plan != nil && options.Force && isMounted {
		if err := askToCommit(ctx, e.Path, capture.Everything); err != nil {
			plan.Close()
			return nil, fmt.Errorf("cannot keep what would be overwritten in %s: %w; --to restores to another place", e.Path, err)
		}
	}
	return plan, err
}
