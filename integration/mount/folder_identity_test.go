//go:build linux

package mount

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/folder"
)

// imageDisk is a file system that a test can detach, clone and mount again.
type imageDisk struct {
	t          *testing.T
	image, dir string
}

func newImageDisk(t *testing.T) *imageDisk {
	harness.NeedTools(t, "mkfs.ext4", "fsfreeze")
	k := &imageDisk{t, t.TempDir() + "/image", publicDir(t)}
	must(t, errors.Join(os.WriteFile(k.image, nil, 0o600), os.Truncate(k.image, 32<<20)))
	output(t, exec.Command("mkfs.ext4", "-q", "-I256", k.image))
	k.attach()
	return k
}

func (k *imageDisk) attach() {
	output(k.t, exec.Command("mount", "-o", "loop", k.image, k.dir))
	k.t.Cleanup(func() { _ = unix.Unmount(k.dir, unix.MNT_DETACH) })
}

func (k *imageDisk) detach() { must(k.t, unix.Unmount(k.dir, unix.MNT_DETACH)) }

// snapshot has the same inodes, as LVM's has.
func (k *imageDisk) snapshot() *imageDisk {
	clone := &imageDisk{k.t, k.t.TempDir() + "/image", publicDir(k.t)}
	output(k.t, exec.Command("fsfreeze", "--freeze", k.dir))
	copied := try(exec.Command("cp", k.image, clone.image))
	output(k.t, exec.Command("fsfreeze", "--unfreeze", k.dir))
	equal(k.t, "the exit code of cp", copied.Code, 0)
	clone.attach()
	return clone
}

func (a *account) folders() []folder.Status {
	a.t.Helper()
	var overview struct{ Folders []folder.Status }
	must(a.t, json.Unmarshal([]byte(a.try("status", "--json").Stdout), &overview))
	return overview.Folders
}

// at is the same account's view of another directory, which need not exist.
func (d *adoption) at(dir string) *adoption { return &adoption{account: d.account, dir: dir} }

// absorbedAt adopts a new folder with one file.
func absorbedAt(a *account, dir string) (*adoption, harness.Files) {
	d, files := newAdoption(a, dir), harness.Files{"m/weights": blob(1)}
	d.write(files)
	mentions(a.t, d.adopt(), "1 of 1 file absorbed")
	return d, files
}

func TestASnapshotTakesNothingFromTheLiveFolder(t *testing.T) {
	for name, tidyUp := range map[string]func(snapshot *adoption){
		"released": func(snapshot *adoption) {
			snapshot.run("release", snapshot.dir, "--drop-missing")
			harness.Files{"m/weights": blob(1)}.Check(snapshot.t, snapshot.dir)
		},
		"emptied": func(snapshot *adoption) {
			snapshot.adopt()
			must(snapshot.t, os.Remove(snapshot.path("m/weights")))
			snapshot.run("release", snapshot.dir, "--drop-missing")
		},
	} {
		for _, live := range []string{"mounted", "detached"} {
			t.Run(name+" while the live one is "+live, func(t *testing.T) {
				a, disk := newAccount(t, root), newImageDisk(t)
				d, files := absorbedAt(a, disk.dir+"/models")
				snapshot := d.at(disk.snapshot().dir + "/models")
				if live == "detached" {
					d.unmount()
					disk.detach()
				}
				tidyUp(snapshot)
				a.run("gc")
				if live == "detached" {
					disk.attach()
					d.adopt()
				}
				d.remount()
				files.Check(t, d.dir)
				equal(t, "folders", len(a.folders()), 1)
			})
		}
	}
}

func TestACopyTakesNothingFromItsOriginal(t *testing.T) {
	a := newAccount(t, root)
	d, files := absorbedAt(a, a.home+"/models")
	d.unmount()
	// The copy even has the path of the original.
	original := d.at(a.home + "/kept")
	must(t, os.Rename(d.dir, original.dir))
	output(t, exec.Command("cp", "-a", original.dir, d.dir))
	d.adopt()
	must(t, os.Remove(d.path("m/weights")))
	refused(t, d.try("release", d.folders()[1].ID, "--drop-missing"), "moved to "+original.dir)
	d.run("release", d.dir, "--drop-missing")
	a.run("gc")
	original.adopt()
	files.Check(t, original.dir)
}

func TestACopyReplacesAnOriginalThatWasDeleted(t *testing.T) {
	a, disk := newAccount(t, root), newImageDisk(t)
	d, files := absorbedAt(a, disk.dir+"/models")
	d.unmount()
	output(t, exec.Command("sh", "-c", `cp -a "$0" "$0.copy" && rm -r "$0" && mv "$0.copy" "$0"`, d.dir))
	d.adopt()
	files.Check(t, d.dir)
	equal(t, "missing files", len(d.status().Missing), 0)
}

func TestAFolderWhoseParentIsRenamedStaysItself(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d, files := absorbedAt(d.account, d.home+"/project/models")
		before := traitsOf(t, d.dir)
		moved := d.at(d.home + "/renamed/models")
		must(t, os.Rename(d.home+"/project", d.home+"/renamed"))
		t.Cleanup(func() { _ = unix.Unmount(moved.dir, unix.MNT_DETACH) })
		for _, flags := range [][]string{nil, {"--drop-missing"}, {"--drop-missing", "--force"}} {
			equal(t, "the exit code of release", d.try(append([]string{"release", d.dir}, flags...)...).Code, 1)
		}
		mentions(t, d.run("status"), moved.dir+" takes")
		moved.unmount()

		again := d.at(d.home + "/renamed/again")
		must(t, os.Rename(moved.dir, again.dir))
		refused(t, d.try("release", d.folders()[0].Path, "--drop-missing", "--force"), "moved to "+again.dir, "1 file (")
		from := d.folders()[0].Path
		again.adopt()
		mentions(t, d.run("release", from, "--drop-missing"), "has moved to "+again.dir)
		sameSurvey(t, traitsOf(t, again.dir), before)
		d.run("release", again.dir)
		files.Check(t, again.dir)
		equal(t, "folders", len(d.folders()), 0)
	})
}

func TestAnAbsentDiskIsNoDeletedFolder(t *testing.T) {
	for name, inDisk := range map[string]string{"a folder on it": "/models", "its top": ""} {
		t.Run(name, func(t *testing.T) {
			a, disk := newAccount(t, root), newImageDisk(t)
			d, files := absorbedAt(a, disk.dir+inDisk)
			d.unmount()
			disk.detach()
			refused(t, a.try("release", d.dir), "its disk is not mounted")
			refused(t, a.try("release", d.dir, "--drop-missing"), "its disk is not mounted", "1 file (", "--force")
			equal(t, "the exit code of status", a.try("status").Code, 1)
			disk.attach()
			equal(t, "released", d.status().Released, false)
			d.adopt()
			files.Check(t, d.dir)

			d.unmount()
			disk.detach()
			mentions(t, a.try("release", d.dir, "--drop-missing", "--force").Stderr, "1 missing file (")
			equal(t, "what is stored", a.storedBytes(), 0)
			equal(t, "folders", len(a.folders()), 0)
		})
	}
}

func TestADeletedFolderIsFreedOnlyWhenAsked(t *testing.T) {
	a, disk := newAccount(t, root), newImageDisk(t)
	d, _ := absorbedAt(a, disk.dir+"/models")
	d.unmount()
	must(t, os.RemoveAll(d.dir))
	mentions(t, a.try("release", d.dir).Stderr, "the store keeps 1 missing file")
	var released folder.Released
	must(t, json.Unmarshal([]byte(a.run("release", d.dir, "--drop-missing", "--json")), &released))
	equal(t, "what was dropped", released.Dropped, folder.Dropped{DroppedFiles: 1, DroppedBytes: int64(len(blob(1)))})
	equal(t, "what is stored", a.storedBytes(), 0)
}

func TestTwoDisksAtOnePathHaveTwoFolders(t *testing.T) {
	a, first, second := newAccount(t, root), newImageDisk(t), newImageDisk(t)
	d, files := absorbedAt(a, first.dir+"/models")
	d.unmount()
	first.detach()
	second.detach()
	second.dir = first.dir
	second.attach()
	other := newAdoption(a, d.dir)
	other.write(harness.Files{"other": blob(2)})
	other.adopt()
	other.adopt("--drop-missing")
	refused(t, a.try("release", a.folders()[1].ID, "--drop-missing"), "its disk is not mounted")
	other.unmount()
	second.detach()
	first.attach()
	d.adopt()
	files.Check(t, d.dir)
}

func TestAPulledFolderLeavesTheLocalOneOfItsPathAlone(t *testing.T) {
	here, there := newAccount(t, root), newAccount(t, root)
	remote, dir := "file://"+t.TempDir(), publicDir(t)+"/models"
	theirs, _ := absorbedAt(there, dir)
	there.run("push", remote, "@folder")
	theirs.unmount()
	must(t, os.RemoveAll(dir))

	d, files := newAdoption(here, dir), harness.Files{"mine": blob(2), "secret": blob(3)}
	d.write(files)
	d.adopt("--exclude=secret")
	here.run("pull", remote, "@folder")
	d.remount()
	here.run("status")
	for _, f := range here.folders() {
		equal(t, "it has this machine's settings", len(f.Exclude) == 1, f.Mounted)
		equal(t, "it has missing files", len(f.Missing) > 0, f.Foreign)
	}
	equal(t, "folders", len(here.folders()), 2)
	files.Check(t, dir)
}

func TestAFullStoreDoesNotStopARelease(t *testing.T) {
	d := rootsAdoption(t)
	disk := newDisk(d.account, 16<<20, "mkfs.ext4", "-m0")
	d.store = disk + "/store"
	files := harness.Files{"a": blob(1), "b": blob(2)}
	d.write(files)
	d.adopt()
	fillUp(t, disk+"/filler", 0)
	d.run("release", d.dir)
	files.Check(t, d.dir)
	equal(t, "the folder", listing(t, d.dir), "a b")
}

func TestAWriteProtectedFolderIsReleased(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d, _ = absorbedAt(d.account, d.dir)
		output(t, d.command("chmod", "-R", "a-w", d.dir))
		before := traitsOf(t, d.dir)
		d.unmount()
		output(t, d.command("chmod", "-R", "a-w", d.dir))
		d.run("release", d.dir)
		sameSurvey(t, without(traitsOf(t, d.dir), identity), without(before, identity))
	})
}

func TestAFolderThatIsOnlyHiddenIsNotGone(t *testing.T) {
	bindFUSEDevice(t, 0o666)
	a, disk := newAccount(t, nobody), newImageDisk(t)
	systemMount(t, harness.Files{"conf": []byte("user_allow_other\n")}.Write(t, t.TempDir())+"/conf", "/etc/fuse.conf", "", unix.MS_BIND)
	parent := disk.dir + "/srv/ann"
	must(t, errors.Join(os.MkdirAll(parent, 0o711), os.Chown(parent, nobody, nobody)))
	d, _ := absorbedAt(a, parent+"/models")
	d.unmount()
	must(t, unix.Mount("tmpfs", parent, "tmpfs", 0, ""))
	refused(t, a.try("release", d.dir, "--drop-missing"), "covers its path")
	must(t, errors.Join(unix.Unmount(parent, 0), os.Rename(parent, parent+"2")))
	refused(t, a.try("release", d.dir, "--drop-missing"), "cannot be read")
}

func TestAStoreThatHasMovedStillDoubtsAnAbsentDisk(t *testing.T) {
	a, disk := newAccount(t, root), newImageDisk(t)
	d, _ := absorbedAt(a, disk.dir+"/models")
	d.unmount()
	copied := d.at(a.home + "/copy")
	output(t, exec.Command("cp", "-a", d.dir, copied.dir))
	disk.detach()
	output(t, exec.Command("cp", "-a", a.store, a.store+"2"))
	a.store += "2"
	copied.adopt()
	refused(t, a.try("release", d.dir, "--drop-missing"), "its disk is not mounted")
	equal(t, "the exit code of status", a.try("status").Code, 1)
}

func TestACloneWithANewUUIDIsASecondFolderInAnyPlace(t *testing.T) {
	harness.NeedTools(t, "tune2fs", "e2fsck")
	a, disk := newAccount(t, root), newImageDisk(t)
	d, files := absorbedAt(a, disk.dir+"/models")
	d.unmount()
	clone := disk.snapshot()
	clone.detach()
	disk.detach()
	output(t, exec.Command("sh", "-c", `e2fsck -fp "$0"; tune2fs -U random "$0"`, clone.image))
	clone.dir = disk.dir
	clone.attach()
	a.run("release", d.dir)
	clone.detach()
	disk.attach()
	d.adopt()
	files.Check(t, d.dir)
}

func TestADiskThatIsMountedAtTwoPathsInTurnKeepsItsChanges(t *testing.T) {
	a, disk := newAccount(t, root), newImageDisk(t)
	d, _ := absorbedAt(a, disk.dir+"/models")
	for i, dir := range []string{publicDir(t), disk.dir, publicDir(t)} {
		mode := 0o600 | os.FileMode(i)
		must(t, os.Chmod(d.path("m/weights"), mode))
		d.unmount()
		disk.detach()
		disk.dir = dir
		disk.attach()
		d = d.at(dir + "/models")
		d.adopt()
		equal(t, "the mode", stat(t, d.path("m/weights")).Mode&0o777, uint32(mode))
	}
}

func TestFilesWhoseStubsHaveMovedAwayAreNotDropped(t *testing.T) {
	a, disk := newAccount(t, root), newImageDisk(t)
	d, files := absorbedAt(a, disk.dir+"/models")
	d.unmount()
	memory := publicDir(t)
	systemMount(t, "tmpfs", memory, "tmpfs", 0)
	output(t, exec.Command("mv", d.dir, memory))
	refused(t, a.try("release", d.dir, "--drop-missing"), memory+"/models/m/weights")
	moved := d.at(newImageDisk(t).dir + "/models")
	output(t, exec.Command("mv", memory+"/models", moved.dir))
	refused(t, a.try("release", d.dir, "--drop-missing"), "1 missing file (", moved.path("m/weights"), "--force")
	moved.adopt()
	a.run("release", d.dir)
	equal(t, "folders", len(a.folders()), 1)
	files.Check(t, moved.dir)
}

func TestACopyOfAFolderAndItsStoreUsesTheCopy(t *testing.T) {
	a := newAccount(t, root)
	a.store = a.home + "/old/store"
	d, files := absorbedAt(a, a.home+"/old/models")
	d.unmount()
	output(t, exec.Command("cp", "-a", a.home+"/old", a.home+"/new"))
	copied := d.at(a.home + "/new/models")
	adoptDaemon(t, a.withDefaultStore(harness.Binary, "adopt", copied.dir, "--no-service").Stdout, copied.dir)
	must(t, os.RemoveAll(a.home+"/old"))
	files.Check(t, copied.dir)
}

func TestASubvolumeThatIsRolledBackTakesNothingFromTheNewerOne(t *testing.T) {
	harness.NeedTools(t, "btrfs")
	a := newAccount(t, root)
	disk := newDisk(a, 128<<20, "mkfs.btrfs")
	output(t, exec.Command("btrfs", "subvolume", "create", disk+"/live"))
	d, files := absorbedAt(a, disk+"/live/models")
	d.unmount()
	output(t, exec.Command("btrfs", "subvolume", "snapshot", disk+"/live", disk+"/snapshot"))
	must(t, errors.Join(os.Rename(disk+"/live", disk+"/newer"), os.Rename(disk+"/snapshot", disk+"/live")))
	a.run("release", d.dir)
	a.run("gc")
	a.run("release", disk+"/newer/models")
	files.Check(t, disk+"/newer/models")
}

func TestTheFilesOfADeadDiskAreRestoredOnANewOne(t *testing.T) {
	a, dead := newAccount(t, root), newImageDisk(t)
	d, files := absorbedAt(a, dead.dir+"/models")
	d.unmount()
	dead.detach()
	newAdoption(a, d.dir).adopt("--restore-missing")
	files.Check(t, d.dir)
}
