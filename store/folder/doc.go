// Package folder keeps adopted folders: directories that programs go on writing
// to while their large files move into a store. It needs Linux.
//
// [Adopt] returns a [Folder], which package fusefs mounts over the directory itself.
// [Folder.Run] absorbs files and gives space back, and [Release] restores the
// plain files. docs/folders.md has the rules.
package folder
