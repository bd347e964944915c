package fusefs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/device"
	"tensorfs/fusefs/mounttable"
	"tensorfs/store/handover"
)

// forFUSE returns what both kinds of mount have in the kernel's table.
func (o Options) forFUSE(source string) fuse.MountOptions {
	return fuse.MountOptions{FsName: source, AllowOther: o.AllowOther}
}

// connect mounts on a directory, and returns the descriptor of /dev/fuse that belongs to the new mount. It is closed on exec.
func connect(open *os.File, options fuse.MountOptions) (int, error) {
	dir := open.Name()
	if os.Geteuid() != 0 {
		return callFusermount(dir, options)
	}
	fd, err := mountDirectly(anchorOf(open), options)
	if _, missing := exec.LookPath(fusermount); err == nil || missing != nil {
		return fd, err
	}
	// A root without the right to mount may still get it from fusermount3.
	if fd, again := callFusermount(dir, options); again == nil {
		return fd, nil
	}
	return 0, err
}

// anchorOf returns a path that no link can divert.
func anchorOf(dir *os.File) string { return fmt.Sprint("/proc/self/fd/", dir.Fd()) }

func kernelOptions(options fuse.MountOptions) []string {
	list := append([]string{fmt.Sprint("max_read=", device.MaxTransfer)}, options.Options...)
	if options.AllowOther {
		list = append(list, "allow_other")
	}
	return list
}

func mountDirectly(dir string, options fuse.MountOptions) (int, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	flags, list := uintptr(unix.MS_NOSUID|unix.MS_NODEV), kernelOptions(options)
	if at := slices.Index(list, "noexec"); at >= 0 {
		flags, list = flags|unix.MS_NOEXEC, slices.Delete(list, at, at+1)
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d,%s", fd, unix.S_IFDIR, os.Geteuid(), os.Getegid(), strings.Join(list, ","))
	if err := unix.Mount(options.FsName, dir, mounttable.Type, flags, data); err != nil {
		_ = unix.Close(fd)
		return 0, err
	}
	return fd, nil
}

func callFusermount(dir string, options fuse.MountOptions) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	source := strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(options.FsName)
	list := append([]string{"fsname=" + source, "subtype=" + mounttable.Subtype}, kernelOptions(options)...)
	command := exec.Command(fusermount, "-o", strings.Join(list, ","), "--", dir)
	command.Env, command.ExtraFiles = []string{"_FUSE_COMMFD=3", "LC_ALL=C"}, []*os.File{theirs}
	said, err := command.CombinedOutput()
	_ = theirs.Close()
	if said = bytes.TrimSpace(said); err != nil && len(said) > 0 {
		return 0, errors.New(string(said))
	} else if err != nil {
		return 0, fmt.Errorf("%s: %w", fusermount, err)
	}
	return receiveDescriptor(pair[0])
}

func receiveDescriptor(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	if fd := handover.FileIn(control[:size]); fd != handover.NoFile {
		return fd, nil
	}
	return 0, errors.New(fusermount + " has not handed over /dev/fuse")
}
