package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// FirstRelease writes format 1, and knows no other.
const FirstRelease = "24448c6"

// SecondRelease writes format 2, and is the first to adopt folders.
const SecondRelease = "dcdaf24"

// Releases lists the commits whose programs, stores and remotes must keep working.
// Every test in integration/compat runs against each.
var Releases = []string{
	FirstRelease,
	SecondRelease,
}

// ReleaseSource returns a directory with the files of a commit. Do not write to it.
func ReleaseSource(t testing.TB, commit string) string {
	t.Helper()
	return cached(t, commit, "source", func(dir string) error {
		archive := dir + ".tar"
		if err := runIn(Repository(), "git", "archive", "--output", archive, commit); err != nil {
			Lacking(t, fmt.Sprintf("release %s is not in the history of %s: use a git clone, and `git fetch --unshallow` if it is shallow\n%v",
				commit, Repository(), err))
		}
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		return runIn(dir, "tar", "-xf", archive)
	})
}

// ReleaseBinary returns the path of the program as a commit builds it. Pass it to Store.Using.
func ReleaseBinary(t testing.TB, commit string) string {
	t.Helper()
	return cached(t, commit, "tensorfs", func(path string) error {
		return runIn(ReleaseSource(t, commit), "go", "build", "-race=false", "-buildvcs=false", "-o", path, "./cmd/tensorfs")
	})
}

// cached returns a path under the user's cache directory, and has create make it if it is absent.
// It appears whole or not at all, as several test processes may want it at once.
func cached(t testing.TB, commit, name string, create func(path string) error) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("preparing release %s: %v", commit, err)
		}
	}
	cache, err := os.UserCacheDir()
	check(err)
	path := filepath.Join(cache, "tensorfs", "releases", commit, name)
	if exists(path) {
		return path
	}
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	scratch, err := os.MkdirTemp(filepath.Dir(path), "unfinished") //nolint:usetesting // the rename needs one file system
	check(err)
	defer os.RemoveAll(scratch)
	check(create(filepath.Join(scratch, name)))
	if err := os.Rename(filepath.Join(scratch, name), path); !exists(path) {
		check(err)
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func runIn(dir, program string, args ...string) error {
	command := exec.Command(program, args...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", command, err, output)
	}
	return nil
}
