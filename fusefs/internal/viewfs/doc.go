// Package viewfs is the nodefs.Tree of a store, as package view shows it. It knows no file format.
//
// The kernel may keep a file's pages and attributes for good, because other
// content is another node. It may keep no name, so each path walk asks the
// store, and a mount shows a change the moment that it is committed.
package viewfs
