package crash_test

import (
	"os"
	"path/filepath"
	"strings"

	"tensorfs/integration/internal/harness"
)

// Without FUSE the other commands are still worth killing. CI must have it.
func init() {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if _ = device.Close(); err == nil || os.Getenv("CI") != "" {
		commands = append(commands, command{"adopt", 1, planAdopt}, command{"release", 1, planRelease})
	}
}

// newFolder returns a directory whose weights the store may or may not hold, and the command that adopts it.
func (w *world) newFolder() (dir string, files harness.Files, adopt []string) {
	// Freeing a folder's space may take along the warm copy of a removed model, so none is left to chance.
	if collected := planGC(w).after; !collected.equal(w.now) {
		w.store.Run("gc")
		w.now = collected
	}
	files = harness.Files{"config.json": []byte("{}")}
	for _, name := range []string{"first", "second/weights"} {
		files[name] = w.originals[w.random.IntN(len(w.originals))].files[weightsFile]
	}
	dir = files.Write(w.t, filepath.Join(w.scratch, "adopted"))
	w.t.Cleanup(func() { w.store.Try("unmount", dir) })
	return dir, files, []string{"adopt", dir, "--no-service", "--settle=0s", "--min-size=4KiB"}
}

// planAdopt has the kill hit the process that serves and absorbs, and with it its worker.
func planAdopt(w *world) *step {
	dir, files, adopt := w.newFolder()
	beneath, err := os.OpenRoot(dir)
	must(w.t, err)
	absorbed := func() bool {
		_, first := beneath.Readlink("first")
		_, second := beneath.Readlink("second/weights")
		return first == nil && second == nil
	}
	return &step{args: append(adopt, "--foreground"), stopWhen: absorbed, after: w.now, check: func(histories, bool) {
		must(w.t, beneath.Close())
		w.recoverFolder(dir, files, adopt)
	}}
}

func planRelease(w *world) *step {
	dir, files, adopt := w.newFolder()
	w.store.Run(adopt...)
	w.store.Run("unmount", dir)
	return &step{args: []string{"release", dir}, after: w.now, check: func(_ histories, killed bool) {
		if !killed {
			files.Check(w.t, dir)
		}
		w.recoverFolder(dir, files, adopt)
	}}
}

// recoverFolder expects every file back from a release, half of the time after a look through a new mount.
func (w *world) recoverFolder(dir string, files harness.Files, adopt []string) {
	if w.random.IntN(2) == 0 {
		w.store.Run(adopt...)
		files.Check(w.t, dir)
	}
	if result := w.store.Try("release", dir); result.Code != 0 && !strings.Contains(result.Stderr, "is not an adopted folder") {
		w.t.Fatalf("release gives %+v", result)
	}
	files.Check(w.t, dir)
}
