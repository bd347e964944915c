// Package holdings sorts the items of a store or a remote by the adopted folder that they belong to.
package holdings

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/walk"
)

// All is what users call all folders. All+PATH means those of one path, and All+":"+ID one folder.
const All = "@folder"

// Folder is what an index has of one adopted folder.
type Folder struct {
	ID, Path string
	// Root is the zero Item if the index has the rest alone.
	Root tables.Item
	// Versions has the newest first.
	Versions []Version
	// Files hold content, and Spares do not.
	Files, Spares []File
}

// Version is a folder's version and its item.
type Version struct {
	history.Version
	Item tables.Item
}

// File is an absorbed file's item, and its path in the folder.
type File struct {
	Path string
	Item tables.Item
}

// IsOfFolder reports whether an item belongs to an adopted folder.
func IsOfFolder(item tables.Item) bool { return strings.HasPrefix(item.Kind, stub.Kinds) }

// Describe names an item for a message: a folder's version or file by its path, and any other by its key.
func Describe(item tables.Item) string {
	switch item.Kind {
	case stub.VersionKind:
		if v, err := history.VersionOf(item); err == nil {
			return "version " + v.ID.Short() + " of " + v.Path
		}
	case stub.FileKind:
		if file, err := stub.Decode(item.Value); err == nil {
			return file.FullPath()
		}
	}
	return item.Kind + " " + item.Key
}

// List returns the folders of an index, in the order of paths. It leaves out their models, which only repeat a version.
func List(index tables.Reader) ([]*Folder, error) {
	byID := map[string]*Folder{}
	folder := func(id, path string) *Folder {
		if byID[id] == nil {
			byID[id] = &Folder{ID: id, Path: cmp.Or(path, id)}
		}
		return byID[id]
	}
	// The first to give a folder's path is the most likely to have its present one.
	for _, kind := range []string{stub.FolderKind, stub.VersionKind, stub.FileKind} {
		for item, err := range index.Items(kind, "") {
			if err != nil {
				return nil, err
			}
			switch kind {
			case stub.FolderKind:
				folder(item.Key, stub.FolderPath(item.Key, item.Value)).Root = item
			case stub.VersionKind:
				v, err := history.VersionOf(item)
				if err != nil {
					return nil, err
				}
				f := folder(v.Folder, v.Path)
				f.Versions = append(f.Versions, Version{v, item})
			default:
				meta, err := stub.Decode(item.Value)
				if err != nil { // its content is still worth keeping
					meta = &stub.Metadata{Folder: stub.Recovered, Path: []byte(item.Key)}
				}
				folder(meta.Owner(), meta.Folder).add(File{string(meta.Path), item})
			}
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *Folder) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.ID, b.ID))
	}), nil
}

func (f *Folder) add(file File) {
	if len(file.Item.Layouts) > 0 {
		f.Files = append(f.Files, file)
	} else {
		f.Spares = append(f.Spares, file)
	}
}

// FilesToBackUp leaves out those that were absorbed before they were excluded, or were known for credentials.
func (f *Folder) FilesToBackUp() []File {
	var settings struct{ Exclude []string }
	_ = json.Unmarshal(f.Root.Value, &settings)        // a folder whose Root is lost has none
	exclude, _ := walk.ParsePatterns(settings.Exclude) // adopt has checked them
	return slices.DeleteFunc(slices.Clone(f.Files), func(file File) bool { return exclude.Cover(file.Path) || history.IsCredential(file.Path) })
}

// Newest returns the newest version, if there is any.
func (f *Folder) Newest() []Version { return f.Versions[:min(len(f.Versions), 1)] }

// Items returns all that the folder has, in an order for removing them: the newest version and the Root come last.
func (f *Folder) Items() []tables.Item {
	versions := VersionItems(f.Versions)
	slices.Reverse(versions)
	return slices.Concat(FileItems(f.Spares), FileItems(f.Files), versions, f.RootItems())
}

// RootItems returns the Root, if there is one.
func (f *Folder) RootItems() []tables.Item {
	if f.Root.Kind == "" {
		return nil
	}
	return []tables.Item{f.Root}
}

// VersionItems returns the items of versions.
func VersionItems(versions []Version) (items []tables.Item) {
	for _, v := range versions {
		items = append(items, v.Item)
	}
	return items
}

// FileItems returns the items of files.
func FileItems(files []File) (items []tables.Item) {
	for _, file := range files {
		items = append(items, file.Item)
	}
	return items
}

// Name is what users call the folder. Others may have the same.
func (f *Folder) Name() string { return All + f.Path }

// Ref means this folder alone.
func (f *Folder) Ref() string { return RefOf(f.ID) }

// RefOf means the folder with an ID.
func RefOf(id string) string { return All + ":" + id }

// IsRef reports whether text has the form of All, a Name or a Ref.
func IsRef(text string) bool {
	rest, found := strings.CutPrefix(text, All)
	return found && (rest == "" || rest[0] == '/' || rest[0] == ':')
}

// IsAll reports whether ref means all folders.
func IsAll(ref string) bool { return path.Clean(ref) == All }

// Matching returns those of folders that ref may mean.
func Matching(folders []*Folder, ref string) []*Folder {
	ref = path.Clean(ref)
	return slices.DeleteFunc(slices.Clone(folders), func(f *Folder) bool { return ref != All && ref != f.Name() && ref != f.Ref() })
}

// WithID returns nil if folders has none with that ID.
func WithID(folders []*Folder, id string) *Folder {
	if i := slices.IndexFunc(folders, func(f *Folder) bool { return f.ID == id }); i >= 0 {
		return folders[i]
	}
	return nil
}
