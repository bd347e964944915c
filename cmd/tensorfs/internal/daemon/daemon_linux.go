package daemon

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"tensorfs/store/realpath"
)

// The hidden commands by which the daemon starts its own processes.
const (
	// KeeperCommand must call Keep, and WorkerCommand Work.
	KeeperCommand = "daemon-keeper"
	WorkerCommand = "daemon-worker"
	// FenceCommand must call Fence, and AbsorbCommand folder.Work.
	FenceCommand  = "daemon-fence"
	AbsorbCommand = "absorb-worker"
)

const thisProgram = "/proc/self/exe"

// The names of a daemon's files end in these.
const (
	commandSocket = ".commands"
	keeperSocket  = ".keeper"
	serviceLock   = ".service"
	unmountedMark = ".unmounted-"
)

// Daemon is the address of one, which need not be running.
type Daemon struct {
	// OpenLog gives the log of a daemon that has to be started. If it returns nil, there is none.
	OpenLog func() *os.File

	store string
	user  int
	// dir is closed to other users. The daemon's files in it start with name.
	dir, name string
}

// For returns this user's daemon for a store.
func For(store string) (Daemon, error) {
	// A user's usual directory comes with a login, and one may have started before that.
	if d := in(runtimeDirs(os.Geteuid())[1], os.Geteuid(), store); d.HasService() || d.isListening() {
		return d, nil
	}
	var failures []error
	for _, dir := range runtimeDirs(os.Geteuid()) {
		d := in(dir, os.Geteuid(), store)
		err := os.Mkdir(dir, 0o700)
		if err == nil || errors.Is(err, fs.ErrExist) {
			if err = d.withDir(func(int) error { return nil }); err == nil {
				return d, nil
			}
		}
		failures = append(failures, err)
	}
	return Daemon{}, fmt.Errorf("the daemon has no place for its sockets: %w, and %w", failures[0], failures[1])
}

func (d Daemon) isListening() bool {
	return d.withDir(func(int) error {
		connection, err := d.dial()
		if err != nil {
			return err
		}
		return connection.Close()
	}) == nil
}

// runtimeDirs ignores XDG_RUNTIME_DIR and TMPDIR, since a login, cron and the service must all find the same daemon.
func runtimeDirs(user int) []string {
	usual := fmt.Sprintf("/run/user/%d/tensorfs", user)
	if user == 0 {
		usual = "/run/tensorfs"
	}
	return []string{usual, "/tmp/tensorfs-" + strconv.Itoa(user)}
}

func in(dir string, user int, store string) Daemon {
	store = realpath.Key(store)
	// A daemon can mount only in its own namespace.
	namespace, _ := os.Readlink("/proc/self/ns/mnt")
	return Daemon{store: store, user: user, dir: dir, name: nameFor(namespace + store)}
}

func nameFor(text string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(text))) }

func (d Daemon) path(ending string) string { return filepath.Join(d.dir, d.name+ending) }

// withDir opens the daemon's directory, unless another user could have put things there.
func (d Daemon) withDir(use func(dir int) error) error {
	dir, err := unix.Open(d.dir, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: d.dir, Err: err}
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if err := unix.Fstat(dir, &stat); err != nil {
		return err
	}
	if int(stat.Uid) != d.user || stat.Mode&0o077 != 0 {
		return fmt.Errorf("%s is not this user's alone: have it removed", d.dir)
	}
	return use(dir)
}

// nameProcess sets what ps and pkill go by, which would else be "exe".
func nameProcess(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }
