package view

import (
	"io/fs"
	"time"

	"tensorfs/store"
	"tensorfs/store/handover"
	"tensorfs/store/view/internal/convert"
)

// origin is where a file's bytes come from. It stays good when the file's path leads elsewhere.
type origin struct {
	// layout and path are those of a file in a tree, which for a converted file is shown in container.
	layout    store.ID
	path      string
	container Container
	// exported is set for a file that only an export makes. It cannot be described.
	exported *convert.File
	// text is the content of a synthesized file. Any other file is an object.
	text []byte
}

// Describe is for package fusefs. It returns what FS.Rebuild needs of a file or link.
func (n *Node) Describe() handover.Record {
	record := handover.Record{}.Uint(uint64(n.mode)).Uint(uint64(n.size)).Uint(uint64(n.modTime.Unix())).Text(n.target)
	record = record.Text(string(n.id[:])).Text(string(n.content[:])).Text(string(n.origin.layout[:]))
	return record.Text(n.origin.path).Text(string(n.origin.container)).Text(string(n.origin.text))
}

// HasOriginOf is for package fusefs. It reports whether two files with the same bytes get them from the same tree.
func (n *Node) HasOriginOf(other *Node) bool { return n.origin.layout == other.origin.layout }

// Rebuild is for package fusefs. It returns, without a name, a Node that another process has described.
func (f *FS) Rebuild(description handover.Record) *Node {
	fields := description.Fields()
	n := &Node{mode: fs.FileMode(fields.Uint()), size: int64(fields.Uint()), modTime: time.Unix(int64(fields.Uint()), 0), target: fields.Text()}
	for _, id := range []*store.ID{&n.id, &n.content, &n.origin.layout} {
		copy(id[:], fields.Record())
	}
	n.origin.path, n.origin.container, n.origin.text = fields.Text(), Container(fields.Text()), []byte(fields.Text())
	n.tree = f
	return n
}
