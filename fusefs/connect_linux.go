package fusefs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// connect mounts files on dir, and returns a server that has yet to Serve.
// It needs no WaitMount, which would open a file in the mount: the kernel's first request has been answered.
func connect(files fuse.RawFileSystem, dir string, options fuse.MountOptions) (*fuse.Server, error) {
	// go-fuse would answer EIO and go on, and every later request would wait for the locks that the handler held.
	// A mount whose process has ended fails at once, and the service mounts it again.
	options.PanicHandler = func(cause any) fuse.Status { panic(cause) }
	options.DirectMount = os.Geteuid() == 0
	// go-fuse calls fusermount3 too, but does not return what that says.
	if !options.DirectMount {
		device, err := callFusermount(dir, options)
		if err != nil {
			return nil, err
		}
		dir = "/dev/fd/" + strconv.Itoa(device)
	}
	server, err := fuse.NewServer(files, dir, &options)
	hideDeviceFromChildren()
	return server, err
}

// callFusermount returns the descriptor of /dev/fuse that belongs to the new mount.
func callFusermount(dir string, options fuse.MountOptions) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	source := strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(options.FsName)
	list := append([]string{"fsname=" + source, "subtype=" + options.Name, fmt.Sprint("max_read=", options.MaxWrite)}, options.Options...)
	if options.AllowOther {
		list = append(list, "allow_other")
	}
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
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		if descriptors, _ := unix.ParseUnixRights(&messages[0]); len(descriptors) == 1 {
			return descriptors[0], nil
		}
	}
	return 0, errors.New(fusermount + " has not handed over /dev/fuse")
}

// hideDeviceFromChildren does what go-fuse omits in a direct mount. A worker
// that had the device open would keep a killed daemon's mount hanging.
func hideDeviceFromChildren() {
	entries, _ := os.ReadDir("/proc/self/fd") // mounting needs /proc too, so it can be read
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == "/dev/fuse" {
			fd, _ := strconv.Atoi(entry.Name())
			syscall.CloseOnExec(fd)
		}
	}
}
