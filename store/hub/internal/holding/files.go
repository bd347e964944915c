package holding

import (
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/object"
)

// source is a file of a commit, which is either held or incoming.
type source struct {
	upstream.Entry
	held     *heldFile
	incoming *Incoming
}

// files are those that a version is to have. They are added in order.
type files struct {
	paths  []string
	byPath map[string]source
}

func (f *files) add(from source) {
	f.paths, f.byPath[from.Path] = append(f.paths, from.Path), from
}

func (f files) Paths() []string { return f.paths }

func (f files) entries() object.Snapshot {
	entries := map[string]object.Entry{}
	for _, from := range f.byPath {
		entry := object.Entry{Path: from.Path, Size: from.Size}
		if from.held != nil {
			entry.ID = from.held.entry().ID
		}
		entries[from.Path] = entry
		for dir := path.Dir(from.Path); dir != "."; dir = path.Dir(dir) {
			entries[dir] = object.Entry{Path: dir, Type: object.Directory}
		}
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b object.Entry) int { return strings.Compare(a.Path, b.Path) })
}

func (f files) open(path string, reader func(*Incoming) io.ReaderAt) (format.File, error) {
	from, found := f.byPath[path]
	if !found {
		return nil, fs.ErrNotExist
	} else if from.held != nil {
		return from.held.tree.Dir().Open(from.held.entry().Path)
	}
	return format.Section(reader(from.incoming), 0, from.Size), nil
}

type headers struct{ files }

func (h headers) Open(path string) (format.File, error) {
	return h.open(path, func(in *Incoming) io.ReaderAt { return in.Header })
}

type contents struct {
	files
	store *Store
}

func (c contents) Open(path string) (format.File, error) {
	return c.open(path, func(in *Incoming) io.ReaderAt { return whileRoom{in.Content, c.store} })
}

// whileRoom stops a file that is being stored before the disk is full. How much it will take cannot be told in advance.
type whileRoom struct {
	io.ReaderAt
	store *Store
}

func (r whileRoom) ReadAt(p []byte, offset int64) (int, error) {
	if offset == 0 || offset/RoomStep != (offset+int64(len(p)))/RoomStep {
		if err := r.store.CheckRoom(RoomStep); err != nil {
			return 0, err
		}
	}
	return r.ReaderAt.ReadAt(p, offset)
}

// clientTree returns the list by which huggingface_hub sees in hf/ that files of a commit are missing, or "" if it is too long.
func clientTree(commit *upstream.Commit) string {
	type file struct {
		Size    int64  `json:"size"`
		BlobID  string `json:"blob_id"`
		SHA256  string `json:"lfs_sha256,omitempty"`
		LFSSize int64  `json:"lfs_size,omitempty"`
	}
	listed := map[string]file{}
	for _, entry := range commit.Entries {
		if entry.LFS != nil {
			listed[entry.Path] = file{entry.Size, entry.OID, entry.LFS.SHA256, entry.Size}
		} else if entry.Type == upstream.File {
			listed[entry.Path] = file{Size: entry.Size, BlobID: entry.OID}
		}
	}
	text, err := json.Marshal(map[string]any{"format_version": 1, "files": listed})
	if err != nil || len(text) > add.MaxHFTree {
		return ""
	}
	return string(text)
}
