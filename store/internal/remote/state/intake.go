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

// intake reads what is new at a remote into the index. It keeps what it has
// read when a merge elsewhere makes the sync start again.
type intake struct {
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

func newIntake(m *Index) *intake {
	return &intake{Index: m, taken: map[string]bool{}, bundles: map[string][]string{}, flaws: map[string]error{}, packs: map[pack.Name]int64{}}
}

// read takes what it can from bundles, and the rest from loose objects.
func (in *intake) read(ctx context.Context, s *SyncResult) error {
	isWanted := func(name string) bool { return s.applied[name] == 0 && !in.taken[name] }
	maps.Copy(s.members, in.bundles)
	bundles := slices.DeleteFunc(slices.Sorted(maps.Keys(s.bundles)), func(bundle string) bool {
		members, known := s.members[bundle]
		return known && !slices.ContainsFunc(members, isWanted)
	})
	if err := in.getAll(ctx, bundles, s.bundles, func(bundle string, data []byte) error {
		members, isSound := soundMembers(bundle, data)
		if !isSound {
			in.flaws[bundle] = errors.New("it does not match its hash")
		}
		var names []string
		for _, member := range members {
			names = append(names, member.Name)
			if !isWanted(member.Name) {
				continue
			}
			if err := in.take(member.Name, member.Content); err != nil {
				return err
			}
		}
		in.bundles[bundle], s.members[bundle] = names, names
		return nil
	}); err != nil {
		return err
	}
	var loose []string
	for name := range s.loose {
		if isWanted(name) || in.ReadsAll {
			loose = append(loose, name)
		}
	}
	slices.Sort(loose)
	return in.getAll(ctx, loose, s.loose, in.take)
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
func (in *intake) take(name string, content []byte) error {
	packName, isTable := wire.PackOf(name)
	if !isTable {
		record, err := decodeRecord(name, content)
		if err != nil {
			in.flaws[name] = err
			return nil
		}
		in.taken[name] = true
		in.records = append(in.records, pendingRecord{record, name, int64(len(content))})
		return nil
	}
	entries, size, ok := pack.ParseTable(packName, content)
	if !ok {
		in.flaws[name] = errBadTable
		return nil
	}
	in.taken[name] = true
	in.packs[packName] = size
	if in.entries = append(in.entries, entries...); len(in.entries) < entriesPerRound {
		return nil
	}
	return in.applyTables()
}

func (in *intake) applyTables() error {
	if len(in.entries) == 0 {
		return nil
	}
	err := in.index().AddRemotePacks(in.packs, in.entries)
	in.packs, in.entries = map[pack.Name]int64{}, in.entries[:0]
	return err
}

// finish applies tables, then records, then bundles. So no name shows before its
// objects, and a poll goes on seeing news until all is applied.
func (in *intake) finish(s *SyncResult) error {
	if err := in.applyTables(); err != nil {
		return err
	}
	if err := in.forgetLost(s); err != nil {
		return err
	}
	writer := in.index().Writer()
	slices.SortFunc(in.records, func(a, b pendingRecord) int { return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.name, b.name)) })
	for _, record := range in.records {
		if err := writer.ApplyRemoteRecord(record.name, record.size, record.Record); err != nil {
			return err
		}
	}
	if err := in.noteBundles(writer, s); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(in.flaws)) {
		s.Flaws = append(s.Flaws, Flaw{name, in.flaws[name].Error()})
	}
	return writer.Flush()
}

// forgetLost drops packs one by one, but what a record has said cannot be taken back.
func (in *intake) forgetLost(s *SyncResult) error {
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
	return in.index().ForgetRemotePacks(gone)
}

// noteBundles leaves out a damaged one, so that each sync reads and reports it.
func (in *intake) noteBundles(writer *tables.Writer, s *SyncResult) (err error) {
	for bundle, members := range s.members {
		_, isListed := s.bundles[bundle]
		_, isNew := in.bundles[bundle]
		if !isListed || in.flaws[bundle] != nil {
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
