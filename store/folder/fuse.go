//go:build linux

package folder

import (
	"syscall"

	"tensorfs/store/internal/folder/adopt"
)

// Everything in this file is for package fusefs, and may change with any version.

type (
	// Node is for package fusefs: a file or directory that the kernel knows.
	Node = adopt.Node
	// Attr is for package fusefs: the attributes that a Node shows.
	Attr = adopt.Attr
	// Handle is for package fusefs: an open file.
	Handle = adopt.Handle
)

const (
	// RootNumber is for package fusefs: the number of the folder's own Node.
	RootNumber = adopt.RootNumber
	// Whole is for package fusefs: the size with which a file comes back uncut.
	Whole = adopt.Whole
)

// Anchor is for package fusefs. It returns a path by which this process reaches
// the real directory, wherever that has been moved.
func (f *Folder) Anchor() string { return f.inner.Anchor() }

// Source is for package fusefs. It returns the source of the folder's mount in the kernel's table.
func (f *Folder) Source() string { return f.inner.Source() }

// Node is for package fusefs. It returns the node with that number, or nil.
func (f *Folder) Node(number uint64) *Node { return f.inner.Node(number) }

// Statfs is for package fusefs. It describes the folder's file system.
func (f *Folder) Statfs() (syscall.Statfs_t, error) { return f.inner.Statfs() }

// Answer is for package fusefs. It returns the text of the file called Reserved, for one who opens it with flags.
func (f *Folder) Answer(flags int, cancel <-chan struct{}) ([]byte, error) {
	return f.inner.Answer(flags, cancel)
}

// Recount is for package fusefs. It says how often the last worker has returned a node.
func (f *Folder) Recount(number, lookups uint64) { f.inner.Recount(number, lookups) }

// Resumed is for package fusefs. It follows the last Recount and Node.Reopen.
func (f *Folder) Resumed() { f.inner.Resumed() }
