//go:build linux

package mount

import (
	"os"
	"os/exec"
	"testing"

	"tensorfs/integration/internal/harness"
)

// adoptedInFormat2 returns an unmounted folder that the second release has adopted, and how it looked then.
func adoptedInFormat2(a *account, dir string) (*adoption, func(args ...string) string, map[string]traits) {
	program := harness.ReleaseBinary(a.t, harness.SecondRelease)
	release := func(args ...string) string { return output(a.t, a.command(program, args...)) }
	d, files := newAdoption(a, dir), model(1)
	files["tokenizer.json"], files["lost"] = make([]byte, 2<<20), model(2)[weightsFile]
	d.write(files)
	adoptDaemon(a.t, release("adopt", d.dir, "--no-service", "--exclude=secret"), d.dir)
	equal(a.t, "the tokenizer is absorbed", d.isStub("tokenizer.json"), true)
	must(a.t, os.Remove(d.beneath+"/lost"))
	traits := traitsOf(a.t, d.dir)
	release("unmount", d.dir)
	return d, release, traits
}

func TestAFolderOfFormat2IsMigrated(t *testing.T) {
	a := newAccount(t, root)
	d, _, before := adoptedInFormat2(a, a.home+"/models")
	adoptDaemon(t, d.run("adopt", d.dir, "--no-service"), d.dir)
	eventually(t, "the tokenizer is plain again", func() bool { return !d.isStub("tokenizer.json") })
	after := traitsOf(t, d.dir)
	equal(t, "the weights", after["./"+weightsFile], before["./"+weightsFile])
	sameSurvey(t, without(after, identity), without(before, identity))
	status := d.status()
	equal(t, "the folder has an ID", status.ID != d.dir, true)
	equal(t, "what is excluded", status.Exclude[0], "secret")
	equal(t, "what is missing", status.Missing[0].Path, "lost")
	equal(t, "the weights are absorbed", d.isStub(weightsFile), true)
}

func TestAFolderOfFormat2MountsWithAFullStore(t *testing.T) {
	a := newAccount(t, root)
	disk := newDisk(a, 32<<20, "mkfs.ext4", "-m0")
	a.store = disk + "/store"
	d, _, before := adoptedInFormat2(a, a.home+"/models")
	fillUp(t, disk+"/filler", 0)
	adoptDaemon(t, d.run("adopt", d.dir, "--no-service"), d.dir)
	sameSurvey(t, without(traitsOf(t, d.dir), identity), without(before, identity))
	d.run("release", d.dir)
	sameSurvey(t, without(traitsOf(t, d.dir), identity), without(before, identity))
}

func TestASnapshotOfAFolderOfFormat2TakesNothingFromIt(t *testing.T) {
	a, disk := newAccount(t, root), newImageDisk(t)
	d, _, before := adoptedInFormat2(a, disk.dir+"/models")
	a.run("release", disk.snapshot().dir+"/models", "--drop-missing")
	a.run("gc")
	a.run("release", d.dir)
	sameSurvey(t, without(traitsOf(t, d.dir), identity), without(before, identity))
}

func TestABackupOfFormat2IsRestored(t *testing.T) {
	old := newAccount(t, root)
	d, release, before := adoptedInFormat2(old, publicDir(t)+"/models")
	remote := "file://" + t.TempDir()
	release("push", remote, "@folder")
	output(t, exec.Command("sh", "-c", `cp -a "$0" "$0.copy" && rm -r "$0" && mv "$0.copy" "$0"`, d.dir))

	d = newAdoption(newAccount(t, root), d.dir)
	d.run("pull", remote, "@folder")
	adoptDaemon(t, d.run("adopt", d.dir, "--no-service"), d.dir)
	sameSurvey(t, without(traitsOf(t, d.dir), identity), without(before, identity))
	equal(t, "missing files", len(d.status().Missing), 1)
}

func TestACopyAtThePathOfAFolderOfFormat2TakesNothingFromIt(t *testing.T) {
	a := newAccount(t, root)
	d, _, before := adoptedInFormat2(a, a.home+"/models")
	output(t, exec.Command("sh", "-c", `mv "$0" "$0.kept" && cp -a "$0.kept" "$0"`, d.dir))
	a.run("release", d.dir)
	a.run("gc")
	a.run("release", d.dir+".kept")
	sameSurvey(t, without(traitsOf(t, d.dir+".kept"), identity), without(before, identity))
}

func TestABackupOfStubsOutlastsTheMigration(t *testing.T) {
	a := newAccount(t, root)
	d, _, before := adoptedInFormat2(a, a.home+"/models")
	output(t, exec.Command("cp", "-a", d.path("tokenizer.json"), a.home+"/stub"))
	result := d.try("adopt", d.dir, "--no-service")
	adoptDaemon(t, result.Stdout, d.dir)
	mentions(t, result.Stderr, "raised", "plain again")
	eventually(t, "the tokenizer's stub is gone", func() bool {
		return !d.isStub("tokenizer.json") && listing(t, d.beneath+"/.tensorfs-folder") == "marker swap"
	})
	d.run("gc")
	output(t, exec.Command("cp", "-a", "--remove-destination", a.home+"/stub", d.path("tokenizer.json")))
	a.run("release", d.dir, "--drop-missing", "--force")
	const name = "./tokenizer.json"
	equal(t, name, without(traitsOf(t, d.dir), identity)[name], without(before, identity)[name])
	equal(t, "what is stored", a.storedBytes(), 0)
}
