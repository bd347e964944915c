package volume

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/mounttable"
)

// MountID returns the ID in the kernel's table of the mount through which file was opened.
// It does not ask the file system.
func MountID(file *os.File) (int, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", file.Fd()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(info), "mnt_id:\t")
	id, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(id)
}

// place is where a path lies, or would lie if it were made.
type place struct {
	// path is the nearest one that exists and is outside any adopted folder's mount.
	path string
	// device is that of the whole file system. stat gives each Btrfs subvolume its own.
	device    uint64
	fsType    string
	isAdopted bool
}

func placeOf(path string) (place, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return place{}, err
	}
	path, id, err := nearest(path)
	if err != nil {
		return place{}, err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return place{}, err
	}
	p := place{path: path}
	at := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.ID == id })
	if at >= 0 && mounttable.Parse(mounts[at]).IsFolder {
		// The first of its mounts lies on the folder. The others are bound from that one.
		first := mounts[slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return deviceOf(m) == deviceOf(mounts[at]) })]
		p.path, p.isAdopted = filepath.Dir(first.Mountpoint), true
		at = slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.ID == first.Parent })
	}
	if at < 0 { // a chroot hides the mount that it lies on
		found, err := identify(p.path)
		p.device = found.device
		return p, err
	}
	p.device, p.fsType = deviceOf(mounts[at]), mounts[at].FSType
	return p, nil
}

func deviceOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

// nearest returns path or its nearest parent that can be reached, with the ID of its mount.
func nearest(path string) (string, int, error) {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil && path != "/" {
		return nearest(filepath.Dir(path))
	} else if err != nil {
		return "", 0, err
	}
	defer file.Close()
	id, err := MountID(file)
	return path, id, err
}

// SameFileSystem reports whether two paths lie on one file system, of which bind mounts and
// Btrfs subvolumes are parts. A path that does not exist goes by its nearest parent, and one
// in an adopted folder by the disk beneath.
func SameFileSystem(a, b string) bool {
	first, errFirst := placeOf(a)
	second, errSecond := placeOf(b)
	return errFirst == nil && errSecond == nil && first.device == second.device
}

// Worse says why files are worse off at store than in folder, to complete "the store ...", or returns "".
// A mount hides whether its own directory is encrypted, so name such a folder by /proc/self/fd.
func Worse(store, folder string) string {
	if key := keyOf(folder); key != "" && key != keyOf(store) {
		return "is not encrypted as the folder is"
	}
	if !SameFileSystem(store, folder) {
		return "lies on another file system"
	}
	return ""
}

// keyOf names the fscrypt key of a directory, or returns "".
func keyOf(path string) string {
	p, err := placeOf(path)
	if err != nil {
		return ""
	}
	dir, err := os.OpenFile(p.path, unix.O_DIRECTORY, 0)
	if err != nil {
		return ""
	}
	defer dir.Close()
	var arg unix.FscryptGetPolicyExArg
	arg.Size = uint64(len(arg.Policy))
	if ioctl(dir, unix.FS_IOC_GET_ENCRYPTION_POLICY_EX, unsafe.Pointer(&arg)) != nil {
		return ""
	}
	if arg.Policy[0] == unix.FSCRYPT_POLICY_V1 {
		return string((*unix.FscryptPolicyV1)(unsafe.Pointer(&arg.Policy)).Master_key_descriptor[:])
	}
	return string((*unix.FscryptPolicyV2)(unsafe.Pointer(&arg.Policy)).Master_key_identifier[:])
}

func ioctl(file *os.File, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

// StoreBeside returns a place for a store outside folder, whose path must be real, that is no Worse.
// It prefers a store that is there already, and then the highest directory that is this
// user's own, so that neighbouring folders share a store.
func StoreBeside(folder string) (dir string, found bool) {
	for parent := folder; parent != filepath.Dir(parent); {
		parent = filepath.Dir(parent)
		store, exists := storeIn(parent)
		if store == "" {
			continue
		}
		if p, err := placeOf(store); err != nil || p.isAdopted || store == folder || Worse(store, folder) != "" {
			continue
		}
		if exists {
			return store, true
		}
		if dir == "" || parent != "/" && isOwnDir(parent) {
			dir = store
		}
	}
	return dir, dir != ""
}

// storeIn returns the store that this user has in parent, or could make there, or "".
func storeIn(parent string) (dir string, exists bool) {
	for _, name := range []string{"tensorfs-store", fmt.Sprintf("tensorfs-store-%d", os.Geteuid())} {
		path := filepath.Join(parent, name)
		if isOwnDir(path) {
			return path, true
		}
		if _, err := os.Lstat(path); dir == "" && os.IsNotExist(err) && unix.Access(parent, unix.W_OK|unix.X_OK) == nil {
			dir = path
		}
	}
	return dir, false
}

// isOwnDir is false for a link, and for a directory that is everyone's, as /tmp is.
func isOwnDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && info.Mode()&0o002 == 0 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// Name returns a name of dir's file system that outlasts a reboot, or "". A Btrfs subvolume has its own.
func Name(dir *os.File) string {
	var space unix.Statfs_t
	var stat unix.Stat_t
	if unix.Fstatfs(int(dir.Fd()), &space) != nil || unix.Fstat(int(dir.Fd()), &stat) != nil {
		return ""
	}
	if id := uint64(uint32(space.Fsid.Val[1]))<<32 | uint64(uint32(space.Fsid.Val[0])); id != stat.Dev && id != 0 {
		return fmt.Sprintf("%016x", id)
	}
	// XFS and F2FS give the device's number, which may change.
	const getUUID = 0x80111500 // FS_IOC_GETFSUUID, from Linux 6.9
	var uuid [17]byte
	if ioctl(dir, getUUID, unsafe.Pointer(&uuid)) != nil {
		return ""
	}
	return fmt.Sprintf("%x", uuid[1:])
}
