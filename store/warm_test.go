package store_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	. "tensorfs/store/internal/testutil/storetest"
)

func TestAWarmCopyThatChangesWhileOpenGivesWayToThePacks(t *testing.T) {
	s, want := OpenStore(t), []byte("right")
	Add(t, s, "m", Text(string(want)))
	Must(s.Warm(t.Context(), "m", nil))
	tree := TreeOf(s, "m")
	entry, _ := tree.Entry("f")
	path := s.WarmCopy(entry.ID, entry.Size)
	Check(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0))) // so that the next write shows on a coarse clock
	file := Must(s.OpenWarm(entry.ID, Must(tree.Open("f"))))
	defer file.Close()
	Check(t, os.WriteFile(path, []byte("wrong"), 0))
	got := make([]byte, len(want))
	if _, err := file.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %q (error: %v)", got, err)
	}
	stored := Must(tree.Open("f"))
	defer stored.Close()
	if _, err := s.OpenWarm(entry.ID, stored); !errors.Is(err, fs.ErrNotExist) || s.WarmCopy(entry.ID, entry.Size) != "" {
		t.Errorf("the copy is still offered (error: %v)", err)
	}
}
