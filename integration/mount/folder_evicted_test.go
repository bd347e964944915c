//go:build linux

package mount

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
	"tensorfs/store"
	"tensorfs/store/folder"
)

// backedUpAdoption returns a folder that is yet to be adopted, and a directory for its store's backup.
func backedUpAdoption(t *testing.T) (d *adoption, nas string) {
	d = rootsAdoption(t)
	t.Cleanup(d.killTenders) // after the daemon has ended
	return d, d.home + "/nas"
}

// killTenders ends the processes that this store's commands and daemon have started to keep its backup current.
func (a *account) killTenders() {
	paths, _ := filepath.Glob("/proc/*/cmdline")
	for _, path := range paths {
		if text, _ := os.ReadFile(path); string(text) == harness.Binary+"\x00--store\x00"+a.store+"\x00tend-backup\x00" {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have finished
			eventually(a.t, "the backup's process has ended", func() bool { return harness.HasEnded(pid) })
		}
	}
}

// backupStatus returns what one status says of the backup, and of the folder's version.
func (d *adoption) backupStatus() (backup store.BackupStatus, version folder.Version, code int) {
	d.t.Helper()
	var overview struct {
		Backup  store.BackupStatus
		Folders []folder.Status
	}
	result := d.try("status", "--json")
	if err := json.Unmarshal([]byte(result.Stdout), &overview); err != nil {
		d.t.Fatalf("status gives %+v", result)
	}
	for _, f := range overview.Folders {
		if f.Mounted && f.Version != nil {
			version = *f.Version
		}
	}
	return overview.Backup, version, result.Code
}

// trainer saves checkpoints, and keeps the last two.
type trainer struct {
	dir  string
	step uint64
}

// checkpointOf has a size of its own, by which a version shows which ones it has.
func checkpointOf(step uint64) harness.Files {
	dir := fmt.Sprint("checkpoint-", step, "/")
	return harness.Files{
		dir + weightsFile:    harness.Safetensors(map[string][]byte{"w": harness.Tuned(step, harness.Weights(1, 1<<20))}),
		dir + "optimizer":    harness.Safetensors(map[string][]byte{"m": harness.Weights(10+step, 1<<20)}),
		dir + "trainer.json": []byte(strings.Repeat(" ", int(step))),
	}
}

// save returns what the folder then has.
func (r *trainer) save(t *testing.T) harness.Files {
	r.step++
	files := checkpointOf(r.step)
	files.Write(t, r.dir)
	must(t, os.RemoveAll(fmt.Sprint(r.dir, "/checkpoint-", int(r.step)-2)))
	if r.step > 1 {
		maps.Copy(files, checkpointOf(r.step-1))
	}
	return files
}

func isVersionOf(v folder.Version, files harness.Files) bool {
	for _, data := range files {
		v.Size -= int64(len(data))
	}
	return v.Size == 0 && v.Files == len(files) && v.Lacking == 0
}

// Nothing but the daemon makes the versions, and has them copied.
func TestEveryCheckpointThatWasBackedUpOutlivesTheDisk(t *testing.T) {
	for seed, flags := range [][]string{nil, {"--max-local", "1MiB"}} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			t.Parallel()
			d, nas := backedUpAdoption(t)
			run, random := &trainer{dir: d.dir}, rand.New(rand.NewPCG(uint64(seed), 2))
			reported, hasEvicted := map[string]harness.Files{}, false
			// isBackedUp notes what status says.
			isBackedUp := func(files harness.Files) bool {
				backup, version, _ := d.backupStatus()
				if hasEvicted = hasEvicted || backup.Evicted > 0; !backup.Current || !isVersionOf(version, files) {
					time.Sleep(100 * time.Millisecond)
					return false
				}
				reported[version.ID.String()] = files
				return true
			}
			d.adopt()
			d.run(append([]string{"backup", "file://" + nas}, flags...)...)
			for life := range harness.Rounds(2) {
				files := run.save(t)
				eventually(t, "a checkpoint is backed up", func() bool { return isBackedUp(files) })
				last, lastStep := files, run.step
				for range 1 + random.IntN(3) {
					files = run.save(t)
					for until := time.Now().Add(time.Duration(random.IntN(1500)) * time.Millisecond); time.Now().Before(until); {
						if isBackedUp(files) {
							last, lastStep = files, run.step
						}
					}
				}
				if life%2 == 0 { // few moments fall within a round by chance
					count := func() int { names, _ := os.ReadDir(nas + "/backup/packs"); return len(names) }
					before := count()
					run.save(t)
					eventually(t, "a round has begun", func() bool { return count() > before })
					time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
				}

				d.kill()
				d.killTenders()
				must(t, syscall.Unmount(d.dir, syscall.MNT_DETACH))
				must(t, os.RemoveAll(d.store))
				must(t, os.RemoveAll(d.dir))

				d.run("recover", "file://"+nas)
				for version, files := range reported {
					out := t.TempDir()
					d.run("restore", d.dir, "--version", version, "--to", out)
					files.Check(t, out)
					must(t, os.RemoveAll(out))
				}
				d.run("verify")

				// The run goes on from the last checkpoint that was reported.
				for version, files := range reported {
					if maps.EqualFunc(files, last, slices.Equal) {
						d.run("restore", d.dir, "--version", version, "--to", d.dir)
						break
					}
				}
				last.Check(t, d.dir)
				run.step = lastStep
				d.adopt()
				d.run(append([]string{"backup", "--take-over"}, flags...)...)
			}
			if flags != nil && !hasEvicted {
				t.Error("nothing has been evicted")
			}
			t.Logf("%d versions were reported as backed up", len(reported))
		})
	}
}

func TestAFolderWhoseBackupIsGone(t *testing.T) {
	d, nas := backedUpAdoption(t)
	files := model(1)
	d.write(files)
	d.adopt()
	d.waitUntilAbsorbed(weightsFile)
	d.add("other", model(2))
	mount, _ := d.mount()
	looks := func() (all []map[string]int64) {
		for _, dir := range []string{d.dir, mount} {
			all = append(all, survey(t, dir, func(_ string, info *syscall.Stat_t) int64 { return info.Size }))
		}
		return all
	}
	d.run("backup", "file://"+nas)
	before := looks()
	d.run("backup", "--max-local", "1MiB")
	must(t, os.Rename(nas, nas+".away"))
	must(t, os.Mkdir(nas, 0o700))
	d.run("unmount", mount)
	d.remount()
	d.mount()

	for i, got := range looks() {
		sameSurvey(t, got, before[i])
	}
	for _, args := range [][]string{{"ls"}, {"log", "other"}, {"log", d.dir}, {"restore", "--list", d.dir}, {"du"}, {"gc"}, {"reindex"}, {"verify"}} {
		d.run(args...)
	}
	for _, path := range []string{d.path(weightsFile), mount + "/models/other/" + weightsFile} {
		_, err := os.Open(path)
		failsWith(t, "opening "+path, err, syscall.EIO)
	}
	mentions(t, d.daemon.Log(), "cannot be reached")
	if backup, _, code := d.backupStatus(); code != 1 || !strings.Contains(backup.Problem, "mounted?") {
		t.Errorf("status exits with %d, and says %+v", code, backup)
	}
	refused(t, d.try("release", d.dir), "has evicted files", "nothing was changed")
	refused(t, d.try("backup", "--stop"), "the backup goes on")

	// Writes go on, and a second copy of an evicted file is not given up for the first.
	more := harness.Files{"new": blob(1), "again": files[weightsFile]}
	d.write(more)
	d.waitUntilAbsorbed("new", "again")
	d.run("gc")
	d.remount()
	maps.Copy(files, more)
	files.Check(t, d.dir)
	equal(t, "what lies beneath the backup's mount", listing(t, nas), "")

	must(t, os.Remove(nas))
	must(t, os.Rename(nas+".away", nas))
	d.run("backup")
	if status := d.status(); status.Evicted == 0 || len(status.Damage) > 0 {
		t.Fatalf("with the backup the folder's status is %+v", status)
	}
	d.run("release", d.dir)
	files.Check(t, d.dir)
}

func TestStatusFailsOnceTheBackupIsADayBehind(t *testing.T) {
	d, nas := backedUpAdoption(t)
	d.add("m", harness.Files{"f": blob(1)})
	d.run("backup", "file://"+nas)
	must(t, os.Rename(nas, nas+".away"))
	for _, age := range []time.Duration{23 * time.Hour, 25 * time.Hour} {
		d.killTenders()
		// As if the first copy had never finished.
		began, err := json.Marshal(map[string]time.Time{"began": time.Now().Add(-age)})
		must(t, err)
		must(t, os.WriteFile(d.store+"/backup/outcome", began, 0o600))
		_, _, code := d.backupStatus()
		equal(t, fmt.Sprint("the exit code after ", age), code, map[bool]int{true: 1}[age > 24*time.Hour])
	}
}

func TestStatusSaysWhatACurrentBackupLacks(t *testing.T) {
	t.Parallel()
	d, nas := backedUpAdoption(t)
	checkpointOf(1).Write(t, d.dir)
	harness.Files{".env": []byte("KEY=secret\n")}.Write(t, d.dir)
	d.adopt()
	d.run("backup", "file://"+nas)
	mentions(t, d.run("status"), ": current\n  it lacks 1 file of "+d.dir)
}

func TestABackupIsNeitherAdoptedNorMoved(t *testing.T) {
	d, _ := backedUpAdoption(t)
	d.add("m", model(1))
	d.run("backup", "file://"+d.path("nas"))
	refused(t, d.try("adopt", d.dir, "--no-service"), "is the backup of a store")
	refused(t, d.try("add", d.dir, "all", "--move"), "is the backup of a store")
	d.run("verify", "--backup")
}

func TestAnEvictedCacheKeepsItsNames(t *testing.T) {
	d, nas := backedUpAdoption(t)
	commit := strings.Repeat("a", 40)
	const repository = "models--org--m/"
	snapshot := repository + "snapshots/" + commit + "/"
	// The other small files make the pack with the ref large enough to be evicted.
	d.write(harness.Files{repository + "refs/main": []byte(commit), snapshot + weightsFile: model(1)[weightsFile]})
	for i := range uint64(8) {
		d.write(harness.Files{fmt.Sprint("other/", i): harness.Weights(i, 512<<10)})
	}
	d.adopt("--min-size", "1MiB")
	d.run("backup", "file://"+nas, "--max-local", "1MiB")
	must(t, os.Rename(nas, nas+".away"))
	d.write(harness.Files{snapshot + "README.md": []byte("new")})
	d.waitForVersion(snapshot+"README.md", []byte("new"))
	mentions(t, d.run("ls"), "org/m")
}
