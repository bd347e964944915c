package faulttest

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
)

// Injury changes one byte of a file, or cuts the file there.
type Injury struct {
	File   string
	Offset int
	Mask   byte // 0 cuts
}

func (i Injury) String() string {
	return fmt.Sprintf("%s with byte %d changed by %#x (0 cuts)", i.File, i.Offset, i.Mask)
}

// Inflict returns a function that puts the file back as it was, if it still exists.
func (i Injury) Inflict(w World) (undo func()) {
	w.T.Helper()
	path := w.Path(i.File)
	sound, err := os.ReadFile(path)
	NoError(w.T, err)
	hurt := bytes.Clone(sound)
	if hurt[i.Offset] ^= i.Mask; i.Mask == 0 {
		hurt = hurt[:i.Offset]
	}
	NoError(w.T, overwrite(path, hurt))
	return func() { _ = overwrite(path, sound) }
}

// overwrite does not truncate first, which would make some file systems flush.
func overwrite(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.Truncate(int64(len(data)))
}

// Scratch flips a bit at an offset from the start of an object.
func (w World) Scratch(key object.Key, offset int) {
	at := w.Find(key)
	Injury{File: at.Pack.Path(), Offset: int(at.Offset) + offset, Mask: 0x10}.Inflict(w)
}

// Remove deletes files of the store.
func (w World) Remove(names ...string) {
	w.T.Helper()
	for _, name := range names {
		NoError(w.T, os.RemoveAll(w.Path(name)))
	}
}

// DropParity leaves the packs as format 1 has them, so that a single fault is a loss.
func (w World) DropParity() World {
	w.Remove(pack.ParityDir)
	return w
}

// SpoilSectors damages n sectors of each pack and its parity, taken together.
func (w World) SpoilSectors(random *rand.Rand, n int) {
	w.T.Helper()
	packs := w.Packs()
	// Sizes give the packs an order that their random names would not.
	for _, name := range slices.SortedFunc(maps.Keys(packs), func(a, b pack.Name) int { return int(packs[a].Size - packs[b].Size) }) {
		var injuries []Injury
		for _, file := range []string{name.Path(), name.ParityPath()} {
			size, err := w.Disk().SizeOf(file)
			NoError(w.T, err)
			for start := 0; start < int(size); start += parity.SectorSize {
				offset := start + random.IntN(min(parity.SectorSize, int(size)-start))
				injuries = append(injuries, Injury{file, offset, byte(1 + random.IntN(255))})
			}
		}
		for _, i := range random.Perm(len(injuries))[:n] {
			injuries[i].Inflict(w)
		}
	}
}
