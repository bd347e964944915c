package compat

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestUpkeepOfARemoteOfTheFirstRelease(t *testing.T) {
	release, dir, run := harness.ReleaseBinary(t, harness.FirstRelease), t.TempDir(), checkpoints(12)
	url, old, s := "file://"+dir, harness.NewStore(t).Using(release), harness.NewStore(t)
	objects := func(pattern string) int {
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		must(t, err)
		return len(paths)
	}
	wantSteps := func(first int) {
		reader := harness.NewStore(t)
		reader.Run("pull", url)
		m := reader.Mount()
		for step := first; step < len(run); step++ {
			run[step].Check(t, m.Path("models", fmt.Sprint("run/", step)))
		}
	}
	for step, files := range run {
		old.Run("add", files.Write(t, t.TempDir()), fmt.Sprint("run/", step))
		old.Run("push", url)
	}

	s.Run("add", smallModel(4).Write(t, t.TempDir()), newName)
	if result := s.Try("push", url); result.Code != 0 || !strings.Contains(result.Stderr, "from remote format 1 to 3") {
		t.Fatalf("push: %+v", result)
	}
	if objects("bundles/*") == 0 {
		t.Fatal("the push has not merged")
	}
	wantSteps(0)

	s.Run("rm", "--remote", url, "run/", "--keep-last", "2")
	before := objects("packs/*")
	s.Run("gc", "--remote", url, "--grace", "0")
	if after := objects("packs/*"); after > before/3 {
		t.Errorf("%d of %d packs are left", after, before)
	}
	s.Run("verify", "--remote", url)
	wantSteps(len(run) - 2)
}

// checkpoints returns a run in which each step is closest to the one before.
func checkpoints(steps int) (run []harness.Files) {
	weights := harness.Weights(7, 600_000)
	for step := range steps {
		weights = harness.Tuned(uint64(step), weights)
		run = append(run, harness.Files{"model.safetensors": harness.Safetensors(map[string][]byte{"w": weights})})
	}
	return run
}
