//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/folder/trash"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// Dropped counts the missing files that have been freed for good.
type Dropped struct {
	DroppedFiles int   `json:"dropped_files"`
	DroppedBytes int64 `json:"dropped_bytes"`
}

func (d *Dropped) add(size int64) {
	d.DroppedFiles, d.DroppedBytes = d.DroppedFiles+1, d.DroppedBytes+size
}

// DropMissing frees the missing files of the mounted folder at path. Without force it first searches for their stubs.
func DropMissing(ctx context.Context, r *repo.Repo, path string, force bool) (Dropped, error) {
	status, err := StatusAt(ctx, r, path)
	if err != nil {
		return Dropped{}, err
	}
	// Only then is it known that the directory is the folder, and no copy of it.
	if !status.Mounted {
		return Dropped{}, fmt.Errorf("%s is not mounted", path)
	}
	missing := map[string]int64{}
	for _, m := range status.Missing {
		missing[m.Record] = m.Bytes
	}
	var dropped Dropped
	// The current version must not have them any more.
	if err := askToCommit(ctx, status.Path, capture.Removals); err != nil {
		return dropped, err
	}
	err = dropped.drop(ctx, r, status.ID, missing, force)
	return dropped, err
}

// drop takes the sizes of missing files by their keys, and counts them once they are gone.
func (d *Dropped) drop(ctx context.Context, r *repo.Repo, folderID string, missing map[string]int64, force bool) error {
	if !force {
		if err := checkNoStrays(ctx, r, missing); err != nil {
			return err
		}
	}
	if err := drop(ctx, r, folderID, slices.Collect(maps.Keys(missing))); err != nil {
		return err
	}
	for _, size := range missing {
		d.add(size)
	}
	return nil
}

// drop frees the files that have these keys, and the old versions that hold them.
func drop(ctx context.Context, r *repo.Repo, folderID string, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	var layouts []object.ID
	for _, key := range keys {
		item, err := r.Latest.Item(stub.FileKind, key)
		if err != nil {
			return err
		}
		layouts = append(layouts, item.Layouts...)
	}
	if err := trash.DropHolders(r, folderID, layouts); err != nil {
		return err
	}
	if err := r.RemoveItems(removals(keys)); err != nil {
		return err
	}
	return despiteDamage(slog.Default(), trash.Free(ctx, r, 0))
}

// releaseAbsent releases the folders that are not there any more, and have name as their path or ID.
func releaseAbsent(ctx context.Context, r *repo.Repo, name string, options ReleaseOptions, result *Released) error {
	entries, err := listEntries(r)
	if err != nil {
		return err
	}
	found := false
	for _, e := range entries {
		if e.Path == name || e.shownID() == name {
			found, err = true, errors.Join(err, releaseGone(ctx, r, e, options, result))
		}
	}
	if found {
		return err
	}
	if moved, found := first(entries, func(e entry) bool { return e.MovedFrom == name }); found {
		if result.MovedTo = moved.Path; options.DryRun {
			return nil
		}
		return changeEntry(r, moved.ID, func(e *entry) { e.MovedFrom = "" })
	}
	if above, found := first(entries, func(e entry) bool { return contains(e.Path, name) }); found {
		return fmt.Errorf("%s %w, but lies in one: %s", name, ErrNotAdopted, above.Path)
	}
	return fmt.Errorf("%s %w", name, ErrNotAdopted)
}

// ReleaseByID is Release for a folder that is not at its path, which another may have by now.
func ReleaseByID(ctx context.Context, r *repo.Repo, id string, options ReleaseOptions) (Released, error) {
	result := Released{Problems: []Note{}}
	err := releaseAbsent(ctx, r, id, options, &result)
	return result, err
}

// NameToRelease returns the path of a folder, or its ID if it is not there. isOurs is false if it then is another store's.
func NameToRelease(r *repo.Repo, adopted Adopted) (name string, isOurs bool) {
	e, _, _ := readEntry(r.Latest, adopted.ID) // the release meets any error again
	there, found, _ := findEntry(r, adopted.Path)
	if _, err := os.Lstat(adopted.Path); found && there.ID == adopted.ID && !isAbsent(err) {
		return adopted.Path, true
	}
	return e.shownID(), !e.isForeign(r)
}

// releaseGone is the release of a folder whose directory is not there, so that all its files are missing.
func releaseGone(ctx context.Context, r *repo.Repo, e entry, options ReleaseOptions, result *Released) error {
	items, err := listItems(r, e.ID)
	if err != nil {
		return err
	}
	var only Dropped
	var copied []string
	for key, seen := range items {
		if held, err := hasItem(r, key, func(_ string, other *stub.Metadata) bool { return other.Owner() != e.ID }); err != nil {
			return err
		} else if held {
			copied = append(copied, key)
		} else {
			only.add(seen.size)
		}
	}
	if doubt, err := e.doubtGone(ctx, r, len(copied) > 0, options.Force); err != nil {
		return err
	} else if doubt != "" {
		return fmt.Errorf("cannot release %s, of which the store holds %s (%s) that no other folder has: %s",
			e.Path, english.Plural(only.DroppedFiles, "file", ""), humanize.IBytes(uint64(only.DroppedBytes)), doubt)
	}
	// Its last version has all that is left of the files that stayed plain.
	last, err := history.Current(r.Latest, e.ID)
	if err != nil {
		return err
	}
	if !options.DropMissing {
		result.Missing += max(last.Files-len(items), 0)
	}
	if options.DryRun && options.DropMissing {
		result.Dropped = only
		return nil
	} else if options.DryRun {
		result.Missing += only.DroppedFiles
		return nil
	}
	if err := r.RemoveItems(removals(copied)); err != nil {
		return err
	}
	return forget(ctx, r, e.ID, &scan{items: items}, options, result)
}

// doubtGone returns why an absent folder may still need its content, or "".
func (e entry) doubtGone(ctx context.Context, r *repo.Repo, restored, force bool) (string, error) {
	err := e.checkGone(ctx)
	doubt, inDoubt := errors.AsType[elsewhere](err)
	switch {
	case !inDoubt:
		return "", err
	case doubt.found:
		return doubt.reason, nil
	case force, restored && e.isForeign(r): // another machine's disk will never be here
		return "", nil
	}
	return doubt.reason + "; `tensorfs adopt --restore-missing` on a new directory there gives its files back, and --drop-missing --force frees them for good", nil
}

// hasItem reports whether the stub of key has an item that passes a test.
func hasItem(r *repo.Repo, key string, test func(key string, meta *stub.Metadata) bool) (bool, error) {
	s, isStub := stub.OfKey(key)
	if !isStub {
		return false, nil
	}
	for item, err := range r.Latest.Items(stub.FileKind, s.String()+"/") {
		if err != nil {
			return false, err
		}
		if meta, err := stub.Decode(item.Value); err != nil || !meta.Spare && test(item.Key, meta) {
			return err == nil, err
		}
	}
	return false, nil
}

// forget removes a folder from the store, unless that keeps files of it. It drops only what s has found missing.
func forget(ctx context.Context, r *repo.Repo, id string, s *scan, options ReleaseOptions, result *Released) error {
	items, err := listItems(r, id)
	if err != nil {
		return err
	}
	missing := map[string]int64{}
	for key := range items {
		if seen := s.items[key]; options.DropMissing && seen != nil && s.isMissing(seen) {
			missing[key] = seen.size
		}
	}
	if err := result.drop(ctx, r, id, missing, options.Force); err != nil {
		return err
	}
	if result.Missing += len(items) - len(missing); result.Missing > 0 {
		return changeEntry(r, id, func(e *entry) { e.Released = true })
	}
	if err := forgetVersions(r, id, result); err != nil {
		return err
	}
	if err := despiteDamage(slog.Default(), trash.Free(ctx, r, 0)); err != nil {
		return err
	}
	return r.RemoveItems([]journal.Item{{Kind: stub.FolderKind, Key: id}})
}

func forgetVersions(r *repo.Repo, id string, result *Released) error {
	versions, err := history.Versions(r.Latest, id)
	if err != nil {
		return err
	}
	result.OldVersions += max(len(versions)-1, 0)
	return trash.Forget(r, id)
}
