package faulttest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/move"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/testenv"
	"tensorfs/store/internal/userfiles/safedelete"
)

// moving is a move of one folder.
type moving struct {
	name    string
	before  folder
	isCache bool
	// models has the directory of each model, by the words in which Contents describes it.
	models map[string]string
}

func movings() []moving {
	plain := folder{"graph": {}}
	for name, data := range Trees["cache"] {
		plain[name] = thing{data: string(data), isFile: true}
	}
	// The two models share their config, as Xet's downloads do.
	commit, shared := strings.Repeat("a", 40), "blobs/cc/"+strings.Repeat("c", 64)
	hub := folder{"blobs": {}, "blobs/cc": {}, shared: {data: string(Trees["base"]["config.json"]), isFile: true}}
	models := map[string]string{}
	for _, label := range []string{"base", "half"} {
		dir := "models--" + label
		snapshot := dir + "/snapshots/" + commit
		for _, name := range []string{dir, dir + "/blobs", dir + "/refs", dir + "/snapshots", snapshot} {
			hub[name] = thing{}
		}
		hub[dir+"/refs/main"] = thing{data: commit, isFile: true}
		hub[dir+"/blobs/1"] = thing{data: string(Trees[label]["model.safetensors"]), isFile: true}
		hub[dir+"/blobs/2"] = thing{target: "../../" + shared}
		hub[snapshot+"/model.safetensors"] = thing{target: "../../blobs/1"}
		hub[snapshot+"/config.json"] = thing{target: "../../blobs/2"}
		models[label+"="+label] = snapshot
	}
	return []moving{{"a directory", plain, false, map[string]string{"a=cache": "."}}, {"a cache", hub, true, models}}
}

func (m moving) run(w World, root string, inStore, inFolder disk.Hook) error {
	return w.With(inStore, func(r *repo.Repo) error {
		mover := move.Mover{Repo: r, Shown: names.Local(r), Deleter: safedelete.Deleter{Hook: inFolder}}
		if !m.isCache {
			mover.Options = add.Options{Name: "a"}
			_, err := mover.Path(w.T.Context(), root)
			return err
		}
		moved, err := mover.HFCache(w.T.Context(), root)
		if len(moved.Skipped) > 0 {
			return errors.Join(err, fmt.Errorf("skipped %q", moved.Skipped))
		}
		return err
	})
}

// expect fails unless each model is whole in the folder or in the store, and a second try finishes the move.
func (m moving) expect(w World, root, when string) {
	w.T.Helper()
	contents, err := w.Contents()
	var all []string
	for words, dir := range m.models {
		all = append(all, words)
		if err == nil && slices.Contains(strings.Fields(contents), words) {
			continue
		}
		_, label, _ := strings.Cut(words, "=")
		for name, want := range Trees[label] {
			if got, readErr := os.ReadFile(filepath.Join(root, dir, name)); readErr != nil || !bytes.Equal(got, want) {
				w.T.Fatalf("%s: %s of %s is lost (%v); the store holds %q (error: %v)", when, name, label, readErr, contents, err)
			}
		}
	}
	if _, err := os.Stat(root); err == nil {
		if err := m.run(w, root, nil, nil); err != nil {
			w.T.Fatalf("%s: a second try: %v", when, err)
		}
	}
	slices.Sort(all)
	w.Expect(when+"; then a second try", strings.Join(all, " "))
	for name, left := range readFolder(w.T, root) {
		if left != (thing{}) || !strings.HasPrefix(name, "blobs") {
			w.T.Fatalf("%s: a second try left %s", when, name)
		}
	}
}

func strideOf(random *rand.Rand, most int) int {
	if testenv.Longest() {
		return 1
	}
	return 1 + random.IntN(most*testenv.Count(1, 3))
}

func TestFailEveryOperationOfAMove(t *testing.T) {
	testenv.NeedProofs(t)
	for _, m := range movings() {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			start, root, random := NewWorld(t), filepath.Join(t.TempDir(), "m"), rand.New(rand.NewPCG(4, 4))
			w, runs := start.Copy(), 0
			for _, cause := range []error{syscall.EIO, syscall.ENOSPC} {
				for _, lasting := range []bool{false, true} {
					for n, struck := 1, true; struck; n += strideOf(random, 24*len(m.models)*len(m.models)) {
						plan := &Plan{N: n, Cause: cause, Lasting: lasting}
						hook := plan.Hook(func(disk.Op) error { return nil })
						m.before.restore(t, root)
						err := m.run(start.CopyTo(w.Dir), root, hook, hook)
						when := fmt.Sprintf("operation %d, %v, failed (lasting: %t) and the move gave %v", n, plan.First, lasting, err)
						// The proof reports a pack that it cannot read as damaged.
						if err != nil && plan.First.Verb != disk.Read && !strings.Contains(err.Error(), cause.Error()) {
							t.Errorf("%s, which hides the cause", when)
						}
						m.expect(w, root, when)
						struck, runs = plan.Struck(), runs+1
					}
				}
			}
			t.Logf("%d runs", runs)
		})
	}
}

func TestPowerLossAtEveryOperationOfAMove(t *testing.T) {
	testenv.NeedProofs(t)
	for _, m := range movings() {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			w, root, random := NewWorld(t), filepath.Join(t.TempDir(), "m"), rand.New(rand.NewPCG(5, 5))
			m.before.restore(t, root)
			cuts := m.cuts(w, root)
			scratch, runs := w.Copy(), 0
			for i := 0; i < len(cuts); i += strideOf(random, len(cuts)/6) {
				cuts[i].folder.restore(t, root)
				m.expect(cuts[i].store.Restore(scratch), root, fmt.Sprint("a cut left", cuts[i].store, cuts[i].folder))
				runs++
			}
			t.Logf("%d of %d states", runs, len(cuts))
		})
	}
}

// cut is what a power cut leaves on two disks that lose changes independently.
type cut struct {
	store  Image
	folder folder
}

// cuts runs the move, and returns all that a power cut at any point may leave.
func (m moving) cuts(w World, root string) (cuts []cut) {
	inStore, inFolder := NewMedium(w), newFolderMedium(w.T, root)
	var mu sync.Mutex
	seen := map[string]bool{}
	note := func() {
		folders := inFolder.images()
		for _, image := range inStore.Images() {
			for _, f := range folders {
				if key := fmt.Sprint(image, f); !seen[key] {
					seen[key], cuts = true, append(cuts, cut{image, f})
				}
			}
		}
	}
	noting := func(next disk.Hook) disk.Hook {
		return func(op disk.Op) error {
			mu.Lock()
			defer mu.Unlock()
			note()
			return next(op)
		}
	}
	NoError(w.T, m.run(w, root, noting(inStore.Observe), noting(inFolder.observe)))
	note()
	return cuts
}
