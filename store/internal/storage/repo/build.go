package repo

import (
	"cmp"
	"fmt"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// Rebuilt is the result of RebuildIndex.
type Rebuilt struct {
	Records uint64
	Packs   int
	// Lost has the numbers of the records that are damaged, and the first of each run that is missing.
	Lost []uint64
	// Skipped counts the versions and items that were left out, as a pack of theirs is missing.
	Skipped int
	// Problems say what was damaged or incomplete, and what became of it.
	Problems []string
	// Revived are expired versions of folders that the index has got back. The journal lacks them.
	Revived []journal.Item

	incomplete []incompleteFolder
}

type builder struct {
	applier
	old    *tables.Index
	files  journal.Listing
	packs  []pack.Name
	fold   *tables.Fold
	whole  *chunks.Wholeness
	result Rebuilt
}

// buildIndex fills the empty index x. From old, which may be nil,
// it takes the objects whose headers are damaged.
func buildIndex(d *disk.Disk, x, old *tables.Index) (Rebuilt, error) {
	b := &builder{applier: applier{disk: d, index: x, writer: x.Writer()}, old: old, fold: tables.NewFold()}
	start := func() error { return x.ChangeState(func(*tables.State) {}) }
	for _, step := range []func() error{start, b.countRecords, b.readJournal, b.addPacks, b.putState, b.useSoundCopies, b.dropIncomplete} {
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
func (b *builder) countRecords() (err error) {
	if b.files, err = journal.List(b.disk); err != nil {
		return err
	}
	last, oldIsUsable := b.files.Last(), false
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

// readJournal folds the records from the last sound rollup on, and gives the index its copies of them.
func (b *builder) readJournal() error {
	first, err := b.files.Start(b.disk)
	if err != nil {
		return err
	}
	b.result.Lost, err = readRecords(b.disk, b.files, first, b.result.Records, func(record *journal.Record, encoded []byte) error {
		b.fold.Apply(record)
		return b.writer.KeepRecord(record, encoded)
	})
	for _, number := range b.result.Lost {
		b.notef("%s is damaged or missing, so the change that it made is lost", journal.Path(number))
	}
	return err
}

// writtenBy gives the number of the record that wrote a pack, or 0.
func (b *builder) writtenBy(name pack.Name) uint64 { return b.fold.Provenance().Packs[name].Record }

// addPacks goes in the order of writing, in which a healing copy follows the damaged one.
func (b *builder) addPacks() error {
	slices.SortStableFunc(b.packs, func(x, y pack.Name) int { return cmp.Compare(b.writtenBy(x), b.writtenBy(y)) })
	for _, name := range b.packs {
		contents, err := b.addPack(name, b.writtenBy(name))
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
		if err := b.addEntry(entry, b.writtenBy(name)); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) putState() error {
	if err := b.writer.PutFold(b.fold, b.result.Records); err != nil {
		return err
	}
	return b.writer.Flush()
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
