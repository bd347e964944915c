//go:build linux

package mount

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// job backs up models/ of a mount with one program, again and again.
type job struct {
	t           *testing.T
	mount, work string
	runs        int
}

func (j *job) run(dir, program string, args ...string) string {
	j.t.Helper()
	command := exec.Command(program, args...)
	command.Dir = dir
	command.Env = append(os.Environ(), "LC_ALL=C.UTF-8",
		"RESTIC_REPOSITORY="+j.work+"/repo", "RESTIC_PASSWORD=test", "RESTIC_CACHE_DIR="+j.work+"/cache",
		"BORG_REPO="+j.work+"/repo", "BORG_BASE_DIR="+j.work)
	return output(j.t, command)
}

// backupTool's save returns the files that it found new or changed, and its
// restore writes the last backup's models/ into dir.
type backupTool struct {
	save    func(*job) (found []string)
	restore func(j *job, dir string)
}

var backupTools = map[string]backupTool{
	"restic": {saveWithRestic, func(j *job, dir string) { j.run(dir, "restic", "restore", "latest", "--target", ".") }},
	"borg":   {saveWithBorg, func(j *job, dir string) { j.run(dir, "borg", "extract", fmt.Sprint("::", j.runs)) }},
	"rsync":  {saveWithRsync, func(j *job, dir string) { j.run(j.work, "rsync", "-aHX", "models", dir) }},
	"tar":    {saveWithTar, restoreWithTar},
}

func saveWithRestic(j *job) (found []string) {
	if j.runs == 1 {
		j.run(j.work, "restic", "init")
	}
	report := j.run(j.mount, "restic", "backup", "--json", "-vv", "models")
	for line := range strings.Lines(report) {
		var event struct{ Action, Item string }
		_ = json.Unmarshal([]byte(line), &event) // some releases mix in plain text
		if (event.Action == "new" || event.Action == "modified") && event.Item != "" && !strings.HasSuffix(event.Item, "/") {
			found = append(found, strings.TrimPrefix(event.Item, "/"))
		}
	}
	if found == nil {
		equal(j.t, "new data blobs", numberAfter(j.t, report, `"data_blobs":`), 0)
	}
	return found
}

// saveWithBorg asks for the difference of two archives, since borg always reads its newest files again.
func saveWithBorg(j *job) []string {
	archive := fmt.Sprint("::", j.runs)
	if j.runs == 1 {
		j.run(j.work, "borg", "init", "--encryption", "none")
	}
	report := j.run(j.mount, "borg", "create", "--json", archive, "models")
	if j.runs == 1 {
		return strings.Split(j.run(j.work, "borg", "list", "--short", archive), "\n")
	}
	var found []string
	for line := range strings.Lines(j.run(j.work, "borg", "diff", "--json-lines", fmt.Sprint("::", j.runs-1), archive[2:])) {
		var change struct{ Path string }
		must(j.t, json.Unmarshal([]byte(line), &change))
		if stat(j.t, filepath.Join(j.mount, change.Path)).Mode&syscall.S_IFMT != syscall.S_IFDIR {
			found = append(found, change.Path)
		}
	}
	if stored := numberAfter(j.t, report, `"deduplicated_size":`); found == nil && stored > 32<<10 {
		j.t.Errorf("borg stored %d bytes, which is more than metadata", stored)
	}
	return found
}

func saveWithRsync(j *job) (found []string) {
	for line := range strings.Lines(j.run(j.mount, "rsync", "-aHX", "--delete", "--out-format=%i %n", "models", j.work)) {
		if changes, path, _ := strings.Cut(strings.TrimSpace(line), " "); changes[1] != 'd' {
			found = append(found, path)
		}
	}
	return found
}

func saveWithTar(j *job) []string {
	list := j.run(j.mount, "tar", "--create", "--verbose", "--xattrs", "--listed-incremental", j.work+"/state", "--no-check-device",
		"--file", fmt.Sprintf("%s/%d.tar", j.work, j.runs), "models")
	return slices.DeleteFunc(strings.Split(list, "\n"), func(path string) bool { return path == "" || strings.HasSuffix(path, "/") })
}

func restoreWithTar(j *job, dir string) {
	for run := range j.runs {
		j.run(dir, "tar", "--extract", "--xattrs", "--incremental", "--file", fmt.Sprintf("%s/%d.tar", j.work, run+1))
	}
}

func TestBackupTools(t *testing.T) {
	const weightsPath = "models/m/" + weightsFile
	for program, tool := range backupTools {
		t.Run(program, func(t *testing.T) {
			harness.NeedTools(t, program)
			t.Parallel()
			s, odd := harness.NewStore(t), oddTree(t)
			addDir(s, "odd", odd)
			versions := map[uint64]string{}
			for _, seed := range []uint64{1, 2, 3} {
				versions[seed] = model(seed).Write(t, t.TempDir())
			}
			addDir(s, "m", versions[1])
			m := s.Mount()
			j := &job{t: t, mount: m.Dir, work: t.TempDir()}
			save := func() string {
				j.runs++
				return strings.Join(tool.save(j), " ")
			}
			// tar saves again whatever changed in the second of its last run.
			nextSecond := func() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(1020 * time.Millisecond))) }
			nextSecond()
			mentions(t, save(), weightsPath)
			m = remount(s, m, "reindex")
			nextSecond() // so that the first re-add shares its second with this run
			equal(t, "found after a remount", save(), "")
			for _, seed := range []uint64{2, 3, 1} {
				addDir(s, "m", versions[seed])
				equal(t, fmt.Sprint("found after a re-add of weights ", seed), save(), weightsPath)
			}
			s.Run("rm", "m@"+addDir(s, "m", versions[1]))
			equal(t, "found after the newest version was removed", save(), weightsPath)
			restored := t.TempDir()
			tool.restore(j, restored)
			equal(t, "models", listing(t, restored+"/models"), "m odd")
			sameTree(t, restored+"/models/odd", odd)
			sameTree(t, restored+"/models/m", versions[3])
			equal(t, "log", m.Log(), "")
		})
	}
}

func copyStore(t *testing.T, from, to *harness.Store, flags ...string) {
	t.Helper()
	const filesVanished = 24
	if result := try(exec.Command("rsync", append(flags, "-a", "--exclude", "/warm", "--exclude", "/tmp", from.Dir+"/", to.Dir)...)); result.Code != 0 && result.Code != filesVanished {
		t.Fatalf("rsync: %+v", result)
	}
}

func TestStoreCopiedDuringAnAdd(t *testing.T) {
	harness.NeedTools(t, "rsync")
	s, first := harness.NewStore(t), model(1)
	add(s, "first", first)
	large := harness.Files{weightsFile: harness.Safetensors(map[string][]byte{"w": harness.Weights(9, 24<<20)})}
	adding := s.Command("add", large.Write(t, t.TempDir()), "large")
	must(t, adding.Start())
	ended := make(chan error, 1)
	go func() { ended <- adding.Wait() }()
	var copies []*harness.Store
	for len(copies) == 0 || len(ended) == 0 && len(copies) < 6 {
		copies = append(copies, harness.NewStore(t))
		copyStore(t, s, copies[len(copies)-1])
	}
	must(t, <-ended)
	for _, copied := range copies {
		if result := copied.Try("reindex"); result.Code != 0 {
			refused(t, result, "lacks a version")
			refused(t, copied.Try("verify"), "large: a version that reindex skipped", "in 1 place")
		} else {
			copied.Run("verify")
		}
		m := copied.Mount()
		if first.Check(t, m.Path("models/first")); listing(t, m.Path("models")) != "first" {
			large.Check(t, m.Path("models/large"))
		}
	}
}

// The worst that a copy can meet: an add commits after the packs are copied and before the journal is.
func TestCopiedRecordWithoutItsPacksIsSkipped(t *testing.T) {
	harness.NeedTools(t, "rsync")
	s, copied, first, second := harness.NewStore(t), harness.NewStore(t), model(1), model(2)
	add(s, "m", first)
	copyStore(t, s, copied)
	add(s, "m", second)
	add(s, "late", model(3))
	copyStore(t, s, copied, "--exclude", "/packs")
	result := copied.Try("reindex")
	equal(t, "exit code", result.Code, 1)
	equal(t, "skipped", strings.Count(result.Stderr, "is incomplete and was skipped"), 2)
	mentions(t, result.Stderr, "late")
	refused(t, copied.Try("verify"), "m: a version that reindex skipped", "late: a version that reindex skipped", "in 2 places")
	m := copied.Mount()
	equal(t, "models", listing(t, m.Path("models")), "m")
	first.Check(t, m.Path("models/m"))

	// The store's next record has the number of the one that reindex wrote in the copy.
	s.Run("tag", "m", "later")
	must(t, m.Stop())
	copyStore(t, s, copied)
	copied.Run("reindex")
	copied.Run("verify")
	m = copied.Mount()
	equal(t, "models after another copy", listing(t, m.Path("models")), "late later m")
	second.Check(t, m.Path("models/m"))
}
