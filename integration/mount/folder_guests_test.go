//go:build linux

package mount

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func TestAppendsThroughAndBeneathTheMountAllStay(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.write(harness.Files{"write": nil, "both": nil})
		d.adopt("--settle=1h")
		for name, access := range map[string]int{"write": os.O_WRONLY, "both": os.O_RDWR} {
			early, err := os.OpenFile(d.beneath+"/"+name, os.O_WRONLY|os.O_APPEND, 0)
			must(t, err)
			late, err := os.OpenFile(d.path(name), access|os.O_APPEND, 0)
			must(t, err)
			for range 1000 {
				must(t, errors.Join(second(early.WriteString("early\n")), second(late.WriteString("later\n"))))
			}
			must(t, errors.Join(early.Close(), late.Close()))
			equal(t, name, hash(read(t, d.beneath+"/"+name)), hash([]byte(strings.Repeat("early\nlater\n", 1000))))
		}
	})
}

// sharedDisk is a folder of root's in which a guest owns the absorbed file "big" and the plain file "small".
func sharedDisk(t *testing.T, mkfs ...string) (d *adoption, guest *account, disk string) {
	a, guest := newAccount(t, root), newAccount(t, stranger)
	disk = newDisk(a, 64<<20, append([]string{"mkfs.ext4", "-b", "4096"}, mkfs...)...)
	d = newAdoption(a, disk+"/shared")
	must(t, os.Chmod(d.dir, 0o1777))
	guest.do(func() { harness.Files{"big": harness.Weights(1, 1<<20), "small": {1}}.Write(t, d.dir) })
	d.adopt("--exclude=small")
	d.waitUntilAbsorbed("big")
	return d, guest, disk
}

func withOpen(path string, flags int, use func(*os.File) error) error {
	file, err := os.OpenFile(path, flags, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func writeMuch(file *os.File) error { return second(file.Write(make([]byte, 1<<20))) }

// wantNoRoom tries each way to take room as the guest.
func wantNoRoom(d *adoption, guest *account, want error) {
	t, big, small := d.t, d.path("big"), d.path("small")
	try := func(what string, request func() error) {
		t.Helper()
		guest.do(func() { failsWith(t, what, request(), want) })
	}
	try("a write", func() error { return withOpen(small, os.O_WRONLY, writeMuch) })
	try("a new file", func() error { return withOpen(d.path("new"), os.O_WRONLY|os.O_CREATE, writeMuch) })
	try("fallocate", func() error {
		return withOpen(small, os.O_WRONLY, func(file *os.File) error { return unix.Fallocate(int(file.Fd()), 0, 0, 1<<20) })
	})
	try("mkdir", func() error { return os.Mkdir(d.path("dir"), 0o755) })
	try("an attribute", func() error { return unix.Setxattr(small, "user.note", make([]byte, 3000), 0) })
	try("opening an absorbed file", func() error { return withOpen(big, os.O_RDWR, func(*os.File) error { return nil }) })
	try("writing an absorbed file", func() error { return withOpen(big, os.O_WRONLY, writeMuch) })
	try("cutting an absorbed file", func() error { return os.Truncate(big, 1<<19) })
	try("linking an absorbed file", func() error { return os.Link(big, d.path("link")) })
	equal(t, "it is still absorbed", d.isStub("big"), true)

	rootsReader, err := os.Open(small)
	must(t, err)
	try("a write beside root's reader", func() error { return withOpen(small, os.O_WRONLY, writeMuch) })
	must(t, rootsReader.Close())

	harness.NeedTools(t, "python3")
	const mapAndWrite = `import mmap, sys
f = open(sys.argv[1], "r+b"); f.truncate(1 << 20); m = mmap.mmap(f.fileno(), 0); print(flush=True); m[:] = b"x" * len(m); m.flush()`
	said, err := guest.command("/usr/bin/env", "python3", "-c", mapAndWrite, small).Output()
	equal(t, "a mapping is made and then fails", string(said) == "\n" && err != nil, true)
}

func TestGuestsKeepOffTheReservedBlocks(t *testing.T) {
	d, guest, disk := sharedDisk(t, "-m", "40")
	must(t, os.WriteFile(disk+"/filler", make([]byte, freeOn(t, disk)+1<<20), 0o600))
	wantNoRoom(d, guest, unix.ENOSPC)

	var guestsReader *os.File
	guest.do(func() { guestsReader, _ = os.Open(d.path("small")) })
	must(t, withOpen(d.path("small"), os.O_WRONLY, writeMuch)) // root has the reserve
	must(t, guestsReader.Close())

	must(t, os.Remove(disk+"/filler"))
	unix.Sync()
	guest.do(func() {
		must(t, unix.Setxattr(d.path("big"), "user.note", []byte("mine"), 0))
		must(t, withOpen(d.path("big"), os.O_WRONLY|os.O_APPEND, writeMuch))
	})
	equal(t, "the file", hash(read(t, d.path("big"))), hash(append(harness.Weights(1, 1<<20), make([]byte, 1<<20)...)))
	equal(t, "its owner", stat(t, d.path("big")).Uid, stranger)
	d.unmount()
	must(t, filepath.WalkDir(d.store, func(path string, _ fs.DirEntry, err error) error {
		if info := new(unix.Stat_t); unix.Lstat(path, info) == nil {
			equal(t, "the owner of "+path, info.Uid+info.Gid, root)
		}
		return nil
	}))
}
