// Package testenv finds what tests need from outside the repository.
package testenv

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Sample returns the path of a file written by other people's software, under
// $TENSORFS_SHARED/samples or ../shared/samples beside the repository.
// Without it the test is skipped, or fails in CI.
func Sample(t testing.TB, name string) string {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	shared := cmp.Or(os.Getenv("TENSORFS_SHARED"), filepath.Join(filepath.Dir(source), "../../../../../shared"))
	path := filepath.Join(shared, "samples", name)
	if _, err := os.Stat(path); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	return path
}

// Soak reports whether to run long and exhaustive tests in full, as `make soak` does.
// Otherwise a test runs a seeded sample of its cases.
func Soak() bool { return os.Getenv("TENSORFS_SOAK") == "1" }
