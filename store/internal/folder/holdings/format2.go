package holdings

import (
	"path/filepath"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/tables"
)

// Format 2 has a folder's path for its ID, and no versions. So at a remote,
// one such folder has the files of all machines that have pushed that path.

// IsOfFormat2 reports whether the folder has its path for an ID.
func (f *Folder) IsOfFormat2() bool { return filepath.IsAbs(f.ID) }

// PartOf returns the files of old, a remote's folder of format 2, that are known to have come from f.
// No two machines have the same stub, as its text is random.
func (o *Origins) PartOf(index tables.Reader, f, old *Folder) (part []File, err error) {
	stubs := f.FilesByStub()
	if err := o.catchUp(index); err != nil {
		return nil, err
	}
	for _, file := range old.Files {
		wasPulled, isKnown := o.pulled[[2]string{file.Item.Kind, file.Item.Key}]
		if _, isShared := stubs[file.Stub()]; isShared || isKnown && !wasPulled {
			part = append(part, file)
		}
	}
	return part, nil
}

// Stub returns the zero Stub for a file whose record was lost.
func (file File) Stub() stub.Stub {
	s, _ := stub.OfKey(file.Item.Key)
	return s
}

// FilesByStub has, for each stub, a file that holds its content or else a spare.
func (f *Folder) FilesByStub() map[stub.Stub]File {
	files := map[stub.Stub]File{}
	for _, some := range [][]File{f.Spares, f.Files} {
		for _, file := range some {
			files[file.Stub()] = file
		}
	}
	delete(files, stub.Stub{})
	return files
}

// Into returns the file's item as one of f's.
func (file File) Into(f *Folder) (tables.Item, error) {
	meta, err := stub.Decode(file.Item.Value)
	if err != nil {
		return tables.Item{}, err
	}
	meta.Folder, meta.FolderID = f.Path, f.ID
	item := file.Item
	item.Key, item.Value = stub.Rekey(item.Key, f.ID), meta.Encode()
	return item, nil
}

// Only returns the folder with some of its files. Its Root stays with any others.
func (f *Folder) Only(files []File) *Folder {
	if len(files) == len(f.Files) {
		return f
	}
	return &Folder{ID: f.ID, Path: f.Path, Files: files}
}
