package repo

import (
	"errors"
	"time"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/lock"
)

// memoPause keeps a reader with many memos from waiting a moment for each.
const memoPause = 10 * time.Second

// SetMemo keeps a value in the index if it can. Otherwise it will be computed again.
func (r *Repo) SetMemo(key object.ID, value []byte) {
	r.memos.Lock()
	defer r.memos.Unlock()
	x := r.Index()
	if x == nil || time.Since(r.memos.refused) < memoPause {
		return
	}
	if err := x.Briefly().SetMemos([]object.ID{key}, value); errors.Is(err, lock.ErrBusy) {
		r.memos.refused = time.Now()
	}
}
