//go:build linux

package mount

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

// restoredFrom returns the files of a folder as an empty machine gets them.
func restoredFrom(t *testing.T, remote, ref, path string) string {
	t.Helper()
	a := newAccount(t, root)
	a.run("pull", remote, ref)
	a.run("restore", path, "--to", a.home+"/restored")
	a.run("verify")
	return a.home + "/restored"
}

// remoteFolders lists, for each folder at a remote, its versions and whether it is the store's own.
func remoteFolders(a *account, remote string) string {
	var folders []struct {
		Versions int
		Own      bool
	}
	decode(a.t, a.run("ls", "--remote", remote, "@", "--json"), &folders)
	return fmt.Sprint(folders)
}

func TestAPushHasWhatAMountedFolderHoldsNow(t *testing.T) {
	d, remote := rootsAdoption(t), "file://"+t.TempDir()
	files := harness.Files{"m/blob": blob(1), "m/config": []byte("{}")}
	d.write(files)
	d.write(harness.Files{"secret": blob(2)})
	d.adopt("--settle=1h", "--exclude=secret")
	files["new/blob"], files["m/config"] = blob(3), []byte("[]")
	d.write(harness.Files{"new/blob": blob(3), "m/config": []byte("[]")})
	mentions(t, d.run("push", remote, d.dir), "folder "+d.dir, "3 files")
	restored := restoredFrom(t, remote, d.dir, d.dir)
	files.Check(t, restored)
	equal(t, "what is restored", listing(t, restored), "m new")

	refused(t, d.try("push", remote, d.path("m")), "lies in the adopted folder "+d.dir)
	refused(t, d.try("push", remote, d.home), "is not an adopted folder")
	refused(t, d.try("push", remote), "push URL DIR", "--no-folders")

	d.unmount()
	files["later"] = []byte("while it was not mounted")
	d.write(harness.Files{"later": files["later"]})
	for name, says := range map[string]string{"./models": "4 files", "@folder": "4 files", "models": "write ./models", "models/": "write ./models/"} {
		push := d.command(harness.Binary, "push", remote, name)
		push.Dir = d.home
		text, err := push.CombinedOutput()
		mentions(t, string(text), says)
		equal(t, "whether the push of "+name+" succeeds", err == nil, says == "4 files")
	}
	equal(t, "folders", remoteFolders(d.account, remote), "[{2 true}]")
	d.run("rm", "--remote", remote, "@folder"+d.dir+"/", "--keep-last", "1")
	d.run("gc", "--remote", remote, "--grace", "0")
	equal(t, "folders after rm", remoteFolders(d.account, remote), "[{1 true}]")
	files.Check(t, restoredFrom(t, remote, "@folder", d.dir))
}

func TestAPushSendsTheLastVersionOfAFolderThatIsNotThere(t *testing.T) {
	d, remote, files := rootsAdoption(t), "file://"+t.TempDir(), harness.Files{"blob": blob(1), "config": []byte("{}")}
	d.write(files)
	d.adopt()
	d.unmount()
	must(t, os.Rename(d.dir, d.dir+".away"))
	for _, leavesADirectory := range []bool{false, true} {
		if leavesADirectory {
			must(t, os.Mkdir(d.dir, 0o755))
		}
		result := d.try("push", remote, "@folder")
		equal(t, "exit code", result.Code, 0)
		mentions(t, result.Stderr, "is not there")
		files.Check(t, restoredFrom(t, remote, "@folder", d.dir))
	}
}

func TestAPushFailsForWhatAVersionLacks(t *testing.T) {
	d, remote, files := rootsAdoption(t), "file://"+t.TempDir(), harness.Files{"blob": blob(1)}
	d.write(files)
	d.adopt("--min-size=1GiB")
	must(t, os.WriteFile(d.path("large"), make([]byte, 65<<20), 0o644))
	refused(t, d.try("push", remote, d.dir), "the backup lacks "+d.path("large"))
	equal(t, "folders", remoteFolders(d.account, remote), "[{1 true}]")
}

func TestAModelInAFolderIsPushedAsItIsNow(t *testing.T) {
	d, remote, other := rootsAdoption(t), "file://"+t.TempDir(), newAccount(t, root)
	d.adopt("--settle=1h")
	for seed := range uint64(2) {
		files := model(seed + 1)
		files.Write(t, d.path("m"))
		d.run("push", remote, "models/m")
		other.run("pull", remote)
		out := fmt.Sprint(other.home, "/out", seed)
		other.run("export", "models/m", out)
		files.Check(t, out)
	}
	equal(t, "folders", remoteFolders(other, remote), "[]")
	must(t, os.RemoveAll(d.path("m")))
	d.run("restore", "--list", d.dir) // which commits the removal
	d.run("gc")
	if size := d.storedBytes(); size > 16<<10 {
		t.Errorf("the store keeps %d bytes of a model that has gone", size)
	}
}

func TestAMigratedFolderSupersedesItsBackupOfFormat2(t *testing.T) {
	a, remote := newAccount(t, root), "file://"+t.TempDir()
	d, release, _ := adoptedInFormat2(a, a.home+"/models")
	release("push", remote, "@folder")

	rescuer := newAdoption(newAccount(t, root), d.dir)
	must(t, os.Rename(d.dir, d.dir+".away"))
	must(t, os.Mkdir(d.dir, 0o755))
	rescuer.run("pull", remote, d.dir)
	rescuer.adopt("--restore-missing")
	rescuer.reads(d.path(weightsFile), model(1)[weightsFile])
	rescuer.unmount()
	must(t, os.RemoveAll(d.dir))
	must(t, os.Rename(d.dir+".away", d.dir))

	adoptDaemon(t, d.run("adopt", d.dir, "--no-service"), d.dir)
	eventually(t, "the tokenizer is plain again", func() bool { return !d.isStub("tokenizer.json") })
	result := d.try("push", remote, d.dir)
	equal(t, "problems but the file that was lost", strings.Count(result.Stderr, "the backup"), strings.Count(result.Stderr, d.path("lost")))
	equal(t, "folders", remoteFolders(a, remote), "[{1 true}]")
	a.run("gc", "--remote", remote, "--grace", "0")
	a.run("verify", "--remote", remote)
	files := model(1)
	files["tokenizer.json"] = make([]byte, 2<<20)
	files.Check(t, restoredFrom(t, remote, d.dir, d.dir))
}

func TestAPushLeavesOutWhatWasAbsorbedBeforeItWasExcluded(t *testing.T) {
	d, remote, other := rootsAdoption(t), "file://"+t.TempDir(), newAccount(t, root)
	d.write(harness.Files{"private/weights": model(1)[weightsFile], "notes": []byte("kept")})
	d.adopt()
	d.adopt("--exclude=private")
	mentions(t, d.try("push", remote, d.dir).Stderr, "left out", "1 absorbed file")
	other.run("pull", remote, "@folder", "--all-versions")
	if size := other.storedBytes(); size > 16<<10 {
		t.Errorf("the remote has given %d bytes", size)
	}
}

func TestAFolderWhoseStoreWasLostGetsItsModelsBack(t *testing.T) {
	d, remote := rootsAdoption(t), "file://"+t.TempDir()
	model(1).Write(t, d.path("m"))
	d.adopt()
	d.run("push", remote, d.dir)
	d.unmount()
	must(t, os.RemoveAll(d.store))
	d.run("pull", remote, "@folder")
	d.adopt()
	equal(t, "the models", d.modelNames(), "models/m*")
	model(1).Check(t, d.path("m"))
}
