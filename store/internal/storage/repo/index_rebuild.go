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

// Rebuilt is the result of Rebuild.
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

type rebuilder struct {
	indexer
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
	r := &rebuilder{indexer: indexer{d, x, x.Writer()}, old: old, writtenBy: map[pack.Name]uint64{}}
	start := func() error { return x.ChangeState(func(*tables.State) {}) }
	for _, step := range []func() error{start, r.count, r.survey, r.addPacks, r.applyRecords, r.useSoundCopies, r.dropIncomplete} {
		if err := step(); err != nil {
			return r.result, err
		}
	}
	return r.result, nil
}

func (r *rebuilder) problem(format string, args ...any) {
	r.result.Problems = append(r.result.Problems, fmt.Sprintf(format, args...))
}

// count lists the packs, and decides how many records there ought to be.
func (r *rebuilder) count() error {
	last, err := journal.Last(r.disk)
	if err != nil {
		return err
	}
	oldIsUsable := false
	if r.old != nil {
		state, err := r.old.State()
		if err != nil && !tables.IsUnusable(err) {
			return err
		}
		last = max(last, state.Applied)
		oldIsUsable = err == nil
	}
	if r.packs, err = pack.List(r.disk); err != nil {
		return err
	}
	if len(r.packs) > 0 && !oldIsUsable {
		last = max(last, 1) // with no index either, an empty journal is more likely lost than new
	}
	r.result.Records, r.result.Packs = last, len(r.packs)
	return nil
}

// survey reads what the journal says of the packs.
func (r *rebuilder) survey() error {
	present := map[pack.Name]bool{}
	for _, name := range r.packs {
		present[name] = true
	}
	missing := map[pack.Name][]object.ID{}
	arrived := map[object.ID]uint64{}
	for number := uint64(1); number <= r.result.Records; number++ {
		record, _, err := journal.Read(r.disk, number)
		if journal.IsLost(err) {
			r.result.Lost = append(r.result.Lost, number)
			r.problem("%s is damaged or missing, so the change that it made is lost", journal.Path(number))
			continue
		} else if err != nil {
			return err
		}
		for _, name := range record.Packs {
			r.writtenBy[name] = number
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
			if arrived[layout] <= r.writtenBy[name] {
				r.suspects = append(r.suspects, layout)
			}
		}
	}
	slices.SortFunc(r.suspects, func(a, b object.ID) int { return slices.Compare(a[:], b[:]) })
	r.suspects = slices.Compact(r.suspects)
	return nil
}

// addPacks goes in the order of writing, in which a healing copy follows the damaged one.
func (r *rebuilder) addPacks() error {
	slices.SortStableFunc(r.packs, func(a, b pack.Name) int { return cmp.Compare(r.writtenBy[a], r.writtenBy[b]) })
	for _, name := range r.packs {
		contents, err := r.addPack(name, r.writtenBy[name])
		if err != nil {
			return err
		}
		if contents.Stray == 0 {
			continue
		}
		r.problem("%s has %d bytes that belong to no object; `tensorfs verify` tells what that affects", name.Path(), contents.Stray)
		if err := r.salvage(name, contents); err != nil {
			return err
		}
	}
	return nil
}

// salvage takes from the old index the objects of a pack whose headers are damaged.
func (r *rebuilder) salvage(name pack.Name, contents pack.Contents) error {
	if r.old == nil {
		return nil
	}
	listed := map[pack.Location]bool{}
	for _, entry := range contents.Entries {
		listed[entry.Location] = true
	}
	for entry, err := range r.old.AllObjects() {
		if tables.IsUnusable(err) {
			return nil
		} else if err != nil {
			return err
		}
		at := entry.Location
		if at.Pack != name || listed[at] || at.Offset+at.Length > contents.Size {
			continue
		}
		if err := r.addEntry(entry, r.writtenBy[name]); err != nil {
			return err
		}
	}
	return nil
}

func (r *rebuilder) applyRecords() (err error) {
	fold := r.writer.Fold()
	for number := uint64(1); number <= r.result.Records; number++ {
		record := &journal.Record{Number: number}
		var encoded []byte
		if !slices.Contains(r.result.Lost, number) {
			if record, encoded, err = journal.Read(r.disk, number); err != nil {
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
func (r *rebuilder) useSoundCopies() error {
	spares, err := r.spares()
	if err != nil {
		return err
	}
	// A delta can be judged only once its bases have been.
	slices.SortStableFunc(spares, func(a, b pack.Entry) int { return cmp.Compare(a.Depth, b.Depth) })
	reader := chunks.NewReader(r.disk, r.index.Reader)
	for _, entry := range spares {
		needed, err := reader.IsOnlySoundCopy(entry)
		if needed {
			err = r.index.UseCopy(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// spares lists the copies that the index does not name.
func (r *rebuilder) spares() (spares []pack.Entry, err error) {
	for _, name := range r.packs {
		contents, err := r.readPack(name)
		if err != nil {
			return nil, err
		}
		indexed, err := chunks.Indexed(r.index.Reader, contents.Entries)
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

// dropIncomplete leaves out what a copy of the store caught without its packs.
// The journal keeps it, so a later rebuild that finds the packs brings it back.
// A version that still has its layout stays, as damage.
func (r *rebuilder) dropIncomplete() error {
	for _, layout := range r.suspects {
		_, err := chunks.LocatorOf(r.index.Reader)(object.LayoutKey(layout))
		if err == nil {
			continue
		} else if !errors.Is(err, chunks.ErrAbsent) {
			return err
		}
		for hold, err := range r.index.Holds(layout[:]) {
			if err != nil {
				return err
			}
			if err := r.index.Skip(hold); err != nil {
				return err
			}
			r.result.Skipped++
			r.problem("a version of %v is incomplete and was skipped: restore its packs and reindex, or add it again", hold)
		}
	}
	return nil
}
