package volume

import "golang.org/x/sys/unix"

// Space returns the bytes of the file system at path, as an ordinary user has them, or zeros if it cannot tell.
func Space(path string) (free, total int64) {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return 0, 0
	}
	return int64(stat.Bavail) * stat.Frsize, int64(stat.Blocks) * stat.Frsize
}

// Free is the first figure of Space.
func Free(path string) int64 {
	free, _ := Space(path)
	return free
}
