//go:build linux

package mount

import (
	"os"
	"os/exec"
	"testing"

	"tensorfs/integration/internal/harness"
)

// furnishedByTheSecondRelease returns an unmounted folder with odd files, and how it looked through that release's mount.
func furnishedByTheSecondRelease(t *testing.T) (*adoption, map[string]traits) {
	program, d := harness.ReleaseBinary(t, harness.SecondRelease), newAdoption(newAccount(t, root), publicDir(t)+"/models")
	large := d.furnish()
	adoptDaemon(t, output(t, d.command(program, "adopt", d.dir, "--no-service", "--min-size=4KiB")), d.dir)
	d.waitUntilAbsorbed(large...)
	before := traitsOf(t, d.dir)
	output(t, d.command(program, "unmount", d.dir))
	return d, before
}

func (d *adoption) adoptAsItWas(flags ...string) {
	d.t.Helper()
	adoptDaemon(d.t, d.run(append([]string{"adopt", d.dir, "--no-service"}, flags...)...), d.dir)
}

// ofACopy blanks out what differs in any copy of a file.
func ofACopy(f *traits) {
	identity(f)
	f.Blocks = 0
}

func TestAFolderOfTheSecondReleaseGetsAVersionThatRebuildsIt(t *testing.T) {
	d, before := furnishedByTheSecondRelease(t)
	d.adoptAsItWas()
	equal(t, "versions", len(d.versionIDs()), 1)
	sameSurvey(t, traitsOf(t, d.dir), before)

	d.unmount()
	must(t, os.RemoveAll(d.dir))
	d.run("restore", d.dir, "--to", d.home+"/restored")
	sameSurvey(t, without(traitsOf(t, d.home+"/restored"), ofACopy), without(before, ofACopy))
}

// The commands are those of the second release's pages on folders and backups.
func TestTheFolderCommandsOfTheSecondReleaseStillWork(t *testing.T) {
	harness.NeedTools(t, "rsync")
	d, before := furnishedByTheSecondRelease(t)
	remote, stubs := "file://"+t.TempDir(), t.TempDir()
	rsync := func(from, to string) {
		output(t, exec.Command("rsync", "-aAHX", "--modify-window=-1", "--delete", from+"/", to))
	}
	wantAsBefore := func(d *adoption) {
		t.Helper()
		sameSurvey(t, without(traitsOf(t, d.dir), ofACopy), without(before, ofACopy))
	}
	d.run("push", remote, "@folder") // before the first adopt that makes a version
	d.adoptAsItWas()
	d.run("status")
	d.unmount()
	d.run("push", remote, "@folder")
	rsync(d.dir, stubs)
	d.adoptAsItWas()
	d.run("release", d.dir)
	wantAsBefore(d)
	mentions(t, d.run("adopt", d.dir, "--dry-run", "--min-size=4KiB"), "would be absorbed")

	onANewMachine := func(dir string) *adoption {
		must(t, os.RemoveAll(d.dir))
		n := newAdoption(newAccount(t, root), dir)
		n.run("pull", remote, "@folder")
		return n
	}
	for _, dir := range []string{d.dir, publicDir(t) + "/elsewhere"} {
		n := onANewMachine(dir)
		rsync(stubs, n.dir)
		n.adoptAsItWas()
		wantAsBefore(n)
		if n.dir != d.dir {
			n.run("release", d.dir, "--drop-missing")
		}
		n.run("gc")
		n.run("release", n.dir)
		wantAsBefore(n)
	}

	n := onANewMachine(d.dir)
	n.adoptAsItWas("--restore-missing")
	for _, name := range []string{"./m/blob", "./m/private", "./sparse"} {
		equal(t, name, without(traitsOf(t, n.dir), ofACopy)[name], without(before, ofACopy)[name])
	}
}
