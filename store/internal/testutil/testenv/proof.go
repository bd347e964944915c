package testenv

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/volume"
)

// NeedProofs makes sure that a proof in the temporary directory can be free of
// doubts. Otherwise the test is skipped, or fails in CI.
func NeedProofs(t testing.TB) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	lease, err := inuse.TakeLease(path)
	if err == nil {
		lease.Close()
		if !volume.InMemory(path) {
			return
		}
		err = errors.New("it is in memory")
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("set TMPDIR to a local disk: %s: %v", path, err)
	}
	t.Skipf("set TMPDIR to a local disk: %s: %v", path, err)
}
