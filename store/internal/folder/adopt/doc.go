// Package adopt keeps adopted folders. A [Folder] absorbs files and gives space back,
// its [Node]s show the directory as if nothing had moved, and [Release] leads back
// to plain files. docs/folders.md has the rules, and the order of steps that keeps them.
//
// It needs Linux. Package folder has the documentation for users.
package adopt
