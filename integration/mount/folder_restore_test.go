//go:build linux

package mount

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// save writes files, and has the folder commit a version of them.
func (d *adoption) save(files harness.Files) {
	d.t.Helper()
	d.write(files)
	d.run("push", "file://"+d.home+"/remote", d.dir)
}

// offered returns the versions that a restore, which cannot choose, names for finishing and for undoing an earlier one.
func (d *adoption) offered(path string) []string {
	d.t.Helper()
	result := d.try("restore", path, "--force")
	refused(d.t, result, "put back to an earlier state")
	return regexp.MustCompile(`--version (\w+) to finish that, or --version (\w+) to undo`).FindStringSubmatch(result.Stderr)[1:]
}

func TestForceReplacesOnlyWhatCanBeBroughtBack(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"linked": blob(1), "open": blob(2), "excluded": []byte("old"), "dir/file": []byte("old"), "other": []byte("old")})
	d.adopt("--settle=1h")
	first := d.versions()[0].ID.Short()
	d.adopt("--settle=1h", "--exclude=excluded", "--exclude=dir")
	must(t, os.RemoveAll(d.path("dir")))
	now := harness.Files{"linked": blob(3), "open": blob(4), "excluded": []byte("new"), "dir": []byte("new"), "other": []byte("new")}
	d.write(now)
	must(t, os.Link(d.path("linked"), d.path("second name")))
	writer, err := os.OpenFile(d.path("open"), os.O_WRONLY, 0)
	must(t, err)

	refused(t, d.try("restore", d.dir, "--force", "--version", first), "linked: no version has", "open: no version has", "excluded: no version has", "dir: no version has")
	must(t, writer.Close())
	now["other"], now["second name"] = []byte("old"), blob(3)
	now.Check(t, d.dir)

	// Another directory has taken the folder's place.
	d.unmount()
	must(t, os.RemoveAll(d.dir))
	d.write(harness.Files{"other": []byte("unrelated")})
	refused(t, d.try("restore", d.path("other"), "--force", "--version", first), "could not be undone")
	harness.Files{"other": []byte("unrelated")}.Check(t, d.dir)
}

func TestForceKeepsAGoodFileFromADamagedOne(t *testing.T) {
	d := rootsAdoption(t)
	d.write(model(1))
	d.adopt("--settle=1h")
	must(t, os.RemoveAll(d.store+"/parity"))
	flipMiddleByte(t, largestPack(t, d.store))
	d.write(harness.Files{weightsFile: blob(2)})
	refused(t, d.try("restore", d.path(weightsFile), "--force"), "damaged")
	d.reads(d.path(weightsFile), blob(2))
}

// largestPack passes over those that have only a folder's versions.
func largestPack(t *testing.T, store string) string {
	return slices.MaxFunc(packs(t, store), func(a, b string) int { return cmp.Compare(stat(t, a).Size, stat(t, b).Size) })
}

func TestForceUndoesOneWholeSave(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"ck/model": blob(1), "ck/optimizer": blob(2)})
	d.adopt("--settle=1h")
	good := harness.Files{"ck/model": blob(3), "ck/optimizer": blob(4)}
	for _, files := range []harness.Files{{"ck/model": blob(3)}, {"ck/optimizer": blob(4)}, {"ck/model": blob(5)}, {"ck/optimizer": blob(6)}} {
		d.save(files)
	}
	before := d.versions()[2].ID.Short()

	// As if the restore had been killed after one file. A second run must not take that for the accident.
	d.run("restore", d.path("ck/model"), "--force")
	equal(t, "the version that finishes it", d.offered(d.path("ck"))[0], before)
	d.save(nil)
	equal(t, "the same, once that is in a version", d.offered(d.path("ck"))[0], before)
	d.run("restore", d.path("ck"), "--force", "--version", before)
	good.Check(t, d.dir)

	d.save(nil)
	d.save(harness.Files{"ck/model": blob(7)})
	d.save(harness.Files{"ck/optimizer": blob(8)})
	d.run("restore", d.path("ck"), "--force")
	good.Check(t, d.dir)
}

func TestForceSeesAnOverwriteThatKeepsSizeAndTime(t *testing.T) {
	d := rootsAdoption(t)
	d.adopt("--settle=1h")
	for _, text := range []string{"good", "evil"} {
		d.write(harness.Files{"a": []byte(text)})
		must(t, os.Chtimes(d.path("a"), time.Time{}, time.Unix(0, 0)))
		d.save(nil)
	}
	d.run("restore", d.path("a"), "--force")
	d.reads(d.path("a"), []byte("good"))
}

func TestRestoreUndoesTheLastLoss(t *testing.T) {
	files := harness.Files{"ck/model": blob(1), "ck/config": []byte("{}"), "a": []byte("a")}
	t.Run("of which only a part is in a version", func(t *testing.T) {
		d := rootsAdoption(t)
		d.write(files)
		d.adopt("--settle=1h")
		must(t, os.Remove(d.path("ck/model")))
		d.losses()
		must(t, os.Remove(d.beneath+"/ck/config"))
		d.run("restore", d.path("ck"))
		files.Check(t, d.dir)
	})
	t.Run("and not a later rename", func(t *testing.T) {
		d := rootsAdoption(t)
		d.write(files)
		d.adopt("--settle=1h")
		must(t, os.RemoveAll(d.path("ck")))
		d.save(harness.Files{"new": nil})
		must(t, os.Rename(d.path("a"), d.path("b")))
		d.losses()
		d.run("restore", d.dir)
		d.reads(d.path("ck/model"), blob(1))
	})
}

func TestRestoreFailsForWhatItsVersionLacks(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"a": blob(1)})
	must(t, os.Link(d.path("a"), d.path("b")))
	d.adopt()
	first := d.versions()[0].ID.Short()
	d.run("restore", d.dir, "--version", first)
	d.write(harness.Files{"a": blob(2)})
	refused(t, d.try("restore", d.path("a"), "--version", first, "--force"), "does not have it", "hard links")
}

func TestASnapshotOfLinksComesBackWithItsFiles(t *testing.T) {
	d := rootsAdoption(t)
	files := harness.Files{"weights": blob(1), "config": []byte("{}")}
	must(t, os.MkdirAll(d.path("repo/snapshots/1"), 0o755))
	for name, content := range files {
		d.write(harness.Files{"repo/blobs/" + name: content})
		must(t, os.Symlink("../../blobs/"+name, d.path("repo/snapshots/1/"+name)))
	}
	d.adopt()
	must(t, os.RemoveAll(d.path("repo")))
	d.run("restore", d.path("repo/snapshots/1"), "--to", d.home+"/out")
	d.run("restore", d.path("repo/snapshots/1"))
	for name, content := range files {
		d.reads(d.home+"/out/"+name, content)
		d.reads(d.path("repo/snapshots/1/"+name), content)
	}
}

func TestRestoreOpensNoDirectoryOfTheUsersWider(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"ck/file": []byte("x")})
	must(t, errors.Join(os.Chown(d.path("ck"), nobody, nobody), os.Chmod(d.path("ck"), 0o750)))
	d.adopt()
	for mode, want := range map[os.FileMode]string{0: "750 65534", 0o700: "700 0", 0o755: "750 0"} {
		out := fmt.Sprint(d.home, "/", int(mode))
		if mode != 0 {
			must(t, os.Mkdir(out, mode))
		}
		for range 2 {
			d.run("restore", d.path("ck"), "--to", out)
			equal(t, "the mode and owner", fmt.Sprintf("%o %d", stat(t, out).Mode&0o7777, stat(t, out).Uid), want)
		}
	}
}

func TestRestoreFollowsNoLinkInTheFoldersPlace(t *testing.T) {
	d, elsewhere := rootsAdoption(t), t.TempDir()
	d.write(harness.Files{"job": []byte("x")})
	d.adopt()
	d.unmount()
	must(t, errors.Join(os.Rename(d.dir, d.dir+".old"), os.Symlink(elsewhere, d.dir)))
	refused(t, d.try("restore", d.path("job")), "a link now leads", "--to")
	equal(t, "what has been written there", listing(t, elsewhere), "")
}

func TestADeletedFolderKeepsItsSmallFilesUntilTheyAreDropped(t *testing.T) {
	d, files := rootsAdoption(t), harness.Files{"notes": []byte("the only copy")}
	d.write(files)
	d.adopt()
	d.unmount()
	must(t, os.RemoveAll(d.dir))
	for _, args := range [][]string{{"release", "--all", "--dry-run"}, {"release", "--all"}} {
		mentions(t, d.try(args...).Stderr, "keeps 1 missing file")
	}

	// Another folder gets its path.
	must(t, os.Mkdir(d.dir, 0o755))
	d.adopt()
	advice := regexp.MustCompile(`--version (\w+) --to DIR.* release (\w+) --drop-missing`).FindStringSubmatch(d.run("status"))
	d.run("restore", d.dir, "--version", advice[1], "--to", d.home+"/out")
	files.Check(t, d.home+"/out")
	d.run("release", advice[2], "--drop-missing")
	mentions(t, d.run("status"), "1 adopted folder;")
}
