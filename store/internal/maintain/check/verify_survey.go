package check

import (
	"errors"
	"fmt"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// Survey finds the damaged files of one adopted folder, in a store or at a remote.
// It reads a page once, and names a file once, however many versions and items hold it.
type Survey struct {
	Load chunks.Loader
	// IsSound, if set, spares it a page and all under that.
	IsSound func(page object.ID) bool
	// Check returns the damage of a file's content.
	Check func(history.Content) error
	// Found is told of each damaged file or page.
	Found func(Finding)

	pages, named map[object.ID]bool
}

// Finding is a file or a page that is damaged.
type Finding struct {
	// Path is empty for a page.
	Path  string
	Cause error
	// Layout is a tree that keeps it alive.
	Layout object.ID
	// Newer counts the folder's versions that are newer than the one that is hit.
	Newer int
}

// Versions surveys those of a folder's versions that lie in [from, to).
func (s *Survey) Versions(f *holdings.Folder, from, to int) error {
	for newer := from; newer < min(to, len(f.Versions)); newer++ {
		v := f.Versions[newer]
		if err := s.visit(history.Subtree{First: history.Top, Layout: v.Layout}, func(found Finding) {
			if found.Newer = newer; newer > 0 {
				found.Cause = fmt.Errorf("only an old version (%s) is hit: %w", v.ID.Short(), found.Cause)
			}
			s.Found(found)
		}, newer == 0); err != nil {
			return err
		}
	}
	return nil
}

// visit names each path of a damaged file in the current version, as each has to be cured or done without.
func (s *Survey) visit(page history.Subtree, found func(Finding), isCurrent bool) error {
	if s.IsSound != nil && s.IsSound(page.Layout) || !isFirst(&s.pages, page.Layout) {
		return nil
	}
	below, entries, err := history.ReadPage(s.Load, page.Layout)
	if errors.Is(err, chunks.ErrDamaged) {
		found(Finding{Cause: fmt.Errorf("the list of its files from %q on cannot be read: %w", page.First, err), Layout: page.Layout})
	} else if err != nil {
		return err
	}
	for _, child := range below {
		if err := s.visit(child, found, isCurrent); err != nil {
			return err
		}
	}
	for _, e := range entries {
		if !e.HasContent() {
			continue
		}
		layout, content := e.Tree, e.Tree
		if e.Tree.IsZero() {
			layout, content = page.Layout, e.ID
		}
		if err := s.Check(e.Content); !errors.Is(err, chunks.ErrDamaged) && err != nil {
			return err
		} else if err != nil && (isFirst(&s.named, content) || isCurrent) {
			found(Finding{Path: e.Path, Cause: err, Layout: layout})
		}
	}
	return nil
}

// Files surveys a folder's absorbed files.
func (s *Survey) Files(f *holdings.Folder) error {
	for _, file := range f.Files {
		for _, layout := range file.Item.Layouts {
			if err := s.Check(history.Content{Tree: layout}); !errors.Is(err, chunks.ErrDamaged) && err != nil {
				return err
			} else if err != nil && (isFirst(&s.named, layout) || len(f.Versions) == 0) {
				s.Found(Finding{Path: file.Path, Cause: err, Layout: layout})
			}
		}
	}
	return nil
}

// isFirst adds id to a set, and reports whether it is new there.
func isFirst(set *map[object.ID]bool, id object.ID) bool {
	if *set == nil {
		*set = map[object.ID]bool{}
	}
	isNew := !(*set)[id]
	(*set)[id] = true
	return isNew
}
