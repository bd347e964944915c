package repo

import (
	"errors"
	"io/fs"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

type indexer struct {
	disk   *disk.Disk
	index  *tables.Index
	writer *tables.Writer
}

// applyRecord brings x from the record before this one up to this one.
func applyRecord(d *disk.Disk, x *tables.Index, record *journal.Record, encoded []byte) error {
	in := indexer{d, x, x.Writer()}
	for _, name := range record.Packs {
		if _, err := in.addPack(name, record.Number); err != nil {
			return err
		}
	}
	if err := in.writer.ApplyRecord(record, encoded); err != nil {
		return err
	}
	return in.writer.Flush()
}

// readPack gives no entries for a pack that gc has removed since.
func (in indexer) readPack(name pack.Name) (pack.Contents, error) {
	contents, err := pack.Read(in.disk, name)
	if errors.Is(err, fs.ErrNotExist) {
		return pack.Contents{}, nil
	}
	return contents, err
}

// addPack queues the entries of a pack that the given record wrote.
func (in indexer) addPack(name pack.Name, record uint64) (pack.Contents, error) {
	contents, err := in.readPack(name)
	if err != nil {
		return contents, err
	}
	for _, entry := range contents.Entries {
		if err := in.addEntry(entry, record); err != nil {
			return contents, err
		}
	}
	return contents, nil
}

func (in indexer) addEntry(entry pack.Entry, record uint64) error {
	children, err := in.children(entry)
	if err != nil {
		return err
	}
	return in.writer.AddObject(entry, record, children, in.replaces)
}

// replaces lets the later copy win, since it may be the one that heals the
// earlier. But other deltas may need the earlier one as their base.
func (in indexer) replaces(entry pack.Entry, indexed pack.Location) (bool, error) {
	if chunks.Depth(entry.Location) <= chunks.Depth(indexed) {
		return true, nil
	}
	kept, err := in.disk.Exists(indexed.Pack.Path())
	return !kept, err
}

// children lists the IDs from which the index must lead back to entry.
func (in indexer) children(entry pack.Entry) ([]object.ID, error) {
	if entry.Key.Kind != object.KindSnapshot && entry.Key.Kind != object.KindLayout {
		var bases []object.ID
		for _, base := range chunks.BasesOf(entry.Delta) {
			bases = append(bases, base.ID)
		}
		return bases, nil
	}
	encoding, err := chunks.NewReader(in.disk, in.index.Reader).Preferring(entry).Load(entry.Key)
	if chunks.IsLost(err) {
		return nil, nil // verify reports it
	} else if err != nil {
		return nil, err
	}
	if entry.Key.Kind == object.KindLayout {
		return []object.ID{object.SnapshotOf(encoding)}, nil
	}
	snapshot, _ := object.DecodeSnapshot(encoding)
	var files []object.ID
	for _, file := range snapshot {
		if file.IsFile() {
			files = append(files, file.ID)
		}
	}
	return files, nil
}
