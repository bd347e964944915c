//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/maintain"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/stub"
)

// Dropped counts the missing files that have been freed for good.
type Dropped struct {
	DroppedFiles int   `json:"dropped_files"`
	DroppedBytes int64 `json:"dropped_bytes"`
}

func (d *Dropped) add(size int64) {
	d.DroppedFiles, d.DroppedBytes = d.DroppedFiles+1, d.DroppedBytes+size
}

// DropMissing frees the missing files of the mounted folder at path, and those of earlier folders of that path that are gone.
func DropMissing(ctx context.Context, r *repo.Repo, path string) (Dropped, error) {
	status, err := StatusAt(ctx, r, path)
	if err != nil {
		return Dropped{}, err
	}
	// Only then is it known that the directory is the folder, and no copy of it.
	if !status.Mounted {
		return Dropped{}, fmt.Errorf("%s is not mounted", path)
	}
	var result Released
	var keys []string
	for _, m := range status.Missing {
		keys = append(keys, m.Record)
		result.add(m.Bytes)
	}
	if err := drop(ctx, r, keys); err != nil {
		return Dropped{}, err
	}
	_, err = releaseAbsent(ctx, r, path, status.ID, ReleaseOptions{DropMissing: true}, &result)
	return result.Dropped, err
}

func drop(ctx context.Context, r *repo.Repo, keys []string) error {
	var layouts []object.ID
	for _, key := range keys {
		item, err := r.Latest.Item(stub.FileKind, key)
		if err != nil {
			return err
		}
		layouts = append(layouts, item.Layouts...)
	}
	if err := dropRecords(r, keys); err != nil || len(keys) == 0 {
		return err
	}
	_, err := maintain.Reclaim(ctx, r, layouts)
	return err
}

// releaseAbsent releases the folders that have had path and are not there any more: all but the one with the ID present.
func releaseAbsent(ctx context.Context, r *repo.Repo, path, present string, options ReleaseOptions, result *Released) (found bool, err error) {
	entries, err := listEntries(r)
	for _, e := range entries {
		if e.Path == path && e.ID != present {
			found, err = true, errors.Join(err, releaseGone(ctx, r, e, options, result))
		}
	}
	return found, err
}

// releaseGone is the release of a folder whose directory is not there, so that all its files are missing.
func releaseGone(ctx context.Context, r *repo.Repo, e entry, options ReleaseOptions, result *Released) error {
	records, err := listRecords(r, e.ID)
	if err != nil {
		return err
	}
	var only Dropped
	var copied []string
	for key, seen := range records {
		if held, err := isHeldByAnother(r, key, e.ID); err != nil {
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
	if err := drop(ctx, r, copied); err != nil {
		return err
	}
	return forget(ctx, r, e.ID, &survey{records: records}, options.DropMissing, result)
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
	case force, restored && e.Store != storeID(r): // another machine's disk will never be here
		return "", nil
	}
	return doubt.reason + ": mount that, or if the folder is lost for good, release it with --drop-missing --force", nil
}

// isHeldByAnother reports whether a copy of a record's stub has a record in another folder.
func isHeldByAnother(r *repo.Repo, key, folderID string) (bool, error) {
	s, isStub := stub.OfKey(key)
	if !isStub {
		return false, nil
	}
	for item, err := range r.Latest.Items(stub.FileKind, s.String()+"/") {
		if err != nil {
			return false, err
		}
		if record, err := stub.Decode(item.Value); err != nil || record.Owner() != folderID {
			return err == nil, err
		}
	}
	return false, nil
}

// forget removes a folder from the store, unless that keeps files of it. It drops only what s has found missing.
func forget(ctx context.Context, r *repo.Repo, id string, s *survey, dropMissing bool, result *Released) error {
	records, err := listRecords(r, id)
	if err != nil {
		return err
	}
	var keys []string
	for key := range records {
		if seen := s.records[key]; dropMissing && seen != nil && s.isMissing(seen) {
			keys = append(keys, key)
			result.add(seen.size)
		}
	}
	if err := drop(ctx, r, keys); err != nil {
		return err
	}
	if kept := len(records) - len(keys); kept > 0 {
		result.Missing += kept
		return changeEntry(r, id, func(e *entry) { e.Released = true })
	}
	return r.Commit(func(commit *journal.Record) error {
		commit.Removed = []journal.Item{{Kind: stub.FolderKind, Key: id}}
		return nil
	})
}
