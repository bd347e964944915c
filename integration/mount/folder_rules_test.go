//go:build linux

package mount

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// blob returns a small model file.
func blob(seed uint64) []byte {
	return harness.Safetensors(map[string][]byte{"w": harness.Weights(seed, 200_000)})
}

// furnish gives a folder large files of many kinds, and returns their names.
func (d *adoption) furnish() []string {
	const latin1 = "odd/caf\xe9\nline"
	d.write(harness.Files{
		"m/blob": blob(1), "m/private": blob(2), "m/config": []byte("{}"), "frozen/blob": blob(3),
		latin1: blob(4), "future": blob(5), "sparse": blob(6),
	})
	d.do(func() {
		must(d.t, errors.Join(
			unix.Setxattr(d.path("m/blob"), "user.\xff", []byte{0, 1}, 0),
			unix.Setxattr(d.path("m/blob"), "system.posix_acl_access", acl(stranger, 4), 0),
			os.Chmod(d.path("m/private"), 0o400),
			os.Symlink("blob", d.path("m/link")),
			os.Truncate(d.path("sparse"), 8<<20),
			os.Chtimes(d.path("future"), time.Time{}, time.Now().AddDate(1, 0, 0)),
			os.Chtimes(d.path("m"), time.Time{}, time.Unix(1e9, 1)),
			os.Chmod(d.path("frozen"), 0o555),
		))
	})
	return []string{"m/blob", "m/private", "frozen/blob", latin1, "future", "sparse"}
}

func TestAbsorbingIsInvisible(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		large := d.furnish()
		before := traitsOf(t, d.dir)
		mentions(t, d.adopt(), "6 of 7 files absorbed", "rsync -x")
		for _, name := range large {
			equal(t, name+" is a stub", d.isStub(name), true)
		}
		sameSurvey(t, traitsOf(t, d.dir), before)

		// The file system now gives a new file the inode number that an absorbed one still shows.
		d.write(harness.Files{"m/new": blob(7)})
		held, err := os.Open(d.path("m/new"))
		must(t, errors.Join(err, held.Sync()))
		before = traitsOf(t, d.dir)
		must(t, held.Close())
		d.waitUntilAbsorbed("m/new")
		sameSurvey(t, traitsOf(t, d.dir), before)
		d.remount()
		sameSurvey(t, traitsOf(t, d.dir), before)
		numbers := map[uint64]bool{}
		for _, file := range before {
			numbers[file.Ino] = true
		}
		equal(t, "distinct inode numbers", len(numbers), len(before))
	})
}

func TestBeneathTheMountAnAbsorbedFileFails(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"m/blob": blob(1)})
	must(t, os.Symlink("blob", d.path("m/link")))
	d.run("add", d.path("m"), "m")
	d.adopt()
	d.run("add", d.path("m"), "through-the-mount")
	d.unmount()
	failsWith(t, "reading", second(os.ReadFile(d.path("m/blob"))), fs.ErrNotExist)
	failsWith(t, "writing", os.WriteFile(d.path("m/blob"), nil, 0o644), fs.ErrNotExist)
	for _, args := range [][]string{
		{"add", d.path("m"), "again"}, {"add", d.path("m"), "again", "--force", "--move"}, {"add", d.path("m/link"), "again"},
		{"diff", "m", d.path("m")},
	} {
		refused(t, d.try(args...), "is a stub", "tensorfs adopt", "tensorfs release")
	}
	refused(t, d.try("status"), "is not mounted", "tensorfs adopt "+d.dir)
	d.adopt()
	d.reads(d.path("m/link"), blob(1))
}

func TestAFileInUseIsNotAbsorbed(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		names := []string{"written", "written beneath", "mapped", "read", "linked"}
		for i, name := range names {
			d.write(harness.Files{name: blob(uint64(i))})
		}
		d.adopt("--exclude=*")
		var files []*os.File
		for path, flags := range map[string]int{
			d.path("written"): os.O_WRONLY, d.beneath + "/written beneath": os.O_WRONLY, d.path("read"): os.O_RDONLY,
		} {
			file, err := os.OpenFile(path, flags, 0)
			must(t, err)
			defer file.Close()
			files = append(files, file)
		}
		var mapping []byte
		must(t, (&side{dir: d.dir}).withFile("mapped", os.O_RDWR, func(file *os.File) (err error) {
			mapping, err = unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			return err
		}))
		must(t, os.Link(d.path("linked"), d.path("other name")))

		d.adopt("--exclude=")
		for _, name := range names[:4] {
			eventually(t, name+" is seen to be in use", func() bool { return d.reasonFor(name) == "it is open or mapped" })
		}
		equal(t, "what keeps a linked file", d.reasonFor("linked"), "it has several hard links")
		equal(t, "absorbed files", d.status().Absorbed, 0)

		mapping[0] = '!'
		must(t, errors.Join(unix.Munmap(mapping), os.Remove(d.path("other name"))))
		for _, file := range files {
			must(t, file.Close())
		}
		d.waitUntilAbsorbed(names...)
		d.reads(d.path("mapped"), append([]byte("!"), blob(2)[1:]...))
	})
}

func TestANewFileWaitsUntilItHasSettled(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"old": blob(1), "logs/a": blob(2), "small": make([]byte, minSize-1)})
	d.adopt("--settle=1h", "--exclude=logs")
	d.write(harness.Files{"new": blob(3)})
	d.unmount()
	adoptDaemon(t, d.run("adopt", d.dir, "--no-service"), d.dir) // it has its settings still
	mentions(t, d.run("status"), "1 of 4 files absorbed", "new: it has not settled yet", "logs/a: it is excluded")
	d.adopt("--settle=0s")
	d.waitUntilAbsorbed("new")
}

func TestOnlyAWriteOrALinkBringsTheBytesBack(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		large := harness.Safetensors(map[string][]byte{"w": harness.Weights(1, 4<<20)})
		d.write(harness.Files{"a": large, "removed": large, "overwritten": large, "linked": large, "written": large})
		d.adopt("--settle=1h")
		s := &side{dir: d.dir}
		written := ioOf(t, d.daemon.Pid, "wchar", func() {
			must(t, errors.Join(
				os.Rename(d.path("a"), d.path("b")), os.Chmod(d.path("b"), 0o600), s.setTime("b", 1e9),
				s.withFile("b", os.O_WRONLY, func(*os.File) error { return nil }), // as touch does
				os.Remove(d.path("removed")), os.WriteFile(d.path("overwritten"), []byte("new"), 0),
			))
		})
		if written > len(large)/2 || !d.isStub("b") {
			t.Errorf("the daemon has written %d bytes; b is a stub: %t", written, d.isStub("b"))
		}
		must(t, errors.Join(os.Link(d.path("linked"), d.path("link")), s.save("written", os.O_WRONLY|os.O_APPEND, []byte("more"))))
		for name, want := range (harness.Files{"link": large, "linked": large, "written": append(bytes.Clone(large), "more"...)}) {
			equal(t, name+" beneath the mount", hash(read(t, d.beneath+"/"+name)), hash(want))
		}
		d.remount()
		b := traitsOf(t, d.dir)["./b"]
		equal(t, "b", [3]any{b.Mode, b.Mtime.Sec, b.Content}, [3]any{uint32(unix.S_IFREG | 0o600), int64(1e9), hash(large)[:16]})
	})
}

func TestSpaceComesBackByItselfOnATightDisk(t *testing.T) {
	d := rootsAdoption(t)
	disk := newDisk(d.account, 16<<20, "mkfs.ext4", "-m0", "-b4096", "-I256")
	d = newAdoption(d.account, disk+"/models")
	d.store = disk + "/store"
	d.write(harness.Files{"step-1/w": blob(1), "replaced": blob(2), "overwritten": blob(3), "small": nil})
	d.adopt()
	var usage struct {
		Folders []struct{ Files, Exclusive int64 }
	}
	if decode(t, d.run("du", "--json"), &usage); len(usage.Folders) != 1 || usage.Folders[0].Files != 4 || usage.Folders[0].Exclusive < d.storedBytes()*99/100 {
		t.Errorf("du gives %+v for %d bytes", usage, d.storedBytes())
	}
	fillUp(t, disk+"/filler", 400<<10)
	must(t, errors.Join(os.RemoveAll(d.path("step-1")), os.Rename(d.path("small"), d.path("replaced")), os.WriteFile(d.path("overwritten"), nil, 0)))
	eventually(t, "the weights are freed", func() bool { return d.storedBytes() < 32<<10 })
}

func TestReleaseGivesPlainFilesBack(t *testing.T) {
	for name, leave := range map[string]func(*adoption){
		"mounted": func(*adoption) {},
		"killed":  (*adoption).kill,
		"without FUSE": func(d *adoption) {
			d.unmount()
			systemMount(d.t, "/dev/null", "/dev/fuse", "", syscall.MS_BIND)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachAdopter(t, func(t *testing.T, d *adoption) {
				d.furnish()
				before := without(traitsOf(t, d.dir), identity)
				d.adopt()
				leave(d)
				mentions(t, d.run("release", d.dir), "6 files")
				sameSurvey(t, without(traitsOf(t, d.dir), identity), before)
				equal(t, "mounted", isMounted(t, d.dir), false)
				equal(t, "stored bytes", d.storedBytes(), 0)
				refused(t, d.try("release", d.dir), "is not an adopted folder")
			})
		})
	}
}

func TestReleaseLeavesABusyFolderMounted(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"blob": blob(1)})
	d.adopt()
	file, err := os.Open(d.path("blob"))
	must(t, err)
	defer file.Close()
	refused(t, d.try("release", d.dir), "is busy")
	d.reads(d.path("blob"), blob(1))
}

// The owner of such a file may set its attributes, but not read them.
func TestAttributesOfAWriteOnlyFileChange(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.write(harness.Files{"f": blob(1)})
		d.adopt("--settle=1h")
		path := d.path("f")
		d.do(func() {
			must(t, errors.Join(
				unix.Setxattr(path, "user.changed", []byte{1}, 0), os.Chmod(path, 0o200),
				unix.Setxattr(path, "user.changed", []byte{2}, 0), unix.Setxattr(path, "user.new", []byte{3}, 0),
			))
			equal(t, "the mode", stat(t, path).Mode&0o777, 0o200)
			must(t, os.Chmod(path, 0o600))
			equal(t, "the attributes", xattrsOf(path), "map[user.changed:02 user.new:03]")
		})
		equal(t, "f is a stub", d.isStub("f"), true)
	})
}
