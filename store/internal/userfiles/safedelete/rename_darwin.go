package safedelete

import "golang.org/x/sys/unix"

func renameToNew(from, to string) error { return unix.RenamexNp(from, to, unix.RENAME_EXCL) }
