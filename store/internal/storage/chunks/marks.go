package chunks

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// markedPack has what a walk has found in one pack. Objects are known by their
// offsets, which take far less memory than their IDs.
type markedPack struct {
	size int64
	// corrected is set once size counts an end that parity can restore.
	corrected bool
	marks     map[uint32]mark
	// found is what the objects take, without their sketches.
	found int64
}

type mark struct {
	// height is the true depth of the object, which may be less than its header says.
	height uint8
	// below is the least depth of a delta that has the object as a base, or 0.
	below uint8
	// partial is set for a layout or span under which there is damage, so that it is visited again.
	partial bool
}

func (w *Walk) markAt(at pack.Location) (m mark, found bool) {
	if home := w.packs[at.Pack]; home != nil {
		m, found = home.marks[uint32(at.Offset)]
	}
	return m, found
}

func (w *Walk) setMark(at pack.Location, m mark) { w.packs[at.Pack].marks[uint32(at.Offset)] = m }

// homeOf fails unless an object lies within a pack that exists.
func (w *Walk) homeOf(key object.Key, at pack.Location) (*markedPack, error) {
	if at.IsZero() {
		return nil, Damaged(key, ErrAbsent)
	}
	home := w.packs[at.Pack]
	if home == nil {
		size, err := pack.SizeOf(w.disk, at.Pack)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, pack.ErrBadOutline) {
			return nil, err
		}
		home = &markedPack{size: size, marks: map[uint32]mark{}}
		w.packs[at.Pack] = home
	}
	if at.Offset+at.Length > home.size && !home.corrected {
		home.corrected = true
		if size, err := pack.NewScrubber(w.disk).Size(at.Pack); err == nil {
			home.size = size
		}
	}
	if at.Offset+at.Length > home.size {
		return nil, Damaged(key, fmt.Errorf("%s is missing or cut short", at.Pack.Path()))
	}
	return home, nil
}

// HasCopy reports whether the walk has found the object that lies at a location.
func (w *Walk) HasCopy(at pack.Location) bool {
	_, found := w.markAt(at)
	return found
}

// AllowsDepth reports whether the walk has found the chunk at a location, and only deltas on it that are deeper than depth.
func (w *Walk) AllowsDepth(at pack.Location, depth uint8) bool {
	m, found := w.markAt(at)
	return found && (m.below == 0 || depth < m.below)
}

// Has reports whether the walk has found key. If the lookup fails, it reports true.
func (w *Walk) Has(key object.Key) bool {
	at, err := w.Locate(key)
	return err != nil || w.HasCopy(at[0])
}

// CountIn returns how many objects the walk has found in a pack.
func (w *Walk) CountIn(name pack.Name) int {
	if home := w.packs[name]; home != nil {
		return len(home.marks)
	}
	return 0
}

// BytesIn returns about how much of a pack the walk has found: it knows nothing of sketches, nor of Forget.
func (w *Walk) BytesIn(name pack.Name) int64 {
	if home := w.packs[name]; home != nil {
		return home.found
	}
	return 0
}

// Forget makes the object at a location count as not found.
func (w *Walk) Forget(at pack.Location) {
	if home := w.packs[at.Pack]; home != nil {
		delete(home.marks, uint32(at.Offset))
	}
}

// ForgetPack is Forget for every object in a pack.
func (w *Walk) ForgetPack(name pack.Name) { delete(w.packs, name) }

// IsOnlyBase reports whether key is a chunk that deltas need, but no file.
func (w *Walk) IsOnlyBase(key object.Key) bool { return w.onlyBases[key] > 0 }

// OnlyBases lists the chunks for which IsOnlyBase holds.
func (w *Walk) OnlyBases() []object.Key { return slices.Collect(maps.Keys(w.onlyBases)) }

// OnlyBaseBytes returns what those chunks take in their packs.
func (w *Walk) OnlyBaseBytes() (total int64) {
	for _, size := range w.onlyBases {
		total += int64(size)
	}
	return total
}

// Overstated returns the true depth of each chunk that records a greater one, as its bases have moved up.
func (w *Walk) Overstated() map[object.Key]uint8 { return w.overstated }
