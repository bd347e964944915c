//go:build linux

package mount

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/folder"
)

// minSize is that of the smallest file that these tests have absorbed.
const minSize = 4096

// adoption is a directory of one user's, which that user may adopt.
type adoption struct {
	*account
	dir string
	// beneath leads to the real directory, whatever is mounted over it.
	beneath string
	daemon  *harness.Daemon
}

// eachAdopter runs a test with a daemon of root's, which has the kernel pass reads
// and writes through, and with an ordinary user's, which serves them itself.
func eachAdopter(t *testing.T, test func(*testing.T, *adoption)) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		// The test's own process is root's, and has to get in.
		systemMount(t, harness.Files{"conf": []byte("user_allow_other\n")}.Write(t, t.TempDir())+"/conf", "/etc/fuse.conf", "", syscall.MS_BIND)
		test(t, newAdoption(a, a.home+"/models"))
	})
}

func rootsAdoption(t *testing.T) *adoption {
	a := newAccount(t, root)
	return newAdoption(a, a.home+"/models")
}

func newAdoption(a *account, dir string) *adoption {
	a.t.Helper()
	harness.NeedFUSE(a.t)
	a.do(func() { must(a.t, os.MkdirAll(dir, 0o755)) })
	directory, err := os.Open(dir)
	must(a.t, err)
	a.t.Cleanup(func() { _ = directory.Close() })
	return &adoption{account: a, dir: dir, beneath: fmt.Sprintf("/proc/self/fd/%d", directory.Fd())}
}

// do runs fn with the account's rights to files.
func (a *account) do(fn func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(c syscall.Credential) {
		var groups []int
		for _, group := range c.Groups {
			groups = append(groups, int(group))
		}
		must(a.t, unix.Setgroups(groups)) // like the next two, for this thread only
		_, _ = unix.Setfsgid(int(c.Gid)), unix.Setfsuid(int(c.Uid))
	}
	defer become(syscall.Credential{})
	become(a.credential)
	fn()
}

func (d *adoption) path(name string) string { return filepath.Join(d.dir, name) }

func (d *adoption) write(files harness.Files) { d.do(func() { files.Write(d.t, d.dir) }) }

// adopt mounts the folder until the test ends, and returns what the command has printed. Later flags win.
func (d *adoption) adopt(flags ...string) string {
	d.t.Helper()
	usual := []string{"adopt", d.dir, "--no-service", "--allow-other", "--settle=0s", fmt.Sprint("--min-size=", minSize)}
	report := d.run(append(usual, flags...)...)
	if strings.Contains(report, "by process") {
		d.daemon = adoptDaemon(d.t, report, d.dir)
	}
	return report
}

func (d *adoption) unmount() {
	d.t.Helper()
	d.run("unmount", d.dir)
}

func (d *adoption) remount() {
	d.t.Helper()
	d.unmount()
	d.adopt()
}

// kill ends the keeper with its worker.
func (d *adoption) kill() {
	d.t.Helper()
	d.daemon.Kill()
	eventually(d.t, "the mount is dead", func() bool { return unix.Statfs(d.dir, new(unix.Statfs_t)) != nil })
}

func (d *adoption) status() folder.Status {
	d.t.Helper()
	var overview struct{ Folders []folder.Status }
	result := d.try("status", "--json")
	if err := json.Unmarshal([]byte(result.Stdout), &overview); err != nil || len(overview.Folders) != 1 {
		d.t.Fatalf("status gives %+v", result)
	}
	return overview.Folders[0]
}

// reasonFor returns why a file is waiting or has been left alone, or "".
func (d *adoption) reasonFor(name string) string {
	d.t.Helper()
	status := d.status()
	for _, note := range append(status.Waiting, status.LeftAlone...) {
		if note.Path == name {
			return note.Reason
		}
	}
	return ""
}

func (d *adoption) isStub(name string) bool {
	target, _ := os.Readlink(d.beneath + "/" + name)
	return strings.HasPrefix(target, "/proc/tensorfs/this file")
}

func (d *adoption) waitUntilAbsorbed(names ...string) {
	d.t.Helper()
	for _, name := range names {
		eventually(d.t, name+" is absorbed", func() bool { return d.isStub(name) })
	}
}

// storedBytes is the size of the store's packs. They may be changing.
func (a *account) storedBytes() (size int64) {
	paths, _ := filepath.Glob(a.store + "/packs/*")
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

// traits are all that a program can learn of a file.
type traits struct {
	Mode, UID, GID  uint32
	Size, Blocks    int64
	Ino, Links      uint64
	Mtime, Ctime    syscall.Timespec
	Content, Xattrs string
}

// traitsOf asks the daemon, and not the kernel's cache.
func traitsOf(t testing.TB, dir string) map[string]traits {
	t.Helper()
	all := map[string]traits{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		must(t, unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t)))
		s := stat(t, path)
		f := traits{s.Mode, s.Uid, s.Gid, s.Size, s.Blocks, s.Ino, uint64(s.Nlink), s.Mtim, s.Ctim, "", xattrsOf(path)} //nolint:unconvert // Nlink is narrower on arm64
		equal(t, "the type that is listed for "+path, entry.Type().IsRegular(), s.Mode&unix.S_IFMT == unix.S_IFREG)
		switch {
		case entry.IsDir():
			f.Size, f.Blocks, f.Ctime = 0, 0, syscall.Timespec{} // absorbing a file in it sets the ctime
		case s.Mode&0o400 == 0:
			f.Xattrs = "" // an ordinary user's daemon cannot read these, or the content, even for root
		case entry.Type().IsRegular():
			f.Content = hash(read(t, path))[:16]
		default:
			f.Content, _ = os.Readlink(path)
		}
		all["."+path[len(dir):]] = f
		return nil
	}))
	return all
}

func xattrsOf(path string) string {
	buffer, values := make([]byte, 4096), map[string]string{}
	size, _ := unix.Llistxattr(path, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if size, err := unix.Lgetxattr(path, name, buffer); err == nil {
			values[name] = fmt.Sprintf("%x", buffer[:size])
		}
	}
	return fmt.Sprint(values)
}

// without blanks out some of the traits of each file.
func without(all map[string]traits, blank func(*traits)) map[string]traits {
	rest := map[string]traits{}
	for name, f := range all {
		blank(&f)
		rest[name] = f
	}
	return rest
}

// identity is what a release may change.
func identity(f *traits) { f.Ino, f.Ctime = 0, syscall.Timespec{} }

// acl returns an ACL that gives one more user some permissions.
func acl(user uint32, permissions byte) []byte {
	const owner, namedUser, group, mask, other = 1, 2, 4, 16, 32
	entry := func(tag, permissions byte, id uint32) []byte {
		return []byte{tag, 0, permissions, 0, byte(id), byte(id >> 8), byte(id >> 16), byte(id >> 24)}
	}
	value, none := []byte{2, 0, 0, 0}, ^uint32(0)
	for _, e := range [][]byte{entry(owner, 7, none), entry(namedUser, permissions, user), entry(group, 5, none), entry(mask, 7, none), entry(other, 0, none)} {
		value = append(value, e...)
	}
	return value
}
