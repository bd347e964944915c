//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
)

// restoreMissing makes a copy of each missing file's stub, which then inherits the item.
func (f *Folder) restoreMissing(ctx context.Context) error {
	s, err := f.sweep(ctx)
	if err != nil {
		return err
	}
	items := maps.Clone(s.items)
	// An earlier folder of this path may be on a disk that has died. It keeps its items, in case that has not.
	entries, err := listEntries(f.repo)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Path == f.path && e.ID != f.id {
			theirs, err := listItems(f.repo, e.ID)
			if err != nil {
				return err
			}
			maps.Copy(items, theirs)
		}
	}
	var missing []*absorbed
	for key, seen := range items {
		text, isStub := stub.OfKey(key)
		if !isStub || !s.isMissing(seen) {
			continue
		}
		item, err := f.repo.Latest.Item(stub.FileKind, key)
		if err != nil {
			return err
		}
		meta, err := stub.Decode(item.Value)
		if err != nil {
			return err
		}
		missing = append(missing, &absorbed{stub: text, Metadata: meta})
	}
	// Of the files that have had one path, the last gets it.
	slices.SortFunc(missing, func(a, b *absorbed) int { return b.Ctime.Compare(a.Ctime) })
	for _, a := range missing {
		if err := f.placeStub(a); err != nil && !errors.Is(err, fs.ErrExist) && !backing.IsGone(err) {
			return fmt.Errorf("cannot restore %s: %w", a.FullPath(), err)
		}
	}
	_, err = f.sweep(ctx)
	return err
}

func (f *Folder) placeStub(a *absorbed) error {
	staged, done := f.stage(backing.New)
	defer done()
	like := stubAttr(a.Metadata)
	if !isRoot() {
		like.UID, like.GID = uint32(os.Geteuid()), uint32(os.Getegid()) // this machine may number its users otherwise
	}
	if _, err := f.dir.Link(staged, a.stub.Target(), like); err != nil {
		return err
	}
	return f.dir.Place(staged, string(a.Path), like)
}
