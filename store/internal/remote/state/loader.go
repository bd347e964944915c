package state

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// entriesPerRound bounds the memory of a sync. The more go into the index at once, the fewer pages it writes.
const entriesPerRound = 1 << 18

var errBadTable = errors.New("it fails its checksums")

// loader reads what is new at a remote into the index. It keeps what it has
// read when a merge elsewhere makes the sync start again.
type loader struct {
	*Index
	taken map[string]bool
	// bundles has the members of those that were read.
	bundles map[string][]string
	flaws   map[string]error

	// Tables wait for a round to fill, and records for all tables.
	packs   map[pack.Name]int64
	entries []pack.Entry
	records []pendingRecord
}

type pendingRecord struct {
	*wire.Record
	name string
	size int64
}

func newLoader(idx *Index) *loader {
	return &loader{Index: idx, taken: map[string]bool{}, bundles: map[string][]string{}, flaws: map[string]error{}, packs: map[pack.Name]int64{}}
}

// read takes what it can from bundles, and the rest from loose objects.
func (l *loader) read(ctx context.Context, s *SyncResult) error {
	isWanted := func(name string) bool { return s.applied[name] == 0 && !l.taken[name] }
	maps.Copy(s.members, l.bundles)
	bundles := slices.DeleteFunc(slices.Sorted(maps.Keys(s.bundles)), func(bundle string) bool {
		members, known := s.members[bundle]
		return known && !slices.ContainsFunc(members, isWanted)
	})
	if err := l.getAll(ctx, bundles, s.bundles, func(bundle string, data []byte) error {
		members, isSound := soundMembers(bundle, data)
		if !isSound {
			l.flaws[bundle] = errors.New("it does not match its hash")
		}
		var names []string
		for _, member := range members {
			names = append(names, member.Name)
			if !isWanted(member.Name) {
				continue
			}
			if err := l.take(member.Name, member.Content); err != nil {
				return err
			}
		}
		l.bundles[bundle], s.members[bundle] = names, names
		return nil
	}); err != nil {
		return err
	}
	var loose []string
	for name := range s.loose {
		if isWanted(name) || l.ReadsAll {
			loose = append(loose, name)
		}
	}
	slices.Sort(loose)
	return l.getAll(ctx, loose, s.loose, l.take)
}

// soundMembers returns the members of a bundle that pass their own checks.
func soundMembers(bundle string, data []byte) (members []wire.Member, isSound bool) {
	members, isSound = wire.ParseBundle(bundle, data)
	if isSound {
		return members, true
	}
	return slices.DeleteFunc(members, func(member wire.Member) bool { return !isSoundMember(member.Name, member.Content) }), false
}

func isSoundMember(name string, content []byte) bool {
	if packName, isTable := wire.PackOf(name); isTable {
		_, _, ok := pack.ParseTable(packName, content)
		return ok
	}
	_, err := decodeRecord(name, content)
	return err == nil
}

// take notes a table or record, or else its flaw.
func (l *loader) take(name string, content []byte) error {
	packName, isTable := wire.PackOf(name)
	if !isTable {
		record, err := decodeRecord(name, content)
		if err != nil {
			l.flaws[name] = err
			return nil
		}
		l.taken[name] = true
		l.records = append(l.records, pendingRecord{record, name, int64(len(content))})
		return nil
	}
	entries, size, ok := pack.ParseTable(packName, content)
	if !ok {
		l.flaws[name] = errBadTable
		return nil
	}
	l.taken[name] = true
	l.packs[packName] = size
	if l.entries = append(l.entries, entries...); len(l.entries) < entriesPerRound {
		return nil
	}
	return l.applyTables()
}

func (l *loader) applyTables() error {
	if len(l.entries) == 0 {
		return nil
	}
	err := l.index().AddRemotePacks(l.packs, l.entries)
	l.packs, l.entries = map[pack.Name]int64{}, l.entries[:0]
	return err
}

// finish applies tables, then records, then bundles. So no name shows before its
// objects, and a poll goes on seeing news until all is applied.
func (l *loader) finish(s *SyncResult) error {
	if err := l.applyTables(); err != nil {
		return err
	}
	if err := l.forgetLost(s); err != nil {
		return err
	}
	writer := l.index().Writer()
	slices.SortFunc(l.records, func(a, b pendingRecord) int { return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.name, b.name)) })
	for _, record := range l.records {
		if err := writer.ApplyRemoteRecord(record.name, record.size, record.Record); err != nil {
			return err
		}
	}
	if err := l.noteBundles(writer, s); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(l.flaws)) {
		s.Flaws = append(s.Flaws, Flaw{name, l.flaws[name].Error()})
	}
	return writer.Flush()
}

// forgetLost drops packs one by one, but what a record has said cannot be taken back.
func (l *loader) forgetLost(s *SyncResult) error {
	gone := map[pack.Name]bool{}
	for _, name := range s.lost() {
		packName, isTable := wire.PackOf(name)
		if !isTable {
			return errStale
		}
		gone[packName] = true
	}
	if len(gone) == 0 {
		return nil
	}
	return l.index().ForgetRemotePacks(gone)
}

// noteBundles leaves out a damaged one, so that each sync reads and reports it.
func (l *loader) noteBundles(writer *tables.Writer, s *SyncResult) (err error) {
	for bundle, members := range s.members {
		_, isListed := s.bundles[bundle]
		_, isNew := l.bundles[bundle]
		if !isListed || l.flaws[bundle] != nil {
			err = writer.ForgetBundle(bundle)
		} else if isNew {
			err = writer.AddBundle(bundle, members)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decodeRecord also refuses the names and keys that a store would.
func decodeRecord(name string, data []byte) (*wire.Record, error) {
	record, err := wire.Decode(name, data)
	if err != nil {
		return nil, err
	}
	for _, model := range record.Names {
		if err := names.CheckValid(model.Name); err != nil {
			return nil, err
		}
	}
	for _, item := range slices.Concat(record.Items, record.Removed) {
		if err := tables.CheckItemKey(item.Kind, item.Key); err != nil {
			return nil, err
		}
	}
	return record, nil
}
