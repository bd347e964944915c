package lock

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestHeldListsTheSlotsOfOthers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	err := os.WriteFile(path, nil, 0o600)
	holder, holderErr := Open(path, Shared)
	observer, observerErr := Open(path, Shared)
	if err := errors.Join(err, holderErr, observerErr); err != nil {
		t.Fatal(err)
	}
	defer observer.Close()
	// The kernel merges neighbours, and reports locks in no promised order.
	for _, slot := range []int64{1 << 56, 7, 5, 6, 1, 9} {
		err = errors.Join(err, holder.Lock(slot, Shared))
	}
	if err := errors.Join(err, holder.Unlock(9), observer.Lock(8, Shared)); err != nil {
		t.Fatal(err)
	}
	if held, err := observer.Held(2, 1<<57); !slices.Equal(held, []int64{5, 6, 7, 1 << 56}) {
		t.Errorf("the held slots are %v (error: %v)", held, err)
	}
	holder.Close()
	if held, err := observer.Held(0, 1<<57); len(held) > 0 || err != nil {
		t.Errorf("after Close the held slots are %v (error: %v)", held, err)
	}
}
