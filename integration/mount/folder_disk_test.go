//go:build linux

package mount

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// newDisk mounts a new file system that belongs to an account.
func newDisk(a *account, size int64, mkfs ...string) string {
	harness.NeedTools(a.t, mkfs[0])
	dir, image := publicDir(a.t), a.t.TempDir()+"/image"
	must(a.t, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size)))
	output(a.t, exec.Command(mkfs[0], append(mkfs[1:], "-q", image)...))
	output(a.t, exec.Command("mount", "-o", "loop", image, dir))
	a.t.Cleanup(func() { must(a.t, unix.Unmount(dir, unix.MNT_DETACH)) })
	must(a.t, os.Chown(dir, int(a.credential.Uid), int(a.credential.Gid)))
	return dir
}

func freeOn(t *testing.T, dir string) int64 {
	var disk unix.Statfs_t
	must(t, unix.Statfs(dir, &disk))
	return int64(disk.Bavail) * disk.Frsize
}

// fillUp grows a file until no more than room is left on its disk.
func fillUp(t *testing.T, path string, room int64) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	defer file.Close()
	must(t, unix.Syncfs(int(file.Fd())))
	for more := freeOn(t, path) - room; more >= 1024; more = min(more/2, freeOn(t, path)-room) {
		if err := unix.Fallocate(int(file.Fd()), 0, stat(t, path).Size, more); !errors.Is(err, unix.ENOSPC) {
			must(t, err)
		}
	}
}

// The store shares the disk, which has no room for all the files at once.
func TestANearlyFullDiskCanBeAdoptedAndReleased(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		const size = 2 << 20
		disk := newDisk(d.account, 48<<20, "mkfs.ext4", "-m0", "-b4096", "-I256")
		d = newAdoption(d.account, disk+"/models")
		d.store = disk + "/store"
		files := harness.Files{}
		for seed := range uint64(8) {
			files[fmt.Sprint(seed)] = harness.Safetensors(map[string][]byte{"w": harness.Weights(seed, size)})
		}
		d.write(files)
		// The oldest file brings the header that all share, so its pack cannot go without room to rewrite it.
		must(t, unix.Utimes(d.path("0"), make([]unix.Timeval, 2)))
		fillUp(t, disk+"/filler", size*3/2)
		mentions(t, d.adopt("--settle=1h"), "8 of 8 files absorbed")
		if free := freeOn(t, disk); free < 3*size {
			t.Errorf("only %d bytes are free", free)
		}

		fillUp(t, disk+"/more filler", 0)
		s := &side{dir: d.dir}
		failsWith(t, "appending", s.save("0", os.O_WRONLY|os.O_APPEND, []byte("more")), unix.ENOSPC)
		failsWith(t, "opening to map", s.save("0", os.O_RDWR, nil), unix.ENOSPC)
		failsWith(t, "linking", os.Link(d.path("0"), d.path("link")), unix.ENOSPC)
		refused(t, d.try("release", d.dir), "nothing was changed", "make room")
		equal(t, "mounted", isMounted(t, d.dir), true)
		d.kill()
		d.adopt("--settle=1h")
		files.Check(t, d.dir)

		fillUp(t, disk+"/more filler", 0)
		must(t, os.Remove(d.path("7")))
		delete(files, "7")
		eventually(t, "its space is back", func() bool { return freeOn(t, disk) > size/2 })

		must(t, os.Remove(disk+"/more filler"))
		d.run("release", d.dir)
		files.Check(t, d.dir)
	})
}

func TestAFileThatDoesNotFitIsLeftAlone(t *testing.T) {
	d := rootsAdoption(t)
	d.store = newDisk(d.account, 8<<20, "mkfs.ext4", "-m0") + "/store"
	files := harness.Files{"fits": blob(1), "large": harness.Weights(2, 16<<20)}
	d.write(files)
	result := d.try("adopt", d.dir, "--no-service", "--min-size=4KiB")
	adoptDaemon(t, result.Stdout, d.dir)
	refused(t, result, "1 of 2 files absorbed", "large: the store has too little room", "another disk", "MiB on the disk of "+d.store)
	files.Check(t, d.dir)
	equal(t, "what the attempt has left", listing(t, d.store+"/tmp"), "")
}

func TestAdoptingOnOtherFileSystems(t *testing.T) {
	for name, mount := range map[string]func(*account) string{
		"xfs": func(a *account) string { return newDisk(a, 300<<20, "mkfs.xfs") },
		"tmpfs": func(a *account) string {
			dir := publicDir(a.t)
			systemMount(a.t, "tmpfs", dir, "tmpfs", 0)
			return dir
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, root)
			d := newAdoption(a, mount(a)) // a disk's top directory, which is a mount point itself
			d.furnish()
			before := traitsOf(t, d.dir)
			mentions(t, d.adopt(), "6 of 7 files absorbed")
			d.remount()
			sameSurvey(t, traitsOf(t, d.dir), before)
			d.run("release", d.dir)
			sameSurvey(t, without(traitsOf(t, d.dir), identity), without(before, identity))
		})
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	for phrase, prepare := range map[string]func(d *adoption) (dir string){
		"contains the store": func(d *adoption) string {
			d.store = d.path("m/store")
			return d.dir
		},
		"is part of the store": func(d *adoption) string {
			d.add("m", harness.Files{"f": nil})
			return d.store + "/packs"
		},
		"is a home directory": func(d *adoption) string { return d.home },
		"or holds one": func(d *adoption) string {
			d.home = d.path("m")
			return d.dir
		},
		"is a root of the system": func(d *adoption) string { return standIn(d.t, "/srv") },
		"belongs to the system":   func(d *adoption) string { return standIn(d.t, "/boot") },
		"lies inside the adopted folder": func(d *adoption) string {
			d.adopt()
			return d.path("m")
		},
		"contains the adopted folder": func(d *adoption) string {
			inner := newAdoption(d.account, d.path("m"))
			inner.adopt()
			inner.unmount()
			return d.dir
		},
		"would hide the mount": func(d *adoption) string {
			systemMount(d.t, "tmpfs", d.path("m"), "tmpfs", 0)
			return d.dir
		},
		"was adopted with another store": func(d *adoption) string {
			d.adopt()
			d.unmount()
			d.store += "2"
			return d.dir
		},
		"is mounted already": func(d *adoption) string {
			d.adopt()
			d.store += "2"
			return d.dir
		},
		"lies on FUSE or overlayfs": func(d *adoption) string {
			d.add("m", harness.Files{"f": nil})
			mount, _ := d.mount()
			return mount + "/models/m"
		},
		"does not record when files are created": func(d *adoption) string {
			return newDisk(d.account, 8<<20, "mkfs.ext4", "-I128")
		},
		"read-only file system": func(d *adoption) string {
			systemMount(d.t, d.dir, d.dir, "", syscall.MS_BIND)
			must(d.t, syscall.Mount("", d.dir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
			return d.dir
		},
		"is shared by a group": func(d *adoption) string {
			must(d.t, errors.Join(os.Mkdir(d.store, 0o700), os.Chmod(d.store, 0o770|os.ModeSetgid)))
			return d.dir
		},
		"belongs to another user": func(d *adoption) string {
			must(d.t, errors.Join(os.Mkdir(d.store, 0o700), os.Chown(d.store, nobody, nobody)))
			return d.dir
		},
		"is in memory": func(d *adoption) string {
			d.store = publicDir(d.t)
			systemMount(d.t, "tmpfs", d.store, "tmpfs", 0)
			return d.dir
		},
		"not a directory": func(d *adoption) string { return d.path("m/blob") },
	} {
		t.Run(phrase, func(t *testing.T) {
			d := rootsAdoption(t)
			d.write(harness.Files{"m/blob": blob(1)})
			state := "XDG_STATE_HOME=" + t.TempDir() // for the log
			dir := prepare(d)
			before, journal := traitsOf(t, d.dir), journalOf(d.store)
			for _, flag := range []string{"--dry-run", "--no-service"} {
				command := d.command(harness.Binary, "adopt", dir, flag)
				command.Env = append(command.Env, state)
				result := try(command)
				if result.Code == 0 && flag != "--dry-run" {
					adoptDaemon(t, result.Stdout, dir)
				}
				refused(t, result, phrase)
			}
			sameSurvey(t, traitsOf(t, d.dir), before)
			equal(t, "the store's journal", journalOf(d.store), journal)
		})
	}
}

// standIn puts an empty directory in the place of one of the system's, for this test's namespace only.
func standIn(t *testing.T, dir string) string {
	systemMount(t, t.TempDir(), dir, "", syscall.MS_BIND)
	return dir
}

func journalOf(store string) string {
	records, err := os.ReadDir(store + "/journal")
	return fmt.Sprint(len(records), err)
}

func TestADryRunChangesNothing(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.furnish()
		before := traitsOf(t, d.dir)
		mentions(t, d.run("adopt", d.dir, "--dry-run", "--min-size=4KiB", "--exclude=future"), "5 of 7 files would be absorbed", "future: it is excluded")
		sameSurvey(t, traitsOf(t, d.dir), before)
		equal(t, "the home directory", listing(t, d.home), "models")
	})
}
