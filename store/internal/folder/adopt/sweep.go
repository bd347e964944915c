//go:build linux

package adopt

import (
	"context"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/folder/trash"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/volume"
)

// itemsPerCommit keeps journal records small.
const itemsPerCommit = 512

// recover readies a folder that may have crashed, or been changed while it was not mounted.
func (f *Folder) recover(ctx context.Context) error {
	if err := f.dir.Recover(); err != nil {
		return err
	}
	if err := f.replacePlaceholders(); err != nil {
		return err
	}
	if err := f.clearStaging(ctx, ""); err != nil {
		return err
	}
	s, err := f.sweep(ctx)
	if err == nil && len(s.linked) > 0 {
		if err = f.separate(s.linked); err == nil {
			_, err = f.sweep(ctx)
		}
	}
	if disk.IsFull(err) {
		f.log.Warn("the records are not up to date", "error", err)
		return nil // a full disk must mount, or nothing could be removed
	}
	return err
}

// clearStaging removes all but stubs, of what starts with prefix.
func (f *Folder) clearStaging(ctx context.Context, prefix string) error {
	staged, err := f.dir.Staged()
	if err != nil {
		return err
	}
	for _, e := range staged {
		f.mu.Lock()
		isInUse := f.preparing[e.Path]
		f.mu.Unlock()
		if _, isStub := e.Stub(); isStub || isInUse || !strings.HasPrefix(e.Path, prefix) {
			continue
		}
		if e.IsFile() && strings.HasPrefix(e.Path, backing.Old) {
			err = f.removeOrRescue(ctx, e)
		} else {
			err = f.dir.Remove(e.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removeOrRescue removes a displaced file that cannot go back only if the store holds its very bytes.
func (f *Folder) removeOrRescue(ctx context.Context, e backing.Entry) error {
	for item, err := range f.repo.Latest.Items(stub.FileKind, "") {
		if err != nil {
			return err
		}
		meta, err := stub.Decode(item.Value)
		if err != nil {
			return err
		}
		if meta.Owner() == f.id && meta.Ino == f.number(e.ID) && meta.Size == e.Size && f.isStored(ctx, e, item.Layouts) {
			return f.dir.Remove(e.Path)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	name, err := f.dir.Rescue(e.Path)
	f.log.Warn("a file was written to while it was being absorbed, and has lost its place", "now", name)
	return err
}

// isStored runs the proof on a staged file.
func (f *Folder) isStored(ctx context.Context, staged backing.Entry, layouts []object.ID) bool {
	ref, err := backing.RefOf(f.dir.Staging).Child(staged.Path)
	if err != nil || len(layouts) != 1 {
		return false
	}
	defer ref.Close()
	lease, err := leaseOn(ref)
	if err != nil {
		return false
	}
	defer lease.Close()
	extent, err := volume.ExtentOf(f.repo.Dir())
	return err == nil && proveStored(ctx, f.repo, extent, layouts[0], lease) == nil
}

// separate makes each name of a hard-linked stub a copy, as a swap replaces only one name.
func (f *Folder) separate(linked []backing.Entry) error {
	for _, e := range linked {
		if err := f.relink(e, e.Target); err != nil {
			return err
		}
	}
	return nil
}

// relink replaces a link with a new one.
func (f *Folder) relink(e backing.Entry, target string) error {
	staged, done := f.stage(backing.New)
	defer done()
	if _, err := f.dir.Link(staged, target, e.Attr); err != nil {
		return err
	}
	return f.swap(staged, e.ID, at(e.Path), nil, func() {})
}

func at(path string) func() (string, error) { return func() (string, error) { return path, nil } }

// sweep brings the items in line with a new scan. Every stub gets an item
// of its own before any goes, so content lives while a stub names it. The stubs
// that are left in s.removed stay staged until the trash has been seen to.
func (f *Folder) sweep(ctx context.Context) (*scan, error) {
	f.scanning.Lock()
	defer f.scanning.Unlock()
	s, err := f.scan(ctx)
	if err != nil {
		return nil, err
	}
	drop, err := f.updateItems(ctx, s)
	if err != nil {
		return nil, err
	}
	if s.mayMissStubs {
		s.removed = nil
	}
	var released []backing.Entry
	for _, e := range s.removed {
		key := f.keyOf(e)
		if seen := s.items[key]; seen != nil && seen.inFolder {
			if err := f.dir.Remove(e.Path); err != nil {
				return nil, err
			}
			s.linked = slices.DeleteFunc(s.linked, func(l backing.Entry) bool { return l.ID == e.ID && l.Nlink == 2 })
			continue
		} else if seen != nil {
			drop = append(drop, key)
		}
		released = append(released, e)
	}
	s.removed = released
	drop = append(drop, s.replacedByEquals()...)
	if len(drop) == 0 {
		return s, nil
	}
	// Or a power cut could bring back a stub whose content is gone.
	if err := f.dir.SyncAll(); err != nil {
		return nil, err
	}
	return s, f.retire(ctx, drop)
}

// replacedByEquals returns the keys of the missing files whose paths have their content again.
func (s *scan) replacedByEquals() (keys []string) {
	type file struct {
		path   string
		layout object.ID
	}
	present := map[file]bool{}
	for _, seen := range s.items {
		if seen.inFolder {
			present[file{seen.path, seen.layout}] = true
		}
	}
	for key, seen := range s.items {
		if present[file{seen.path, seen.layout}] && s.isMissing(seen) {
			keys = append(keys, key)
		}
	}
	return keys
}

// retire turns the items of stubs that have left the folder into spares. A full disk gets none.
func (f *Folder) retire(ctx context.Context, keys []string) error {
	r := f.repo.Until(ctx)
	for keys := range slices.Chunk(keys, itemsPerCommit) {
		err := r.Commit(func(commit *journal.Record) (err error) {
			commit.Removed = removals(keys)
			commit.Items, err = trash.Spares(r.Indexed, keys)
			return err
		})
		if disk.IsFull(err) {
			err = r.RemoveItems(removals(keys))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func removals(keys []string) (items []journal.Item) {
	for _, key := range keys {
		items = append(items, journal.Item{Kind: stub.FileKind, Key: key})
	}
	return items
}

// updateItems returns the keys of the items whose stubs live on only as copies, as after a restore.
func (f *Folder) updateItems(ctx context.Context, s *scan) (superseded []string, err error) {
	if len(s.outdated) == 0 {
		return nil, nil
	}
	unlock, err := f.repo.Until(ctx).LockToWrite()
	if err != nil {
		return nil, err
	}
	defer unlock()
	for stubs := range slices.Chunk(s.outdated, itemsPerCommit) {
		needed := false
		err := f.repo.Until(ctx).Commit(func(commit *journal.Record) error {
			for _, e := range stubs {
				a, copyOf, err := f.describe(f.repo.Indexed, e)
				if err != nil {
					return err
				}
				if a == nil || copyOf == "" && a.Folder == s.settings.Path && string(a.Path) == e.Path {
					continue
				}
				if original := s.items[copyOf]; original != nil && s.isMissing(original) {
					superseded = append(superseded, copyOf)
				}
				needed = needed || s.items[a.key()] == nil
				a.Folder, a.Path = s.settings.Path, []byte(e.Path)
				if err := f.setItem(commit, a, true); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil && (needed || !disk.IsFull(err)) { // a path that is out of date must not stop space from coming back
			return nil, err
		}
	}
	return superseded, nil
}
