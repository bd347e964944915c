package repo

import "golang.org/x/sys/unix"

// reserveStep is the room that one rm needs. XFS creates no file, however
// small, unless there is room for the worst case: some hundred KiB.
func reserveStep(dir string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && stat.Type == unix.XFS_SUPER_MAGIC {
		return 512 << 10
	}
	return blockSize
}
