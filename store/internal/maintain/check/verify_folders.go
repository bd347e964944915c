package check

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

func (v *verifier) checkFolders(ctx context.Context) error {
	folders, err := holdings.List(v.repo.Indexed)
	if err != nil {
		return err
	}
	for _, f := range folders {
		if err := v.checkFolder(ctx, f); err != nil {
			return err
		}
		if err := v.checkModelsOf(f); err != nil {
			return err
		}
	}
	return nil
}

func cureInFolder(found Finding) string {
	switch {
	case found.Newer > 0:
		return "run `tensorfs gc`, which drops old versions" + orByFetching
	case found.Path == "":
		return "run `tensorfs adopt` on the folder, which makes a new version, and then `tensorfs gc`" + orByFetching
	}
	return "`tensorfs add` a good copy, such as the folder's own if that can be read" + orByFetching
}

// checkFolder comes to old versions last, so that they are named only for what nothing else needs.
func (v *verifier) checkFolder(ctx context.Context, f *holdings.Folder) error {
	reader := v.repo.FetchingReader() // a recovered store may lack a page
	reader.Scrubber = v.scrubber
	s := Survey{
		Load:  func(key object.Key) ([]byte, error) { return reader.LoadChecked(nil, key) },
		Check: func(content history.Content) error { return v.checkContent(ctx, content) },
		Found: func(found Finding) { v.add(f.Path, found, cureInFolder(found)) },
	}
	if err := s.Versions(f, 0, 1); err != nil {
		return err
	}
	if err := s.Files(f); err != nil {
		return err
	}
	return s.Versions(f, 1, len(f.Versions))
}

func (v *verifier) checkContent(ctx context.Context, content history.Content) error {
	if content.Tree.IsZero() {
		file := &read.Listing{Entries: object.Snapshot{{ID: content.ID, Size: content.Size}}, Cuts: []*object.FileLayout{{Spans: content.Spans}}}
		return v.checkFile(ctx, file, 0)
	}
	if err, known := v.checked[content.Tree]; known {
		return err
	}
	listing, err := v.checker.Listing(content.Tree)
	for i := 0; err == nil && i < len(listing.Entries); i++ {
		if listing.Entries[i].IsFile() {
			err = v.checkFile(ctx, listing, i)
		}
	}
	v.checked[content.Tree] = err
	return err
}

// checkModelsOf reads only their listings, as their files are those of a version.
func (v *verifier) checkModelsOf(f *holdings.Folder) error {
	for item, err := range v.repo.Indexed.Items(stub.ModelKind, f.ID+"/") {
		if err != nil {
			return err
		}
		for _, layout := range item.Layouts {
			if _, err := v.checker.Listing(layout); errors.Is(err, chunks.ErrDamaged) {
				model, _ := names.FolderModelOf(item) // it is asked only for a better message
				found := Finding{Path: string(model.Path), Cause: fmt.Errorf("the list of the model's files cannot be read: %w", err), Layout: layout}
				v.add(f.Path, found, "`touch` one of its files while the folder is mounted")
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
