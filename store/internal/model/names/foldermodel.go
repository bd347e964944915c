package names

import (
	"encoding/json"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// FolderModel is the value of an item of stub.ModelKind: one version of a model in an
// adopted folder. Its paths are relative to the folder, and need not be text.
type FolderModel struct {
	// Home is the directory in which it was found, and Path its own directory, file or manifest.
	Home []byte `json:"home"`
	Path []byte `json:"path"`
	// Name is what a cache calls it. Any other model is named after its Path.
	Name string `json:"name,omitempty"`
	// Version is zero while the model is not whole. The item then holds an empty tree.
	Version journal.Version `json:"version,omitzero"`
	// Changed is when it last got other files, in Unix seconds.
	Changed int64 `json:"changed,omitempty"`
	// Public goes by the modes within the folder alone.
	Public journal.Public `json:"public,omitempty"`
	// Uses are the paths outside Home that its links lead to or through.
	Uses [][]byte `json:"uses,omitempty"`
	// Unread is set if the store could not give all that it takes to make the model.
	Unread bool `json:"unread,omitempty"`
}

// IsWhole reports whether there is a model to show.
func (m *FolderModel) IsWhole() bool { return m.Version.Layout != object.ID{} }

// FolderModelOf decodes an item of stub.ModelKind.
func FolderModelOf(item tables.Item) (m FolderModel, err error) {
	err = json.Unmarshal(item.Value, &m)
	return m, err
}
