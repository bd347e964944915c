package check

import (
	"context"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/read"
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
	}
	return v.checkFolderModels()
}

// checkFolder comes to old versions last, so that they are named only for what nothing else needs.
func (v *verifier) checkFolder(ctx context.Context, f *holdings.Folder) error {
	reader := v.repo.Reader()
	reader.Scrubber = v.scrubber
	s := Survey{
		Load:  func(key object.Key) ([]byte, error) { return reader.LoadChecked(nil, key) },
		Check: func(content history.Content) error { return v.checkContent(ctx, content) },
		Found: func(found Finding) { v.add(f.Path, found) },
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

// checkFolderModels reads only their listings, as their files are those of a version.
func (v *verifier) checkFolderModels() error {
	for item, err := range v.repo.Indexed.Items(stub.ModelKind, "") {
		if err != nil {
			return err
		}
		for _, layout := range item.Layouts {
			_, err := v.checker.Listing(layout)
			if err := v.note(err, item.Kind+" "+item.Key, "", layout); err != nil {
				return err
			}
		}
	}
	return nil
}
