// Package folder keeps adopted folders: directories that programs go on writing
// to while their large files move into a store. It needs Linux.
//
// [Adopt] returns a [Folder], whose [Node]s show the directory as if nothing had
// moved, and package fusefs mounts those over the directory itself. [Folder.Tend]
// absorbs files and gives space back, and [Release] leads back to plain files.
// docs/folders.md has the rules, and the order of steps that keeps them.
package folder
