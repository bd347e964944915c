package rebase

import (
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// maxRelatives is how many of a base's deltas Heir looks at.
const maxRelatives = 16

// Heir chooses a chunk to take the place of base somewhere else, such as at a remote: the shallowest one
// there that in index is a delta of base without a cast. It returns zero if there is none.
func Heir(index tables.Reader, base object.Key, find func(object.Key) (depth uint8, isThere bool, err error)) (heir object.ID, err error) {
	relatives, err := chunks.Dependents(index, base, maxRelatives)
	if err != nil {
		return heir, err
	}
	var least uint8
	for _, relative := range relatives {
		if relative.IsDerived() {
			continue
		}
		depth, isThere, err := find(relative.Key)
		if err != nil {
			return heir, err
		}
		if isThere && (heir.IsZero() || depth < least) {
			heir, least = relative.Key.ID, depth
		}
	}
	return heir, nil
}
