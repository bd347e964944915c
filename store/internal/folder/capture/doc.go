// Package capture makes the versions of an adopted folder. It is told which paths
// may have changed, compares those with the current version, and commits the next
// one when they have settled. It needs Linux.
//
//	pending.go   the paths that may have changed, and when to look at them
//	compare.go   where the directory and the version differ
//	judge.go     what a difference means, and when it is due
//	moves.go     files that have only been renamed
//	read.go      copying plain files into the store
//	omit.go      what no version has
package capture
