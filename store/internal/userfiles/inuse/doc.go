// Package inuse tells who is using a file or a directory.
//
// For a file it asks the kernel for a read lease, which is refused while the file has a
// writer and broken when it gets one. For a directory it reads /proc to find the processes
// that a mount would pass by, and asks no other file system, as that may hang.
package inuse
