//go:build linux

package mount

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/folder"
)

func (a *account) json(value any, args ...string) {
	a.t.Helper()
	must(a.t, json.Unmarshal([]byte(a.run(append(args, "--json")...)), value))
}

func (d *adoption) versions() (versions []folder.Version) {
	d.t.Helper()
	d.json(&versions, "log", d.dir)
	return versions
}

// losses returns lines such as "removed a/b".
func (d *adoption) losses() (lines []string) {
	d.t.Helper()
	var losses []folder.Loss
	d.json(&losses, "restore", "--list", d.dir)
	for _, loss := range losses {
		lines = append(lines, loss.How+" "+strings.TrimPrefix(loss.Path, d.dir+"/"))
	}
	return lines
}

// waitForVersion waits until the daemon has, by itself, committed a version in which a file has this content.
func (d *adoption) waitForVersion(name string, content []byte) {
	d.t.Helper()
	out := d.home + "/seen"
	eventually(d.t, name+" is in a version", func() bool {
		must(d.t, os.RemoveAll(out))
		d.try("restore", d.path(name), "--to", out, "--version", d.versions()[0].ID.String())
		files, _ := harness.ReadFiles(out)
		for _, got := range files {
			return slices.Equal(got, content)
		}
		return false
	})
}

// checkpoint writes a directory with all that a version has to keep.
func (d *adoption) checkpoint(name string, seed uint64) {
	d.write(harness.Files{name + "/weights": blob(seed), name + "/state.json": fmt.Append(nil, seed), name + "/empty": nil, name + "/odd \xff\n": {1}})
	d.do(func() {
		must(d.t, errors.Join(
			os.Symlink("weights", d.path(name+"/best")), os.Mkdir(d.path(name+"/logs"), 0o750),
			os.Chmod(d.path(name+"/state.json"), 0o600), os.Chmod(d.path(name+"/weights"), 0o440),
			unix.Setxattr(d.path(name+"/state.json"), "user.note", []byte("kept"), 0),
			os.Chtimes(d.path(name+"/weights"), time.Time{}, time.Unix(1e9, int64(seed))),
		))
	})
}

func restorable(t testing.TB, dir string) map[string]traits {
	t.Helper()
	return without(traitsOf(t, dir), func(f *traits) { identity(f); f.Blocks, f.Links = 0, 0 })
}

func TestARemovedCheckpointComesBackAsItWas(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.checkpoint("run/1", 1)
		d.checkpoint("run/2", 2)
		want := restorable(t, d.path("run/1"))
		d.adopt()
		equal(t, "the versions that adopt returns with", len(d.versions()), 1)

		// The removal is slow enough to be in two versions.
		must(t, os.Remove(d.path("run/1/state.json")))
		equal(t, "the losses", fmt.Sprint(d.losses()), "[removed run/1/state.json]")
		must(t, os.RemoveAll(d.path("run/1")))
		// The daemon may have made a version halfway, and what had gone by then is listed file by file.
		losses := d.losses()
		mentions(t, losses[0], "removed run/1")
		equal(t, "the earliest of several losses", losses[max(1, len(losses)-1)], "removed run/1/state.json")
		if status := d.status(); status.OldVersions < 2 || status.OldBytes < minSize {
			t.Errorf("status shows %d old versions of %d bytes", status.OldVersions, status.OldBytes)
		}

		d.run("restore", d.path("run/1"))
		sameSurvey(t, restorable(t, d.path("run/1")), want)
		equal(t, "the weights are back without being written", d.isStub("run/1/weights"), true)
		mentions(t, d.run("restore", d.path("run/1")), "0 files")
		d.run("gc")
		d.remount()
		sameSurvey(t, restorable(t, d.path("run/1")), want)
		d.run("verify")
	})
}

func TestRestoreOverwritesOnlyWhenTold(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		before := harness.Files{"best/weights": blob(1), "best/state": []byte("1")}
		after := harness.Files{"best/weights": blob(2), "best/state": []byte("2")}
		d.write(before)
		d.adopt("--settle=1h")
		first := d.versions()[0]
		d.write(after)

		refused(t, d.try("restore", d.path("best")), "--force")
		refused(t, d.try("restore", d.path("best"), "--version", first.ID.Short()), "best/weights", "best/state", "--force")
		refused(t, d.try("restore", d.dir, "--to", d.dir), "best/weights", "--force")
		after.Check(t, d.dir)
		d.run("restore", d.dir, "--at", first.Time.Format(time.DateTime), "--to", d.home+"/old")
		before.Check(t, d.home+"/old")
		refused(t, d.try("restore", d.dir, "--at", "2001-01-01", "--to", d.home+"/older"), "no version", "that old")
		refused(t, d.try("restore", d.path("never")), "no version has")

		// What --force replaces had not settled, and can be brought back all the same.
		d.run("restore", d.path("best"), "--force")
		before.Check(t, d.dir)
		d.run("restore", d.path("best"), "--force", "--version", d.offered(d.path("best"))[1])
		after.Check(t, d.dir)
	})
}

func TestAVersionHasNoCredentialsAndNothingExcluded(t *testing.T) {
	d := rootsAdoption(t)
	kept := harness.Files{"hub/config.json": []byte("{}"), "plain/.git/config": []byte("url = https://example.com/a"), "token.txt": []byte("word")}
	d.write(kept)
	secret := []byte("hf_" + strings.Repeat("s", minSize))
	d.write(harness.Files{
		"token": secret, "stored_tokens": secret, "ollama/id_ed25519": secret, "scratch/a": secret, ".env.local": secret, "hub/a.tmp": secret,
		"clone/.git/config": []byte("url = https://me:hf_secret@example.com/a"),
	})
	d.adopt("--exclude=scratch", "--exclude=*.tmp")
	d.run("restore", d.dir, "--to", d.home+"/out")
	kept.Check(t, d.home+"/out")
	var lacking []string
	status := d.status()
	for _, note := range status.NotStored {
		lacking = append(lacking, note.Path)
	}
	equal(t, "what status names", strings.Join(lacking, " "), ".env.local clone/.git/config hub/a.tmp ollama/id_ed25519 scratch stored_tokens token")
	equal(t, "the files that are absorbed", status.Absorbed, 0)

	d.adopt("--exclude=hub")
	d.waitForVersion("scratch/a", secret)
	refused(t, d.try("restore", d.path("hub"), "--version", d.versions()[0].ID.Short(), "--to", d.home+"/hub"), "is not in the version")
}

func TestAFileThatIsBeingWrittenKeepsItsSettledState(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.write(harness.Files{"state": []byte("settled"), "log": []byte("1\n")})
		d.adopt("--settle=1h")
		for name, flags := range map[string]int{"state": os.O_TRUNC, "log": os.O_APPEND} {
			file, err := os.OpenFile(d.path(name), os.O_WRONLY|flags, 0)
			must(t, err)
			defer file.Close()
			_, err = file.WriteString("half")
			must(t, err)
		}
		refused(t, d.try("push", "file://"+d.home+"/remote", d.dir), "state", "being written")
		for range 2 { // a second run finds the file there, as it does after an interruption
			mentions(t, d.try("restore", d.dir, "--to", d.home+"/out").Stderr, "state has an earlier state")
		}
		harness.Files{"state": []byte("settled"), "log": []byte("1\nhalf")}.Check(t, d.home+"/out")
	})
}

func TestAGrowingLogMakesFewVersions(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"log": []byte("0\n")})
	d.adopt()
	s := &side{dir: d.dir}
	for range 20 {
		must(t, s.save("log", os.O_WRONLY|os.O_APPEND, []byte("line\n")))
		time.Sleep(150 * time.Millisecond) // with --settle=0s each line has settled
	}
	d.write(harness.Files{"other/file": []byte("new")})
	d.waitForVersion("other/file", []byte("new"))
	if versions := d.versions(); len(versions) > 6 {
		t.Errorf("there are %d versions", len(versions))
	}
	equal(t, "the losses", len(d.losses()), 0)
}

func TestAMoveIsNoLoss(t *testing.T) {
	d := rootsAdoption(t)
	d.checkpoint("tmp", 1)
	d.adopt("--settle=1h")
	must(t, os.Rename(d.path("tmp"), d.path("final")))
	equal(t, "the losses", len(d.losses()), 0)
	d.run("restore", d.dir, "--to", d.home+"/out")
	sameSurvey(t, restorable(t, d.home+"/out"), restorable(t, d.dir))
}

func TestOldVersionsKeepToATenthOfTheFreeSpace(t *testing.T) {
	const size = 2 << 20
	d := rootsAdoption(t)
	disk := newDisk(d.account, 96<<20, "mkfs.ext4", "-m0", "-b4096", "-I256")
	d = newAdoption(d.account, disk+"/models")
	d.store = disk + "/store"
	for seed := range uint64(8) {
		d.write(harness.Files{fmt.Sprint(seed): harness.Safetensors(map[string][]byte{"w": harness.Weights(seed, size)})})
	}
	d.adopt()
	for seed := range 7 {
		must(t, os.Remove(d.path(fmt.Sprint(seed))))
		d.losses() // each removal gets a version of its own
	}
	if losses := d.losses(); len(losses) < 2 || len(losses) > 6 || losses[0] != "removed 6" {
		t.Fatalf("the store keeps %q", losses)
	}
	eventually(t, "the oldest have gone", func() bool { return d.status().OldBytes <= freeOn(t, disk)/10 })
	refused(t, d.try("restore", d.path("0")), "no version has", "a tenth")

	// Another program fills the disk.
	fillUp(t, disk+"/filler", 0)
	eventually(t, "all have gone", func() bool { return d.status().OldBytes < size/2 && freeOn(t, disk) > size })
	d.run("verify")
}

func TestGCDropsWhatHasJustBeenRemoved(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"weights": model(1)[weightsFile]})
	d.adopt("--settle=1h")
	before := d.storedBytes()
	must(t, os.Remove(d.path("weights")))
	d.run("gc")
	if after := d.storedBytes(); after > before/4 || len(d.versions()) != 1 {
		t.Errorf("the store has %d of %d bytes, and the versions %+v", after, before, d.versions())
	}
}

func TestUnmountingCommitsWhatHasNotSettled(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"weights": blob(1)})
	d.adopt("--settle=1h")
	files := harness.Files{"notes": []byte("new")}
	d.write(files)
	must(t, os.Remove(d.path("weights")))
	d.unmount()
	d.run("gc")
	d.run("restore", d.dir, "--to", d.home+"/out")
	files.Check(t, d.home+"/out")
	equal(t, "the weights are freed", d.storedBytes() < 32<<10, true)
}

func TestACopyOfStubsWorksWhileAnOldVersionHasTheirContent(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		files := harness.Files{"weights": blob(1)}
		d.write(files)
		d.adopt()
		d.unmount()
		copied := newAdoption(d.account, d.home+"/copy")
		output(t, d.command("cp", "-a", d.dir+"/.", copied.dir))
		output(t, d.command("cp", "-a", d.dir, d.home+"/late"))
		d.adopt()
		must(t, os.Remove(d.path("weights")))
		d.losses() // its item has become a spare by then

		copied.adopt()
		d.run("gc")
		files.Check(t, copied.dir)
		must(t, os.Remove(copied.path("weights")))
		d.run("gc")
		refused(t, d.try("adopt", d.home+"/late", "--no-service"), "weights", "has freed that file")
	})
}

func TestACopyOfTheStoreRebuildsTheFolder(t *testing.T) {
	d := rootsAdoption(t)
	d.checkpoint("1", 1)
	must(t, os.Chown(d.path("1/state.json"), nobody, nobody))
	must(t, errors.Join(os.WriteFile(d.path("holes"), nil, 0o644), os.Truncate(d.path("holes"), 8<<20)))
	d.adopt()
	want := restorable(t, d.dir)
	for name, spoil := range map[string]func(index string) error{
		"whole":           func(string) error { return nil },
		"without index":   os.Remove,
		"with torn index": func(index string) error { return os.Truncate(index, 9000) },
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, root)
			output(t, exec.Command("cp", "-r", d.store, a.store))
			must(t, spoil(a.store+"/index.db"))
			a.run("restore", d.dir, "--to", a.home+"/out")
			sameSurvey(t, restorable(t, a.home+"/out"), want)
			if blocks := stat(t, a.home+"/out/holes").Blocks; blocks > 100 {
				t.Errorf("the holes take %d blocks", blocks)
			}
		})
	}
	d.unmount()
	refused(t, d.try("restore", d.dir), "is not mounted", "--to")
	must(t, os.RemoveAll(d.dir))
	d.run("restore", d.dir)
	sameSurvey(t, restorable(t, d.dir), want)
	d.adopt()
	mentions(t, d.run("status"), "1 adopted folder;")
	equal(t, "the files that are missing", len(d.status().Missing), 0)
}

func TestStatusTellsTheTruth(t *testing.T) {
	files := harness.Files{"weights": blob(1), "config": []byte("{}")}
	adopted := func(t *testing.T) *adoption {
		d := rootsAdoption(t)
		d.write(files)
		d.adopt()
		return d
	}
	t.Run("after the daemon is killed", func(t *testing.T) {
		d := adopted(t)
		d.kill()
		refused(t, d.try("status"), "1 of 2 files absorbed", "has died")
		equal(t, "the damage", len(d.status().Damage), 0)
	})
	t.Run("of a released folder", func(t *testing.T) {
		d := adopted(t)
		d.write(harness.Files{"other": blob(2)})
		d.waitUntilAbsorbed("other")
		must(t, os.Remove(d.beneath+"/other"))
		d.run("release", d.dir)
		equal(t, "the files that wait", len(d.status().Waiting), 0)
	})
	t.Run("of a file that was downloaded again", func(t *testing.T) {
		d := adopted(t)
		d.unmount()
		must(t, os.Remove(d.path("weights")))
		d.adopt()
		equal(t, "the files that are missing", len(d.status().Missing), 1)
		d.write(files)
		d.waitUntilAbsorbed("weights")
		equal(t, "the files that are missing", len(d.status().Missing), 0)
	})
	t.Run("of a folder that is restored at a new path", func(t *testing.T) {
		d, a := adopted(t), newAccount(t, root)
		want := d.status().Plain
		d.run("push", "file://"+a.home+"/remote", d.dir)
		d.unmount()
		moved := newAdoption(a, a.home+"/models")
		output(t, exec.Command("cp", "-a", d.dir+"/.", moved.dir))
		must(t, os.RemoveAll(d.dir))
		a.run("pull", "file://"+a.home+"/remote", "@folder")
		moved.adopt()
		var overview struct{ Store struct{ Plain int64 } }
		a.json(&overview, "status")
		equal(t, "the store's plain size", overview.Store.Plain, want)
		equal(t, "the folder's", moved.status().Plain, want)
	})
}

func TestReleasingAllFolders(t *testing.T) {
	d := rootsAdoption(t)
	other := newAdoption(d.account, d.home+"/other")
	files := harness.Files{"weights": blob(1)}
	for _, d := range []*adoption{d, other} {
		d.write(files)
		d.write(harness.Files{"old": blob(2)})
		d.adopt()
		must(t, os.Remove(d.path("old")))
		d.losses()
	}
	mentions(t, d.run("release", "--all", "--dry-run"), d.dir+": 1 file", other.dir+": 1 file", "1 old version would be dropped")
	equal(t, "mounted after a dry run", isMounted(t, d.dir) && d.isStub("weights"), true)
	d.run("release", "--all")
	for _, d := range []*adoption{d, other} {
		equal(t, "mounted", isMounted(t, d.dir), false)
		files.Check(t, d.dir)
	}
	equal(t, "what the store still holds", d.storedBytes(), 0)
}

func TestASecondRestoreSetsTheTimeThatAKilledOneDidNotGetTo(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"step/rng/0": {1}})
	must(t, os.Chtimes(d.path("step/rng"), time.Time{}, time.Unix(1e9, 0)))
	d.adopt()
	version := d.versions()[0].ID.String()
	must(t, os.Chtimes(d.path("step/rng"), time.Time{}, time.Now()))
	d.run("restore", d.path("step"), "--version", version)
	equal(t, "the directory's time", stat(t, d.path("step/rng")).Mtim.Sec, 1e9)
}
