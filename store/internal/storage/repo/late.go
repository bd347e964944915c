package repo

import (
	"bytes"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/object"
)

var lateSource = object.ID(blake3.Sum256([]byte("a source has come after its copy")))

// HasLateSource reports whether a tensor has been stored from which an older one could be derived. It is only a hint.
func (r *Repo) HasLateSource() (bool, error) {
	value, err := r.Indexed.Memo(lateSource)
	return bytes.Equal(value, []byte{1}), err
}

// SetLateSource sets what HasLateSource reports, if the index can be written at once.
func (r *Repo) SetLateSource(has bool) {
	value := []byte{0}
	if has {
		value[0] = 1
	}
	r.SetMemo(lateSource, value)
}
