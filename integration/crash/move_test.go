package crash_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/integration/internal/harness"
)

func planMove(w *world) *step {
	name, version := w.anyName(), w.random.IntN(len(w.originals))
	files := w.originals[version].files
	dir := files.Write(w.t, filepath.Join(w.scratch, "moved"))
	return w.moving(files, dir, dir, &step{args: []string{"add", "--move", dir, name}, after: w.now.with(name, version)})
}

func planMoveOfCache(w *world) *step {
	commit, files := strings.Repeat("a", 40), w.originals[0].files
	repository := harness.Files{"refs/main": []byte(commit)}.Write(w.t, filepath.Join(w.scratch, "hub/models--org--hub"))
	files.Write(w.t, filepath.Join(repository, "blobs"))
	snapshot := filepath.Join(repository, "snapshots", commit)
	must(w.t, os.MkdirAll(snapshot, 0o700))
	for name := range files {
		must(w.t, os.Symlink("../../blobs/"+name, filepath.Join(snapshot, name)))
	}
	return w.moving(files, snapshot, repository, &step{args: []string{"add", "--move", repository}, after: w.now.with(hubName, 0)})
}

// moving adds a check to a move of root, which has files in dir. They must be
// whole there until the store has them, and then a second try must finish.
func (w *world) moving(files harness.Files, dir, root string, s *step) *step {
	s.check = func(got histories, killed bool) {
		if !got.equal(s.after) {
			for name := range files {
				if data, err := os.ReadFile(filepath.Join(dir, name)); !slices.Equal(data, files[name]) {
					w.t.Fatalf("%s is neither in %s nor in the store (error: %v)", name, dir, err)
				}
			}
			return
		}
		if _, err := os.Stat(root); err == nil && killed {
			w.store.Run(s.args...) // the next look at the store shows if this changes anything
		}
		if left, err := harness.ReadFiles(root); err == nil {
			w.t.Fatalf("%q (killed: %t) leaves %s with %q", s.args, killed, root, slices.Sorted(maps.Keys(left)))
		}
	}
	return s
}
