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

// applier copies into an index what packs and records say.
type applier struct {
	disk   *disk.Disk
	index  *tables.Index
	writer *tables.Writer
	// deepens is that of the record at hand. A new index does without, as the shallower copy serves too.
	deepens bool
}

// applyRecord brings x from the record before this one up to this one.
func applyRecord(d *disk.Disk, x *tables.Index, record *journal.Record, encoded []byte) error {
	a := applier{d, x, x.Writer(), record.Deepens}
	for _, name := range record.Packs {
		if _, err := a.addPack(name, record.Number); err != nil {
			return err
		}
	}
	if err := a.writer.ApplyRecord(record, encoded); err != nil {
		return err
	}
	if err := a.writer.Flush(); err != nil || record.Rollup == nil {
		return err
	}
	return x.DropRecordsBefore(record.Number)
}

// readPack gives no entries for a pack that gc has removed since, or of which only a damaged outline is here.
func (a applier) readPack(name pack.Name) (pack.Contents, error) {
	contents, err := pack.Read(a.disk, name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, pack.ErrBadOutline) {
		return pack.Contents{}, nil
	}
	return contents, err
}

// addPack queues the entries of a pack that the given record wrote.
func (a applier) addPack(name pack.Name, record uint64) (pack.Contents, error) {
	contents, err := a.readPack(name)
	if err != nil {
		return contents, err
	}
	for _, entry := range contents.Entries {
		if err := a.addEntry(entry, record); err != nil {
			return contents, err
		}
	}
	return contents, nil
}

func (a applier) addEntry(entry pack.Entry, record uint64) error {
	children, err := a.children(entry)
	if err != nil {
		return err
	}
	return a.writer.AddObject(entry, record, children, a.replaces)
}

// replaces prefers the newer copy, which may heal the older one. It keeps an older
// copy that is shallower and still exists, since deltas may need it as their base.
func (a applier) replaces(entry pack.Entry, indexed pack.Location) (bool, error) {
	if a.deepens || entry.Location.Depth <= indexed.Depth {
		return true, nil
	}
	kept, err := pack.Exists(a.disk, indexed.Pack)
	return !kept, err
}

// children lists the IDs from which the index must lead back to entry.
func (a applier) children(entry pack.Entry) ([]object.ID, error) {
	if entry.Key.Kind != object.KindSnapshot && entry.Key.Kind != object.KindLayout {
		var bases []object.ID
		for _, base := range chunks.BasesOf(entry.Delta) {
			bases = append(bases, base.ID)
		}
		return bases, nil
	}
	encoding, err := chunks.NewReader(a.disk, a.index.Reader).Preferring(entry).Load(entry.Key)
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
