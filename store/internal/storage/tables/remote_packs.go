package tables

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"tensorfs/index"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// The tables that only a remote index has. Its objectTable has no chunks, and says only what exists.
var (
	// copyTable maps a kind, an ID and a pack to a location.
	copyTable = index.Bucket{Name: "copies"}
	// bundleTable maps a bundle to the names of its members, one a line.
	bundleTable = index.Bucket{Name: "bundles"}
	// claimedTable has a key for each pack that a record lists as in use.
	claimedTable = index.Bucket{Name: "claimed"}
	// recordedTable has a key for each layout and snapshot that a record has ever given or discarded.
	recordedTable = index.Bucket{Name: "recorded"}
	// withdrawnTable maps a pack to when it was first withdrawn.
	withdrawnTable = index.Bucket{Name: "withdrawn", Mirrored: true}
	// turnTable maps a version that has ever been removed to its latest turn.
	turnTable = index.Bucket{Name: "turns", Mirrored: true}
	// earliestTable maps an item that has ever been removed to the earliest time at which one counts again.
	earliestTable = index.Bucket{Name: "earliest", Mirrored: true}
)

// Seen returns each table and record under prefix that a remote index has applied,
// with the size of the table's pack, or of the record.
func (r Reader) Seen(prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	for row, err := range r.rows(seenTable, []byte(prefix)) {
		if err != nil {
			return nil, orMissing(err)
		}
		sizes[string(row.Key)] = int64(binary.BigEndian.Uint64(row.Value))
	}
	return sizes, nil
}

func markSeen(tx *index.Tx, name string, size int64) error {
	return tx.Put(seenTable, []byte(name), numberKey(uint64(size)))
}

// Bundles returns the members of each bundle that a remote index knows.
func (r Reader) Bundles() (map[string][]string, error) {
	members := map[string][]string{}
	for row, err := range r.rows(bundleTable, nil) {
		if err != nil {
			return nil, orMissing(err)
		}
		members[string(row.Key)] = strings.Fields(string(row.Value))
	}
	return members, nil
}

// AddBundle queues the names of a bundle's members.
func (w *Writer) AddBundle(name string, members []string) error {
	return w.put(bundleTable, []byte(name), []byte(strings.Join(members, "\n")))
}

// ForgetBundle queues the reverse of AddBundle.
func (w *Writer) ForgetBundle(name string) error {
	return w.queue(1, func(tx *index.Tx) error { return tx.Delete(bundleTable, []byte(name)) })
}

// RemotePack is what a remote's tables and records say of a pack.
type RemotePack struct {
	// Size is 0 if the pack has no table.
	Size int64
	// Claimed is set once a push or gc that needs the pack has finished.
	Claimed bool
	// Withdrawn is when pushes were told not to count on the pack, in Unix nanoseconds, or 0.
	Withdrawn int64
}

// RemotePack returns the zero value for a pack that the remote index has not heard of.
func (r Reader) RemotePack(name pack.Name) (RemotePack, error) {
	return lookUp(r, func(tx *index.Tx) (p RemotePack, err error) {
		if p.Size, err = getNumber(tx, seenTable, []byte(wire.TableOf(name))); err != nil {
			return p, err
		}
		if p.Claimed, err = hasPrefix(tx, claimedTable, name[:]); err != nil {
			return p, err
		}
		p.Withdrawn, err = getNumber(tx, withdrawnTable, name[:])
		return p, err
	})
}

// getNumber returns 0 if there is no such key.
func getNumber(tx *index.Tx, table index.Bucket, key []byte) (int64, error) {
	value, err := tx.Get(table, key)
	if value == nil || err != nil {
		return 0, err
	}
	return int64(binary.BigEndian.Uint64(value)), nil
}

// RemoteCopy is one of the copies that a remote has of an object.
type RemoteCopy struct {
	pack.Location
	Withdrawn bool
}

// RemoteCopies returns the copies of an object, in the order of their packs.
func (r Reader) RemoteCopies(key object.Key) ([]RemoteCopy, error) {
	return lookUp(r, func(tx *index.Tx) (copies []RemoteCopy, err error) {
		rows, err := tx.Scan(copyTable, key.Bytes(), nil, BatchSize)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			location := pack.DecodeLocation(row.Value)
			withdrawn, err := getNumber(tx, withdrawnTable, location.Pack[:])
			if err != nil {
				return nil, err
			}
			copies = append(copies, RemoteCopy{location, withdrawn != 0})
		}
		return copies, nil
	})
}

// AllRemoteCopies yields every entry of every pack. They have no sketches.
func (r Reader) AllRemoteCopies() iter.Seq2[pack.Entry, error] {
	return list(r, copyTable, nil, decodeObject)
}

// RemoteLayouts yields the copies of layouts, in the order of their IDs.
func (r Reader) RemoteLayouts() iter.Seq2[pack.Entry, error] {
	return list(r, copyTable, []byte{byte(object.KindLayout)}, decodeObject)
}

// IsRecorded reports whether any record of a remote has given or discarded a layout or snapshot.
func (r Reader) IsRecorded(id object.ID) (bool, error) {
	return lookUp(r, func(tx *index.Tx) (bool, error) { return hasPrefix(tx, recordedTable, id[:]) })
}

func copyKey(entry pack.Entry) []byte { return join(entry.Key.Bytes(), entry.Location.Pack[:]) }

// sortedBatchSize is BatchSize for rows in order, which share their pages.
const sortedBatchSize = 10 * BatchSize

// AddRemotePacks records the entries of whole packs, which have the given sizes. It sorts entries.
func (x *Index) AddRemotePacks(sizes map[pack.Name]int64, entries []pack.Entry) error {
	slices.SortFunc(entries, func(a, b pack.Entry) int {
		return cmp.Or(cmp.Compare(a.Key.Kind, b.Key.Kind), bytes.Compare(a.Key.ID[:], b.Key.ID[:]))
	})
	for batch := range slices.Chunk(entries, sortedBatchSize) {
		if err := x.index.Update(func(tx *index.Tx) error { return putCopies(tx, batch) }); err != nil {
			return orMissing(err)
		}
	}
	return orMissing(x.index.Update(func(tx *index.Tx) error {
		// Another process may have emptied the remote index between two transactions.
		if first, err := tx.Get(copyTable, copyKey(entries[0])); first == nil {
			return cmp.Or(err, ErrMissing)
		}
		for name, size := range sizes {
			if err := markSeen(tx, wire.TableOf(name), size); err != nil {
				return err
			}
		}
		return nil
	}))
}

func putCopies(tx *index.Tx, entries []pack.Entry) error {
	for _, entry := range entries {
		location := entry.Location.Encode()
		if err := tx.Put(copyTable, copyKey(entry), location); err != nil {
			return err
		}
		if entry.Key.Kind == object.KindChunk {
			continue
		}
		if err := tx.Put(objectTable, entry.Key.Bytes(), location); err != nil {
			return err
		}
	}
	return nil
}

// ForgetRemotePacks reverses AddRemotePacks. It reads every copy's row.
func (x *Index) ForgetRemotePacks(gone map[pack.Name]bool) error {
	w := x.Writer()
	for entry, err := range x.AllRemoteCopies() {
		if err == nil && gone[entry.Location.Pack] {
			err = w.queue(2, func(tx *index.Tx) error { return deleteCopy(tx, entry) })
		}
		if err != nil {
			return err
		}
	}
	for name := range gone {
		if err := w.queue(1, func(tx *index.Tx) error { return tx.Delete(seenTable, []byte(wire.TableOf(name))) }); err != nil {
			return err
		}
	}
	return w.Flush()
}

func deleteCopy(tx *index.Tx, entry pack.Entry) error {
	if err := tx.Delete(copyTable, copyKey(entry)); err != nil {
		return err
	}
	if others, err := hasPrefix(tx, copyTable, entry.Key.Bytes()); others || err != nil {
		return err
	}
	return tx.Delete(objectTable, entry.Key.Bytes())
}
