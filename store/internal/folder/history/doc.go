// Package history keeps the versions of adopted folders.
//
// A [Version] is an item that holds one [Tree]: the folder's entries in the order of
// a walk, cut into pages. Each page is a private one-file tree whose layout keeps
// alive what the page names, so a new version shares every page that has not changed.
package history
