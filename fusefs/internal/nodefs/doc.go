// Package nodefs speaks the FUSE protocol for every kind of mount. It counts what the kernel
// has looked up, numbers the open files, has the kernel pass them through where it may, and
// keeps all that for the next worker. It also makes the retry of a request harmless.
//
// What a mount shows is a [Tree]: package viewfs has the store's, and package folderfs an adopted folder's.
package nodefs
