package history

import (
	"cmp"
	"slices"
	"strings"
	"syscall"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/object"
)

// Top is the path of the folder itself.
const Top = "."

// Restoring starts the name under which a restore writes a file until that is whole. No version has one.
const Restoring = ".tensorfs-restoring-"

// Entry is a file, directory or link in a version.
type Entry struct {
	// Path is relative to the folder. Like a link's Target, it need not be text.
	Path   string `json:"-"`
	Target string `json:"-"`
	// Mode includes the type.
	Mode   uint32       `json:"mode"`
	UID    uint32       `json:"uid,omitempty"`
	GID    uint32       `json:"gid,omitempty"`
	Mtime  stub.Time    `json:"mtime"`
	Xattrs []stub.Xattr `json:"xattrs,omitempty"`
	Content
	// Sparse is set for a file that had holes.
	Sparse bool `json:"sparse,omitempty"`
	// Lacks says why the version does not have the entry as it then was. Any Content is an earlier state.
	Lacks string `json:"lacks,omitempty"`
	// Stamp tells, without reading it, whether a plain file is still the same.
	Stamp string `json:"stamp,omitempty"`
	// Appends counts the states in a row, up to this one, that only added to the end of the one before.
	Appends int `json:"appends,omitempty"`
}

// Content is a file's bytes. A file that is large or has tensors is a one-file Tree, as an absorbed one is. Others are Spans.
type Content struct {
	// ID is the file's BLAKE3. It is zero if the version has no state of the file, and knows only its Size.
	ID    object.ID      `json:"id,omitzero"`
	Size  int64          `json:"size,omitempty"`
	Tree  object.ID      `json:"tree,omitzero"`
	Spans []object.Piece `json:"spans,omitempty"`
}

// IsDir reports whether the entry is a directory.
func (e *Entry) IsDir() bool { return e.Mode&syscall.S_IFMT == syscall.S_IFDIR }

// IsFile reports whether the entry is a regular file.
func (e *Entry) IsFile() bool { return e.Mode&syscall.S_IFMT == syscall.S_IFREG }

// IsLink reports whether the entry is a symbolic link.
func (e *Entry) IsLink() bool { return e.Mode&syscall.S_IFMT == syscall.S_IFLNK }

// HasContent reports whether the entry is a file whose bytes the version has.
func (e *Entry) HasContent() bool { return !e.ID.IsZero() }

// SameContent reports whether two entries are of one type, with the same bytes or target.
func (e *Entry) SameContent(other *Entry) bool {
	return e.Mode&syscall.S_IFMT == other.Mode&syscall.S_IFMT && e.ID == other.ID && e.Target == other.Target
}

// SameAttrs reports whether two entries have the same mode, owner and extended attributes.
func (e *Entry) SameAttrs(other *Entry) bool {
	return e.Mode == other.Mode && e.UID == other.UID && e.GID == other.GID && stub.SameXattrs(e.Xattrs, other.Xattrs)
}

// Equal reports whether two entries would be stored alike.
func (e *Entry) Equal(other *Entry) bool {
	return e.Path == other.Path && e.SameContent(other) && e.SameAttrs(other) && e.Mtime == other.Mtime &&
		e.Size == other.Size && e.Tree == other.Tree && slices.Equal(e.Spans, other.Spans) &&
		e.Sparse == other.Sparse && e.Lacks == other.Lacks && e.Stamp == other.Stamp && e.Appends == other.Appends
}

// Keeps lists the objects that have the entry's bytes.
func (e *Entry) Keeps() (keys []object.Key) {
	if !e.Tree.IsZero() {
		keys = append(keys, object.LayoutKey(e.Tree))
	}
	for _, span := range e.Spans {
		keys = append(keys, object.SpanKey(span.ID))
	}
	return keys
}

// ComparePaths orders paths as a walk meets them: a directory, all that is in it, and then its next sibling.
func ComparePaths(a, b string) int {
	if a == Top {
		a = ""
	}
	if b == Top {
		b = ""
	}
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// Within reports whether path is top, or lies under it.
func Within(top, path string) bool {
	rest, found := strings.CutPrefix(path, top)
	return top == Top || found && (rest == "" || rest[0] == '/')
}
