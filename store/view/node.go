package view

import (
	"bytes"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store"
)

// Node is a file, directory or link. It is an fs.FileInfo.
type Node struct {
	name    string
	mode    fs.FileMode
	size    int64
	modTime time.Time
	target  string
	// id is set for stored files, and content for all.
	id, content store.ID

	lookup func(name string) (*Node, error)
	list   func() ([]*Node, error)
	// tree is nil for a synthesized file.
	tree   *FS
	origin origin
}

// File is an open file. It keeps its content until it is closed, and its
// methods may be called concurrently.
type File interface {
	io.ReaderAt
	io.Closer
}

// Name returns the last element of the node's path.
func (n *Node) Name() string { return n.name }

// Size returns the length of a file or of a link's text.
func (n *Node) Size() int64 { return n.size }

// Mode returns the node's type and permissions.
func (n *Node) Mode() fs.FileMode { return n.mode }

// ModTime returns when the node's path last changed.
func (n *Node) ModTime() time.Time { return n.modTime }

// IsDir reports whether the node is a directory.
func (n *Node) IsDir() bool { return n.mode.IsDir() }

// Sys returns the node itself.
func (n *Node) Sys() any { return n }

// Target returns a link's text.
func (n *Node) Target() string { return n.target }

// ID returns the ID of a stored file or tensor. A synthesized file has none.
func (n *Node) ID() (id store.ID, ok bool) { return n.id, !n.id.IsZero() }

// Fingerprint differs between files whose bytes differ. It costs no reading.
func (n *Node) Fingerprint() store.ID { return n.content }

func isElement(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

// Lookup returns a directory's child, or an fs.ErrNotExist.
func (n *Node) Lookup(name string) (*Node, error) {
	if n.lookup == nil || !isElement(name) {
		return nil, fs.ErrNotExist
	}
	return n.lookup(name)
}

// List returns a directory's children, sorted by name.
func (n *Node) List() ([]*Node, error) {
	if n.list == nil {
		return nil, fs.ErrInvalid
	}
	children, err := n.list()
	// A name from a remote must not lead an export out of its directory.
	children = slices.DeleteFunc(children, func(child *Node) bool { return !isElement(child.name) })
	slices.SortFunc(children, func(a, b *Node) int { return strings.Compare(a.name, b.name) })
	return children, err
}

// Open opens a file. It fails with store.ErrNotFound once gc has taken the file.
func (n *Node) Open() (File, error) {
	switch from := n.origin; {
	case !n.mode.IsRegular():
		return nil, fs.ErrInvalid
	case from.exported != nil:
		return opened(from.exported.Open())
	case from.container != "":
		return n.openConverted()
	case !from.layout.IsZero():
		tree, err := n.tree.store.Tree(from.layout)
		if err != nil {
			return nil, err
		}
		return opened(tree.Open(from.path))
	case !n.id.IsZero():
		return opened(n.tree.store.OpenObject(n.id))
	default:
		return memoryFile{bytes.NewReader(from.text)}, nil
	}
}

// opened keeps a nil pointer from becoming a File that is not nil.
func opened[F File](file F, err error) (File, error) {
	if err != nil {
		return nil, err
	}
	return file, nil
}

func textFile(name string, modTime time.Time, text []byte) *Node {
	return &Node{
		name: name, mode: 0o644, size: int64(len(text)), modTime: modTime, content: blake3.Sum256(text),
		origin: origin{text: text},
	}
}

func link(name string, modTime time.Time, target string) *Node {
	return &Node{name: name, mode: fs.ModeSymlink | 0o777, size: int64(len(target)), modTime: modTime, target: target, content: blake3.Sum256([]byte(target))}
}

type memoryFile struct{ *bytes.Reader }

func (memoryFile) Close() error { return nil }
