package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/naming"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/shipment"
	"tensorfs/store/internal/tables"
)

// clockSlack is how far a pusher's clock may be off before its records wait for the hourly listing.
const clockSlack = 5 * time.Minute

var errStale = errors.New("the remote has lost objects")

// flaws are the objects of a remote that a sync has passed over.
type flaws struct {
	// A pack matters only if something needs it, and a record always.
	packs, records []string
}

// sync brings the index up to date. Unless thorough, it lists only the latest
// records when none of them is new, and callers that wait together share a sync.
func (m *mirror) sync(ctx context.Context, thorough bool) (flaws, error) {
	asked := time.Now()
	m.syncing.Lock()
	defer m.syncing.Unlock()
	if !thorough && m.synced.After(asked) {
		return flaws{}, nil
	}
	if !thorough && m.failed.at.After(asked) {
		return flaws{}, m.failed.err
	}
	start := time.Now()
	found, err := m.syncOnce(ctx, thorough)
	if errors.Is(err, errStale) || errors.Is(err, tables.ErrMissing) || errors.Is(err, tables.ErrCorrupt) {
		if err = m.reset(); err == nil {
			found, err = m.syncOnce(ctx, true)
		}
	}
	if err != nil {
		m.failed = outage{err, time.Now()}
		return found, err
	}
	m.synced = start
	return found, nil
}

// survey compares a remote with its mirror. Both maps give the sizes of objects by name.
type survey struct{ applied, listed map[string]int64 }

func (m *mirror) syncOnce(ctx context.Context, thorough bool) (found flaws, err error) {
	// Records are listed before tables, since a push writes them after.
	s := survey{map[string]int64{}, map[string]int64{}}
	if err := m.surveyRecords(ctx, thorough, s); err != nil {
		return found, err
	}
	records := slices.DeleteFunc(slices.Sorted(maps.Keys(s.listed)), func(name string) bool {
		return s.applied[name] > 0 || !shipment.IsRecord(name)
	})
	if len(records) == 0 && !thorough {
		return found, m.follow()
	}
	if err := m.surveyPacks(ctx, s); err != nil {
		return found, err
	}
	format, err := m.readFormat(ctx)
	if err != nil {
		return found, err
	}
	m.format.Store(int64(format))
	for name, size := range s.applied {
		table := strings.Replace(name, shipment.Packs, shipment.Tables, 1)
		if s.listed[name] != size || s.listed[table] == 0 {
			return found, errStale
		}
	}
	if found.packs, err = m.applyTables(ctx, s); err != nil {
		return found, err
	}
	if found.records, err = m.applyRecords(ctx, records, s.listed); err != nil {
		return found, err
	}
	return found, m.follow()
}

// surveyUnder reads what is applied before it lists, so that whatever another
// process applies meanwhile does not look lost.
func (m *mirror) surveyUnder(ctx context.Context, prefix string, s survey) error {
	applied, err := m.theirs.Seen(prefix)
	if err != nil {
		return err
	}
	maps.Copy(s.applied, applied)
	listed, err := m.list(ctx, prefix)
	maps.Copy(s.listed, listed)
	return err
}

func (m *mirror) surveyRecords(ctx context.Context, all bool, s survey) error {
	now := time.Now()
	if all || now.Sub(m.listedAll) > time.Hour {
		if err := m.surveyUnder(ctx, shipment.Records, s); err != nil {
			return err
		}
		m.listedAll = now
		return nil
	}
	for hour := m.synced.Add(-clockSlack).Truncate(time.Hour); hour.Before(now.Add(clockSlack)); hour = hour.Add(time.Hour) {
		if err := m.surveyUnder(ctx, shipment.RecordsOf(hour), s); err != nil {
			return err
		}
	}
	return nil
}

// surveyPacks lists tables before packs, since a push writes them after.
func (m *mirror) surveyPacks(ctx context.Context, s survey) error {
	applied, err := m.theirs.Seen(shipment.Packs)
	if err != nil {
		return err
	}
	maps.Copy(s.applied, applied)
	for _, prefix := range []string{shipment.Tables, shipment.Packs} {
		listed, err := m.list(ctx, prefix)
		if err != nil {
			return err
		}
		maps.Copy(s.listed, listed)
	}
	return nil
}

// newTables returns the pack of each table that has not been applied.
func (s survey) newTables() map[string]pack.Name {
	packs := map[string]pack.Name{}
	for table := range s.listed {
		digits, isTable := strings.CutPrefix(table, shipment.Tables)
		var name pack.Name
		if isTable && name.UnmarshalText([]byte(digits)) == nil && s.applied[name.Path()] == 0 {
			packs[table] = name
		}
	}
	return packs
}

func (m *mirror) applyTables(ctx context.Context, s survey) (problems []string, err error) {
	x := m.current.Load().index
	writer := x.Writer()
	// rivals are deltas for chunks that the index has as deltas against another base.
	var rivals []pack.Entry
	replaces := func(entry pack.Entry, indexed pack.Location) (bool, error) {
		if blobs.Depth(entry.Location) < blobs.Depth(indexed) {
			return true, nil
		}
		if indexed.IsDelta() && indexed.Base != entry.Base {
			rivals = append(rivals, entry)
		}
		return false, nil
	}
	packs := s.newTables()
	if err := m.getAll(ctx, slices.Sorted(maps.Keys(packs)), s.listed, func(table string, data []byte) error {
		name := packs[table]
		size := s.listed[name.Path()]
		entries, ok := pack.ParseTable(name, data, size)
		if !ok {
			problems = append(problems, fmt.Sprintf("%v: %s or its table is damaged or missing", m.remote, name.Path()))
			return nil
		}
		return writer.AddRemotePack(name, size, entries, replaces)
	}); err != nil {
		return problems, err
	}
	if err := writer.Flush(); err != nil {
		return problems, err
	}
	// Of two deltas for one chunk, one may have lost its base.
	for _, rival := range rivals {
		usable, err := m.locate.Has(rival.Key)
		if err == nil && !usable {
			err = x.UseCopy(rival)
		}
		if err != nil {
			return problems, err
		}
	}
	return problems, nil
}

func (m *mirror) applyRecords(ctx context.Context, names []string, sizes map[string]int64) (problems []string, err error) {
	records := map[string]*shipment.Record{}
	if err := m.getAll(ctx, names, sizes, func(name string, data []byte) error {
		record, err := decodeRecord(name, data)
		if err != nil {
			problems = append(problems, fmt.Sprintf("%v: %s is damaged (%v): delete it, and push again from the store that wrote it", m.remote, name, err))
			return nil
		}
		records[name] = record
		return nil
	}); err != nil {
		return nil, err
	}
	byTime := func(a, b string) int { return cmp.Or(cmp.Compare(records[a].Time, records[b].Time), cmp.Compare(a, b)) }
	writer := m.current.Load().index.Writer()
	for _, name := range slices.SortedFunc(maps.Keys(records), byTime) {
		if err := writer.ApplyShipment(name, sizes[name], records[name]); err != nil {
			return nil, err
		}
	}
	return problems, writer.Flush()
}

// decodeRecord also refuses the names and keys that a store would.
func decodeRecord(name string, data []byte) (*shipment.Record, error) {
	record, err := shipment.Decode(name, data)
	if err != nil {
		return nil, err
	}
	for _, model := range record.Names {
		if err := naming.Check(model.Name); err != nil {
			return nil, err
		}
	}
	for _, item := range record.Items {
		if err := tables.CheckItemKey(item.Kind, item.Key); err != nil {
			return nil, err
		}
	}
	return record, nil
}
