//go:build linux

package mount

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/folder"
)

// adoptAndAbsorb mounts dir, and waits until so many of its files are in the store.
func adoptAndAbsorb(a *account, dir string, files int, flags ...string) {
	a.t.Helper()
	harness.NeedFUSE(a.t)
	adoptDaemon(a.t, a.run(append([]string{"adopt", dir, "--no-service"}, flags...)...), dir)
	eventually(a.t, fmt.Sprint(files, " files are absorbed"), func() bool {
		var status folder.Status
		must(a.t, json.Unmarshal(read(a.t, dir+"/"+folder.Reserved), &status))
		return status.Absorbed == files
	})
}

// filesThatBorgReads leaves out the newest file, which borg always reads again.
func filesThatBorgReads(j *job) (found []string) {
	if j.runs == 1 {
		j.run(j.work, "borg", "init", "--encryption", "none")
	}
	list := j.run(j.mount, "sh", "-c", fmt.Sprintf("borg create --list --filter AMCE ::%d models 2>&1", j.runs))
	for line := range strings.Lines(list) {
		if path := strings.TrimSpace(line[2:]); path != "models/newest" {
			found = append(found, path)
		}
	}
	return found
}

// allThatRsyncSends includes directories.
func allThatRsyncSends(j *job) []string {
	return strings.Fields(j.run(j.mount, "rsync", "-aHX", "--modify-window=-1", "--delete", "--exclude=newest", "--out-format=%n", "models", j.work))
}

func TestAbsorbingIsNoChangeToABackup(t *testing.T) {
	for program, save := range map[string]func(*job) []string{"restic": saveWithRestic, "borg": filesThatBorgReads, "rsync": allThatRsyncSends} {
		t.Run(program, func(t *testing.T) {
			harness.NeedTools(t, program)
			t.Parallel()
			a := newAccount(t, root)
			files := harness.Files{"old/weights": model(1)[weightsFile], "old/config.json": []byte("{}"), "newest": nil}
			dir := ownFolder(a, "models", files)
			must(t, syscall.Setxattr(dir+"/old/weights", "user.origin", []byte("here"), 0))
			j := &job{t: t, mount: a.home, work: t.TempDir()}
			found := func() string {
				j.runs++
				return strings.Join(save(j), " ")
			}
			write := func(name string, data []byte) {
				files[name] = data
				harness.Files{name: data}.Write(t, dir)
				eventually(t, "another file is the newest", func() bool {
					must(t, os.Chmod(dir+"/newest", 0o644))
					return stat(t, dir+"/newest").Ctim != stat(t, dir+"/"+name).Ctim
				})
			}
			write("old/config.json", []byte("[]"))
			mentions(t, found(), "models/old/weights")

			adoptAndAbsorb(a, dir, 1, "--settle=1h")
			equal(t, "found after adopting", found(), "")
			write("new/weights", model(2)[weightsFile])
			mentions(t, found(), "models/new/weights")
			a.run("unmount", dir)
			adoptAndAbsorb(a, dir, 2, "--settle=0s")
			equal(t, "found after a new file was absorbed", found(), "")
			a.run("unmount", dir)
			a.run("reindex")
			adoptAndAbsorb(a, dir, 2)
			equal(t, "found after a remount", found(), "")

			write("old/weights", model(3)[weightsFile])
			mentions(t, found(), "models/old/weights")
			restored := t.TempDir()
			backupTools[program].restore(j, restored)
			harness.Files{"newest": nil}.Write(t, restored+"/models")
			files.Check(t, restored+"/models")
		})
	}
}

// These are the steps of docs/backup.md. Each new machine is a new home with a store of its own.
func TestAdoptedFolderIsRestoredOnANewMachine(t *testing.T) {
	harness.NeedTools(t, "rsync")
	old := newAccount(t, root)
	large := harness.Files{"base/weights": model(1)[weightsFile], "run/step-1/weights": model(2)[weightsFile]}
	dir := ownFolder(old, "models", large)
	harness.Files{"base/config.json": []byte("{}")}.Write(t, dir)
	must(t, os.Symlink("base/weights", dir+"/link"))
	must(t, os.Chmod(dir+"/base/weights", 0o440))
	describe := func(path string, info *syscall.Stat_t) string {
		if info.Mode&syscall.S_IFMT != syscall.S_IFREG {
			target, _ := os.Readlink(path)
			return fmt.Sprint(info.Mode, target)
		}
		return fmt.Sprint(info.Mode, info.Mtim, hash(read(t, path)))
	}
	want := survey(t, dir, describe)
	adoptAndAbsorb(old, dir, 2)

	backup := publicDir(t)
	remote := "file://" + backup + "/remote"
	rsync := func(from, to string) { output(t, exec.Command("rsync", "-aHX", "--delete", from+"/", to)) }
	old.run("unmount", dir)
	old.run("push", remote, "@folder")
	rsync(dir, backup+"/models")
	copyStore(t, &harness.Store{Dir: old.store}, &harness.Store{Dir: backup + "/store"})
	must(t, os.RemoveAll(old.home))

	t.Run("from the remote and the stubs, at another path", func(t *testing.T) {
		a := newAccount(t, root)
		moved := a.home + "/models"
		a.run("pull", remote, "@folder")
		rsync(backup+"/models", moved)
		adoptAndAbsorb(a, moved, 2)
		sameSurvey(t, survey(t, moved, describe), want)
		a.run("release", dir, "--drop-missing")
		a.run("gc")
		a.run("verify")
		a.run("release", moved)
		sameSurvey(t, survey(t, moved, describe), want)
	})
	t.Run("from the store and the stubs, without a mount", func(t *testing.T) {
		a := newAccount(t, root)
		must(t, os.MkdirAll(dir, 0o755))
		rsync(backup+"/store", a.store)
		a.run("reindex")
		rsync(backup+"/models", dir)
		a.run("release", dir)
		sameSurvey(t, survey(t, dir, describe), want)
	})
	t.Run("from the remote alone", func(t *testing.T) {
		a := newAccount(t, root)
		must(t, os.RemoveAll(dir))
		must(t, os.MkdirAll(dir, 0o755))
		a.run("pull", remote, "@folder")
		adoptAndAbsorb(a, dir, 2, "--restore-missing")
		large.Check(t, dir)
	})
	t.Run("by another user", func(t *testing.T) {
		bindFUSEDevice(t, 0o666)
		a := newAccount(t, nobody)
		output(t, exec.Command("chown", "-hR", "--reference", a.home, backup))
		a.run("pull", remote, "@folder")
		moved := ownFolder(a, "models", harness.Files{"replaced": nil})
		output(t, a.command("rsync", "-aHX", "--delete", backup+"/models/", moved))
		adoptDaemon(t, a.run("adopt", moved, "--no-service"), moved)
		a.reads(moved+"/link", large["base/weights"])
	})
}
