package walk

// IsOpenDir reports whether every user can get into the directory with that real path.
func IsOpenDir(dir string) bool { return openDirs{}.isOpen(dir) }
