package object

import (
	"path"
	"strings"
)

// Type is a kind of directory entry. The numbers are part of the store format.
type Type uint8

// The types.
const (
	File Type = iota
	Executable
	Directory
	Link
)

// Entry is one path of a snapshot.
type Entry struct {
	Path   string
	Type   Type
	ID     ID     // of a file's content
	Size   int64  // of a file
	Target string // of a link
}

// IsFile reports whether the entry has content.
func (e Entry) IsFile() bool { return e.Type == File || e.Type == Executable }

// Snapshot is an immutable tree: every path below its root, in byte order.
type Snapshot []Entry

// Encode returns the snapshot's encoding.
func (s Snapshot) Encode() []byte {
	var e encoder
	e.number(int64(len(s)))
	for _, entry := range s {
		e.text(entry.Path)
		e.number(int64(entry.Type))
		switch {
		case entry.IsFile():
			e.id(entry.ID)
			e.number(entry.Size)
		case entry.Type == Link:
			e.text(entry.Target)
		}
	}
	return e
}

// DecodeSnapshot reverses Encode. In the result every path lies in a
// directory of the snapshot, so none can escape through a link or a "..".
func DecodeSnapshot(encoding []byte) (Snapshot, error) {
	d := decoder{rest: encoding}
	snapshot := make(Snapshot, d.count(3))
	dirs := map[string]bool{".": true}
	for i := range snapshot {
		entry, kind := Entry{Path: d.text()}, d.number()
		switch entry.Type = Type(kind); {
		case kind > int64(Link):
			d.fail()
		case entry.IsFile():
			entry.ID, entry.Size = d.id(), d.number()
		case entry.Type == Link:
			entry.Target = d.text()
		default:
			dirs[entry.Path] = true
		}
		if !ValidPath(entry.Path) || !dirs[path.Dir(entry.Path)] || i > 0 && entry.Path <= snapshot[i-1].Path {
			return nil, ErrMalformed
		}
		snapshot[i] = entry
	}
	return snapshot, d.finish()
}

// ValidPath is fs.ValidPath without the demand for UTF-8, which Linux does not make.
func ValidPath(name string) bool {
	for segment := range strings.SplitSeq(name, "/") {
		if segment == "" || segment == "." || segment == ".." || strings.Contains(segment, "\x00") {
			return false
		}
	}
	return true
}
