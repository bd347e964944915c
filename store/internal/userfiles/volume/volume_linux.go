package volume

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/mounttable"
)

// File systems that x/sys has no name for.
const (
	zfsMagic   = 0x2fc12fc1
	ntfs3Magic = 0x7366746e
	jfsMagic   = 0x3153464a
)

// KindOf returns the kind of an open file's file system.
func KindOf(file *os.File) Kind {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil {
		return Foreign
	}
	switch stat.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.NILFS_SUPER_MAGIC, unix.REISERFS_SUPER_MAGIC, zfsMagic, jfsMagic,
		unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC, ntfs3Magic, unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return Local
	case unix.FUSE_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return Stacked
	}
	return Foreign
}

// InMemory reports whether what is written at path is gone after a reboot.
func InMemory(path string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	if stat.Type == unix.TMPFS_MAGIC || stat.Type == unix.RAMFS_MAGIC {
		return true
	}
	id, err := identify(path)
	if err != nil {
		return false
	}
	name := filepath.Base(blockDevice(id.device))
	if strings.HasPrefix(name, "zram") || strings.HasPrefix(name, "ram") {
		return true
	}
	image := imageOf(id.device)
	return image != "" && InMemory(image)
}

// blockDevice returns the directory in /sys of a device or of a partition's whole disk, or "".
func blockDevice(device uint64) string {
	dir, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device)))
	if err != nil {
		return ""
	}
	if _, err := os.Stat(dir + "/partition"); err == nil {
		return filepath.Dir(dir)
	}
	return dir
}

// imageOf returns the file behind a loop device, or "".
func imageOf(device uint64) string {
	dir := blockDevice(device)
	if dir == "" {
		return ""
	}
	text, _ := os.ReadFile(dir + "/loop/backing_file")
	image := strings.TrimSuffix(string(text), "\n")
	// The path may since have been mounted over, by the image itself.
	if id, err := identify(image); err != nil || id.device == device {
		return ""
	}
	return image
}

// mountedStores returns the devices of tensorfs's own mounts.
func mountedStores() (map[uint64]bool, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter(mounttable.Type))
	devices := map[uint64]bool{}
	for _, m := range mounts {
		devices[deviceOf(m)] = true
	}
	return devices, err
}
