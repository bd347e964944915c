package holding

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/userfiles/volume"
)

// ErrNoRoom occurs when fetching would leave too little of the store's disk.
var ErrNoRoom = errors.New("the store's disk is too full to fetch more")

// RoomStep is how much may be written between two calls of CheckRoom.
const RoomStep = 1 << 20

// CheckRoom fails unless need more bytes leave enough of the disk free.
func (s *Store) CheckRoom(need int64) error {
	const usual, shareOfSmallDisk = 1 << 30, 20
	free, total := volume.Space(s.repo.Dir())
	keep := s.keepFree
	if keep == 0 {
		keep = min(usual, total/shareOfSmallDisk)
	}
	if total == 0 || free-keep >= need {
		return nil
	}
	warm.MakeRoom(s.repo, keep+need)
	if free, _ = volume.Space(s.repo.Dir()); free-keep >= need {
		return nil
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	return fmt.Errorf("%w (%s are free, %s must stay so, and %s are needed): make room, as with `tensorfs rm` and `tensorfs gc`", ErrNoRoom, size(free), size(keep), size(need))
}
