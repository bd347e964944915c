package repo

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// Rebuilt is the result of RebuildIndex.
type Rebuilt struct {
	Records uint64
	Packs   int
	// Lost has the numbers of the records that are damaged or missing.
	Lost []uint64
	// Skipped counts the versions and items that were left out, as a pack of theirs is missing.
	Skipped int
	// Problems say what was damaged or incomplete, and what became of it.
	Problems []string
}

type builder struct {
	applier
	old    *tables.Index
	packs  []pack.Name
	result Rebuilt

	// writtenBy gives the number of the record that wrote a pack.
	writtenBy map[pack.Name]uint64
	// suspects are layouts that came with a pack which is missing, although gc has not replaced it.
	suspects []object.ID
}

// buildIndex fills the empty index x. From old, which may be nil,
// it takes the objects whose headers are damaged.
func buildIndex(d *disk.Disk, x, old *tables.Index) (Rebuilt, error) {
	b := &builder{applier: applier{d, x, x.Writer()}, old: old, writtenBy: map[pack.Name]uint64{}}
	start := func() error { return x.ChangeState(func(*tables.State) {}) }
	for _, step := range []func() error{start, b.countRecords, b.readJournal, b.addPacks, b.applyRecords, b.useSoundCopies, b.dropIncomplete} {
		if err := step(); err != nil {
			return b.result, err
		}
	}
	return b.result, nil
}

func (b *builder) notef(format string, args ...any) {
	b.result.Problems = append(b.result.Problems, fmt.Sprintf(format, args...))
}

// countRecords lists the packs, and decides how many records there ought to be.
func (b *builder) countRecords() error {
	last, err := journal.Last(b.disk)
	if err != nil {
		return err
	}
	oldIsUsable := false
	if b.old != nil {
		state, err := b.old.State()
		if err != nil && !tables.IsUnusable(err) {
			return err
		}
		last = max(last, state.Applied)
		oldIsUsable = err == nil
	}
	if b.packs, err = pack.List(b.disk); err != nil {
		return err
	}
	if len(b.packs) > 0 && !oldIsUsable {
		last = max(last, 1) // with no index either, an empty journal is more likely lost than new
	}
	b.result.Records, b.result.Packs = last, len(b.packs)
	return nil
}

// readJournal reads what the journal says of the packs.
func (b *builder) readJournal() error {
	present := map[pack.Name]bool{}
	for _, name := range b.packs {
		present[name] = true
	}
	missing := map[pack.Name][]object.ID{}
	arrived := map[object.ID]uint64{}
	for number := uint64(1); number <= b.result.Records; number++ {
		record, _, err := journal.Read(b.disk, number)
		if journal.IsLost(err) {
			b.result.Lost = append(b.result.Lost, number)
			b.notef("%s is damaged or missing, so the change that it made is lost", journal.Path(number))
			continue
		} else if err != nil {
			return err
		}
		for _, name := range record.Packs {
			b.writtenBy[name] = number
			if !present[name] {
				missing[name] = record.Layouts()
			}
		}
		if len(record.Packs) > 0 {
			for _, layout := range record.Layouts() {
				arrived[layout] = number
			}
		}
		for _, name := range record.Replaced {
			delete(missing, name)
		}
	}
	for name, layouts := range missing {
		for _, layout := range layouts {
			// gc may have deleted the pack, and an add brought the layout again.
			if arrived[layout] <= b.writtenBy[name] {
				b.suspects = append(b.suspects, layout)
			}
		}
	}
	slices.SortFunc(b.suspects, func(x, y object.ID) int { return slices.Compare(x[:], y[:]) })
	b.suspects = slices.Compact(b.suspects)
	return nil
}

// addPacks goes in the order of writing, in which a healing copy follows the damaged one.
func (b *builder) addPacks() error {
	slices.SortStableFunc(b.packs, func(x, y pack.Name) int { return cmp.Compare(b.writtenBy[x], b.writtenBy[y]) })
	for _, name := range b.packs {
		contents, err := b.addPack(name, b.writtenBy[name])
		if err != nil {
			return err
		}
		if contents.Stray == 0 {
			continue
		}
		b.notef("%s has %d bytes that belong to no object; `tensorfs verify` tells what that affects", name.Path(), contents.Stray)
		if err := b.recoverEntries(name, contents); err != nil {
			return err
		}
	}
	return nil
}

// recoverEntries takes from the old index the objects of a pack whose headers are damaged.
func (b *builder) recoverEntries(name pack.Name, contents pack.Contents) error {
	if b.old == nil {
		return nil
	}
	listed := map[pack.Location]bool{}
	for _, entry := range contents.Entries {
		listed[entry.Location] = true
	}
	for entry, err := range b.old.AllObjects() {
		if tables.IsUnusable(err) {
			return nil
		} else if err != nil {
			return err
		}
		at := entry.Location
		if at.Pack != name || listed[at] || at.Offset+at.Length > contents.Size {
			continue
		}
		if err := b.addEntry(entry, b.writtenBy[name]); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) applyRecords() (err error) {
	fold := b.writer.Fold()
	for number := uint64(1); number <= b.result.Records; number++ {
		record := &journal.Record{Number: number}
		var encoded []byte
		if !slices.Contains(b.result.Lost, number) {
			if record, encoded, err = journal.Read(b.disk, number); err != nil {
				return err
			}
		}
		if err := fold.ApplyRecord(record, encoded); err != nil {
			return err
		}
	}
	return fold.Flush()
}

// useSoundCopies points the index away from damaged objects of which a pack holds a sound copy.
func (b *builder) useSoundCopies() error {
	spares, err := b.spares()
	if err != nil {
		return err
	}
	// A delta can be judged only once its bases have been.
	slices.SortStableFunc(spares, func(x, y pack.Entry) int { return cmp.Compare(x.Depth, y.Depth) })
	reader := chunks.NewReader(b.disk, b.index.Reader)
	for _, entry := range spares {
		needed, err := reader.IsOnlySoundCopy(entry)
		if needed {
			err = b.index.UseCopy(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// spares lists the copies that the index does not name.
func (b *builder) spares() (spares []pack.Entry, err error) {
	for _, name := range b.packs {
		contents, err := b.readPack(name)
		if err != nil {
			return nil, err
		}
		indexed, err := chunks.Indexed(b.index.Reader, contents.Entries)
		if err != nil {
			return nil, err
		}
		for i, entry := range contents.Entries {
			if indexed[i] != entry.Location {
				spares = append(spares, entry)
			}
		}
	}
	return spares, nil
}

// dropIncomplete leaves out the versions and items whose packs a copy of the store has missed.
// The journal keeps it, so a later rebuild that finds the packs brings it back.
// A version that still has its layout stays, as damage.
func (b *builder) dropIncomplete() error {
	for _, layout := range b.suspects {
		_, err := chunks.LocatorOf(b.index.Reader)(object.LayoutKey(layout))
		if err == nil {
			continue
		} else if !errors.Is(err, chunks.ErrAbsent) {
			return err
		}
		for hold, err := range b.index.Holds(layout[:]) {
			if err != nil {
				return err
			}
			if err := b.index.Skip(hold); err != nil {
				return err
			}
			b.result.Skipped++
			b.notef("a version of %v is incomplete and was skipped: restore its packs and reindex, or add it again", hold)
		}
	}
	return nil
}
