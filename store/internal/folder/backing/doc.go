// Package backing works on the real directory under an adopted folder's mount.
// It reaches files only from a descriptor of that directory, and follows no link.
//
// Its one way to change what a name holds is to exchange it with a file that
// was prepared in the staging directory. Whatever a crash leaves there says by
// its name and type what was going on:
//
//	a stub          has been removed, or was never put in place: its content may go
//	file "new.*"    was being written, and is worth nothing
//	file "old.*"    is an original that was displaced, and may have been written to since
package backing
