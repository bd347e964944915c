// Package inuse finds the processes that a mount over a directory passes by.
// They go on using the real directory, where an absorbed file is a dangling link
// and their locks exclude nobody who comes through the mount.
//
// It reads /proc, and asks no file system but the directory's own, as any other may hang.
package inuse
