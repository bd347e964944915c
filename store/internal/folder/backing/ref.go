//go:build linux

package backing

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/stub"
)

// Ref is an O_PATH descriptor: it keeps to one inode, and does not count as opening it.
type Ref int

// None is no Ref.
const None Ref = -1

// Close may be called on None.
func (r Ref) Close() {
	if r != None {
		_ = unix.Close(int(r))
	}
}

// Path leads to the inode itself, even if that is a link or has no name.
func (r Ref) Path() string { return "/proc/self/fd/" + strconv.Itoa(int(r)) }

// RefOf returns a Ref that is valid while file is open, and is not to be closed.
func RefOf(file *os.File) Ref { return Ref(file.Fd()) }

// Again returns another Ref to the same inode.
func (r Ref) Again() (Ref, error) {
	fd, err := unix.Open(r.Path(), unix.O_PATH|unix.O_CLOEXEC, 0)
	return Ref(fd), err
}

// Child returns an entry of a directory. A link is not followed.
func (r Ref) Child(name string) (Ref, error) {
	fd, err := unix.Openat(int(r), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	return Ref(fd), err
}

// Open opens the inode.
func (r Ref) Open(flags int) (*os.File, error) { return OpenAt(unix.AT_FDCWD, r.Path(), flags, 0) }

// OpenUnnoticed opens a file to read it. It leaves the atime alone, by which people choose what to delete from a cache.
func (r Ref) OpenUnnoticed() (*os.File, error) {
	return r.OpenWithoutAtime(os.O_RDONLY | unix.O_NONBLOCK)
}

// OpenWithoutAtime is Open with O_NOATIME, if this user may.
func (r Ref) OpenWithoutAtime(flags int) (*os.File, error) {
	file, err := r.Open(flags | unix.O_NOATIME)
	if errors.Is(err, unix.EPERM) { // only its owner may
		return r.Open(flags)
	}
	return file, err
}

// OpenAt is openat(2).
func OpenAt(dir Ref, name string, flags int, mode uint32) (*os.File, error) {
	for {
		fd, err := unix.Openat(int(dir), name, flags|unix.O_CLOEXEC, mode)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		} else if err != unix.EINTR {
			return nil, err
		}
	}
}

// Readlink reads the link called name in a directory, or with "" the link itself.
func (r Ref) Readlink(name string) (string, error) {
	var text [unix.PathMax]byte
	n, err := unix.Readlinkat(int(r), name, text[:])
	return string(text[:max(n, 0)]), err
}

// SetTimes sets the times of access and modification. Nil leaves one as it is.
func (r Ref) SetTimes(atime, mtime *stub.Time) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_OMIT}}
	for i, t := range []*stub.Time{atime, mtime} {
		if t != nil {
			times[i] = unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)}
		}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, r.Path(), times, 0)
}

// ID tells an inode from all others, also from those that get its number later.
type ID struct {
	// Device is 0 for the folder's own, whose number may differ after a reboot.
	Device, Ino uint64
	Born        int64
}

func (id ID) String() string { return fmt.Sprintf("%x.%x.%x", id.Device, id.Ino, id.Born) }

// Info describes an inode as it really is.
type Info struct {
	ID ID
	stub.Attr
	Encrypted bool
}

// IsDir reports whether the inode is a directory.
func (i Info) IsDir() bool { return i.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsFile reports whether the inode is a regular file.
func (i Info) IsFile() bool { return i.Mode&unix.S_IFMT == unix.S_IFREG }

// IsLink reports whether the inode is a symbolic link.
func (i Info) IsLink() bool { return i.Mode&unix.S_IFMT == unix.S_IFLNK }

// Identify returns the ID of what is at path, with its real Device. It asks no mount that could hang.
func Identify(path string) (ID, error) {
	info, err := statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT)
	return info.ID, err
}

func stat(dir Ref, name string) (Info, error) { return statx(dir, name, unix.AT_EMPTY_PATH) }

func statx(dir Ref, name string, flags int) (Info, error) {
	var s unix.Statx_t
	err := unix.Statx(int(dir), name, flags|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &s)
	timeOf := func(t unix.StatxTimestamp) stub.Time { return stub.Time{Sec: t.Sec, Nsec: t.Nsec} }
	return Info{
		ID{unix.Mkdev(s.Dev_major, s.Dev_minor), s.Ino, s.Btime.Sec*1e9 + int64(s.Btime.Nsec)},
		stub.Attr{
			Ino: s.Ino, Size: int64(s.Size), Blocks: int64(s.Blocks), Mode: uint32(s.Mode), UID: s.Uid, GID: s.Gid,
			Atime: timeOf(s.Atime), Mtime: timeOf(s.Mtime), Ctime: timeOf(s.Ctime),
			Nlink: s.Nlink, Rdev: unix.Mkdev(s.Rdev_major, s.Rdev_minor), Blksize: s.Blksize,
		},
		s.Attributes&unix.STATX_ATTR_ENCRYPTED != 0,
	}, err
}
