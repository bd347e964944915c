package volume

import "golang.org/x/sys/unix"

// Space returns the bytes of the file system at path, as an ordinary user has them, or zeros if it cannot tell.
func Space(path string) (free, total int64) {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return 0, 0
	}
	return int64(stat.Bavail) * int64(stat.Bsize), int64(stat.Blocks) * int64(stat.Bsize)
}
