package repo_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
)

func TestTheFirstWriteRaisesTheStore(t *testing.T) {
	for _, command := range []string{"add tuned c", "item cache j", "tag a c", "rm a", "reindex"} {
		w := NewWorld(t, "add base a", "add other b", "lower")
		NoError(t, os.WriteFile(w.Path("tmp/-1"), nil, 0o600)) // as the raise to format 2 left it
		if _, err := w.Contents(); err != nil || formatOf(w) != "tensorfs 1\n" {
			t.Errorf("after reading the format is %q (error: %v)", formatOf(w), err)
		}
		if w.Run(command); formatOf(w) != "tensorfs 3\n" {
			t.Errorf("after %q the format is %q", command, formatOf(w))
		}
		w.Run("gc")
	}
}

func TestRemovingNeedsNoRoomForARaise(t *testing.T) {
	w := NewWorld(t, "add base a", "add other b", "lower")
	packs := len(w.Packs())
	noRoom := func(op disk.Op) error {
		if strings.HasPrefix(op.Path, "tmp/") {
			return syscall.ENOSPC
		}
		return nil
	}
	if err := w.Try(noRoom, "tag a c"); !disk.IsFull(err) {
		t.Errorf("tag gives %v", err)
	}
	NoError(t, w.Try(noRoom, "rm b"), w.Try(noRoom, "gc"))
	if len(w.Packs()) != packs-1 || formatOf(w) != "tensorfs 1\n" {
		t.Errorf("%d of %d packs are left, and the format is %q", len(w.Packs()), packs, formatOf(w))
	}
	w.Expect("afterwards", "a=base")
}

func formatOf(w World) string {
	text, err := os.ReadFile(w.Path("format"))
	NoError(w.T, err)
	return string(text)
}
