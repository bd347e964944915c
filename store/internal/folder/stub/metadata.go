package stub

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// The catalogues of adopted folders.
const (
	// Kinds starts the name of each.
	Kinds = "folder/"
	// FolderKind maps a folder's ID to its path and settings. In format 2 the ID is the path.
	FolderKind = Kinds + "root"
	// FileKind maps a Key to Metadata.
	FileKind = Kinds + "file"
	// VersionKind has the versions of folders: see package history.
	VersionKind = tables.VersionKind
	// ModelKind has the models in their current versions: see package models.
	ModelKind = Kinds + "model"
)

// Key names the item of one link in one folder. Each copy of a stub is a file
// of its own, also in a snapshot, which has the same inodes.
func Key(s Stub, link fmt.Stringer, folderID string) string {
	return Rekey(s.String()+"/"+link.String(), folderID)
}

// Rekey returns the Key of the same link in another folder.
func Rekey(key, folderID string) string {
	text, rest, _ := strings.Cut(key, "/")
	link, _, _ := strings.Cut(rest, "/")
	if folderID == "" || filepath.IsAbs(folderID) {
		return text + "/" + link
	}
	return text + "/" + link + "/" + folderID
}

// FolderPath returns the path in an item of FolderKind.
func FolderPath(key string, value []byte) string {
	var folder struct{ Path string }
	_ = json.Unmarshal(value, &folder) // one that does not decode goes by its key
	return cmp.Or(folder.Path, key)
}

// MadeUpFolder returns the value of such an item, for a folder whose own is lost.
func MadeUpFolder(id, path string) []byte {
	value, _ := json.Marshal(map[string]any{"id": id, "path": path, "exclude": []string{}}) // it has no field that can fail
	return value
}

// Recovered stands for the folder of the files whose items have been lost.
const Recovered = reserved + "recovered"

// RecoveredKey is the key of such a file's Record.
func RecoveredKey(layout object.ID) string { return layout.String() + "/lost" }

// Content is the one path in the tree of an absorbed file.
const Content = "tensorfs-absorbed-file"

// IsContent tells the tree of an absorbed file from a model's.
func IsContent(tree object.Snapshot) bool { return len(tree) == 1 && tree[0].Path == Content }

// Time is a file's time. Nanoseconds alone would not reach every year that one can have.
type Time struct {
	Sec  int64  `json:"s"`
	Nsec uint32 `json:"ns"`
}

// Compare orders times.
func (t Time) Compare(u Time) int {
	return cmp.Or(cmp.Compare(t.Sec, u.Sec), cmp.Compare(t.Nsec, u.Nsec))
}

// Attr is what stat says of a file.
type Attr struct {
	Ino    uint64 `json:"ino"`
	Size   int64  `json:"size"`
	Blocks int64  `json:"blocks"`
	// Mode includes the type.
	Mode  uint32 `json:"mode"`
	UID   uint32 `json:"uid"`
	GID   uint32 `json:"gid"`
	Atime Time   `json:"atime"`
	Mtime Time   `json:"mtime"`
	Ctime Time   `json:"ctime"`

	Nlink   uint32 `json:"-"`
	Rdev    uint64 `json:"-"`
	Blksize uint32 `json:"-"`
}

// Xattr is an extended attribute. Its name need not be text.
type Xattr struct {
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

// SameXattrs reports whether two files have the same attributes, in the same order.
func SameXattrs(a, b []Xattr) bool {
	return slices.EqualFunc(a, b, func(a, b Xattr) bool { return bytes.Equal(a.Name, b.Name) && bytes.Equal(a.Value, b.Value) })
}

// Metadata is all of an absorbed file but its bytes.
type Metadata struct {
	// Folder is the last known path of the folder. Format 2 has no FolderID.
	Folder   string `json:"folder"`
	FolderID string `json:"folder_id,omitempty"`
	// Path is where in Folder the stub was last seen. It need not be text.
	Path []byte `json:"path"`
	Attr
	Xattrs []Xattr `json:"xattrs,omitempty"`
	// Shared is how much of the original a snapshot or a reflink held too, so that deleting it freed nothing.
	Shared int64 `json:"shared,omitempty"`
	// Spare is set once the stub has left the folder. The item then keeps no content alive,
	// and only lets copies of the stub work for as long as the store has that.
	Spare bool `json:"spare,omitempty"`
}

// Owner returns the ID of the file's folder.
func (r *Metadata) Owner() string { return cmp.Or(r.FolderID, r.Folder) }

// Encode returns the value of a catalogue item.
func (r *Metadata) Encode() []byte {
	value, _ := json.Marshal(r) // it has no field that can fail
	return value
}

// Decode reverses Encode.
func Decode(value []byte) (*Metadata, error) {
	r := new(Metadata)
	if err := json.Unmarshal(value, r); err != nil {
		return nil, fmt.Errorf("the record of an absorbed file does not decode: %w", err)
	}
	return r, nil
}

// FullPath names the file for a message.
func (r *Metadata) FullPath() string { return filepath.Join(r.Folder, string(r.Path)) }

// HeldBy returns the Metadata of the absorbed file that hold stands for, or nil.
func HeldBy(index tables.Reader, hold tables.Hold) *Metadata {
	kind, key := hold.Item()
	if kind != FileKind {
		return nil
	}
	item, err := index.Item(kind, key)
	if err != nil {
		return nil // it is asked only for a better message
	}
	meta, _ := Decode(item.Value)
	return meta
}
