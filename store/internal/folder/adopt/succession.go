//go:build linux

package adopt

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
)

// succession says which folder a directory is, and whose records it gets.
type succession struct {
	// entry is a new one unless known is set.
	entry
	known bool
	// replaced are the earlier folders that it has come from, which give their items up.
	replaced []entry
	// twin is the ID under which the directory was last adopted, when its disk was mounted elsewhere.
	// That folder's items are the newer ones, and it keeps them.
	twin string
	// isTakenOver is set if another store has last served the folder, as one that has been pulled.
	isTakenOver bool
}

// identify never replaces a folder that may still be somewhere else. With all,
// the directory need not have come from those that it replaces: their path is enough.
func (f *Folder) identify(ctx context.Context, all bool) (s succession, err error) {
	entries, err := listEntries(f.repo)
	if err != nil {
		return s, err
	}
	if s.entry, s.known = entryOf(entries, f.dir); !s.known {
		s.ID = newFolderID()
	} else if s.Path != f.path {
		s.MovedFrom = s.Path
	}
	s.Path = f.path
	for _, old := range entries {
		if s.known && old.ID != s.ID && old.ID == f.origin && old.Inode == s.Inode {
			s.twin = old.ID
		}
		// A backup may have been restored at another path.
		isOrigin := !s.known && (old.seemsToBe(f.dir) || old.ID == f.origin && !old.Released && !old.isServed())
		isOrigin = isOrigin || !s.known && old.Path == f.path && f.isRebuildOf(old)
		if old.ID == s.ID || !isOrigin && (!all || old.Path != f.path) {
			continue
		}
		if free, err := f.mayReplace(ctx, old); err != nil {
			return s, err
		} else if free {
			if s.replaced = append(s.replaced, old); old.Path != f.path {
				s.MovedFrom = old.Path
			}
			s.Since, s.HasSmallFiles = cmp.Or(s.Since, old.Since), s.HasSmallFiles || old.HasSmallFiles
		}
	}
	return s, nil
}

// isRebuildOf reports whether the directory has all the files of a folder's last version, as after a restore.
func (f *Folder) isRebuildOf(old entry) bool {
	version, err := history.Current(f.repo.Latest, old.ID)
	if err != nil || version.Files == 0 {
		return false
	}
	tree, err := history.NewPages().Open(f.repo.NewCached().Load, version)
	if err != nil {
		return false // the folder then stays apart, which loses nothing
	}
	for e, err := range tree.Entries(history.Top) {
		if err != nil {
			return false
		} else if !e.HasContent() {
			continue
		}
		if here, err := f.dir.LookAt(e.Path); err != nil || here.Size != e.Size || here.Mtime != e.Mtime {
			return false
		}
	}
	return true
}

// isServed reports whether the folder is mounted, if perhaps for the store of which this is a copy.
func (e entry) isServed() bool {
	mounts, _ := listMounts() // mayReplace meets the error again
	return mounts[e.Path].folder == e.ID
}

func (f *Folder) mayReplace(ctx context.Context, old entry) (bool, error) {
	if old.isForeign(f.repo) {
		return true, nil
	}
	if old.hasPathForID() {
		return f.hasTheLinksOf(old)
	}
	err := old.checkGone(ctx)
	if errors.Is(err, errNotGone) {
		return false, nil
	}
	return err == nil, err
}

// hasTheLinksOf recognises a folder of format 2, whose own inode is not known, by that of a stub.
func (f *Folder) hasTheLinksOf(old entry) (bool, error) {
	items, err := listItems(f.repo, old.ID)
	if err != nil || len(items) == 0 {
		return err == nil, err
	}
	if staging, err := f.dir.Stat(backing.RefOf(f.dir.Staging), ""); err != nil || staging.ID.Born == old.Since {
		return err == nil, err
	}
	err = f.dir.Walk(".", func(e backing.Entry, _ error) error {
		if s, isStub := e.Stub(); isStub && e.Nlink == 1 && items[stub.Key(s, e.ID, old.ID)] != nil {
			return fs.SkipAll
		}
		return nil
	})
	if errors.Is(err, fs.SkipAll) {
		return true, nil
	}
	return false, err
}

// commit records the folder, and in the same step gives it the items of the others.
func (s succession) commit(r *repo.Repo) error {
	if len(s.replaced) == 0 && s.twin == "" && !s.isTakenOver {
		return writeEntry(r, s.entry)
	}
	return commitCreating(r, func(commit *journal.Record) error {
		commit.Items = []journal.Item{s.item()}
		if s.isTakenOver { // its models are not those of its current version
			if err := history.Inherit(r.Indexed, commit, s.ID, s.ID); err != nil {
				return err
			}
		}
		for _, old := range s.replaced {
			commit.Removed = append(commit.Removed, journal.Item{Kind: stub.FolderKind, Key: old.ID})
			if err := history.Inherit(r.Indexed, commit, old.ID, s.ID); err != nil {
				return err
			}
		}
		for item, err := range r.Indexed.Items(stub.FileKind, "") {
			if err != nil {
				return err
			}
			meta, err := stub.Decode(item.Value)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(s.replaced, func(old entry) bool { return old.ID == meta.Owner() }) {
				commit.Removed = append(commit.Removed, journal.Item{Kind: stub.FileKind, Key: item.Key})
			} else if meta.Owner() != s.twin {
				continue
			}
			meta.FolderID = s.ID
			commit.Items = append(commit.Items, journal.Item{
				Kind: stub.FileKind, Key: stub.Rekey(item.Key, s.ID), Value: meta.Encode(), Layouts: item.Layouts,
			})
		}
		return nil
	})
}
