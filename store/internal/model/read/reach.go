package read

import (
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// Reach is for a file that a user opens. It counts as a use of the file's packs, and
// fails with chunks.ErrUnreachable if they are evicted and the backup does not answer.
// A program takes that better now than in the middle of a mapping.
func (f *File) Reach() error {
	if f.reader.packs == nil || !f.reader.packs.Backup.Evicts() || f.stored != nil && f.stored.copyPath() != "" {
		return nil
	}
	// What is remembered may be outdated, and so is only enough for a success.
	if f.stored != nil {
		if samples, found := f.reader.samples.Get(f.stored.ID); found && !slices.ContainsFunc(samples, f.isFreed) && f.reach(samples) == nil {
			return nil
		}
	}
	samples, err := f.samples(0, f.Size())
	if err != nil {
		return nil // it is for the read that meets the damage to fail
	}
	if f.stored != nil {
		f.reader.samples.Add(f.stored.ID, samples)
	}
	return f.reach(samples)
}

func (f *File) reach(samples []pack.Location) error {
	backup, isLocal := f.reader.packs.Backup, true
	for _, at := range samples {
		isLocal = isLocal && f.isLocal(at)
		backup.NoteUse(at.Pack)
	}
	if isLocal {
		return nil
	}
	return backup.Reach()
}

// isLocal and isFreed leave any error for a read to meet.
func (f *File) isLocal(at pack.Location) bool {
	isLocal, _ := chunks.Reader{Disk: f.reader.disk}.IsLocal(at)
	return isLocal
}

func (f *File) isFreed(at pack.Location) bool {
	exists, _ := pack.Exists(f.reader.disk, at.Pack)
	return !exists
}

// samples returns, for each pack that a range needs and in the order of need, the largest chunk there.
func (f *File) samples(from, to int64) (samples []pack.Location, err error) {
	const together = 4096
	places := map[pack.Name]int{}
	var keys []object.Key
	for chunk, err := range f.chunks(from, to) {
		if err != nil {
			return nil, err
		}
		if keys = append(keys, object.ChunkKey(chunk.ID)); len(keys) < together && chunk.start+chunk.Size < to {
			continue
		}
		locations, err := f.reader.packs.Locations(keys)
		if err != nil {
			return nil, err
		}
		for _, at := range locations {
			if i, found := places[at.Pack]; !found {
				places[at.Pack], samples = len(samples), append(samples, at)
			} else if at.Length > samples[i].Length {
				samples[i] = at
			}
		}
		keys = keys[:0]
	}
	return samples, nil
}

// fetchAhead has the evicted packs come that a stream or a loader's hops will need after offset, so that the backup is never idle.
func (f *File) fetchAhead(offset int64) {
	const ahead = 2 * pack.TargetSize
	if backup := f.reader.packs.Backup; backup.Evicts() {
		samples, _ := f.samples(offset, min(offset+ahead, f.Size())) // the read that needs them reports any error
		for _, at := range samples {
			if !f.isLocal(at) {
				backup.Expect(at.Pack)
			}
		}
	}
}
