package tables

import (
	"math/rand/v2"
	"reflect"
	"runtime"
	"testing"

	"tensorfs/index"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func oneByOne(records []*journal.Record) *Index {
	x := must(InMemory(nil))
	w := x.Writer()
	for _, record := range records {
		must(0, w.ApplyRecord(record, nil))
	}
	must(0, w.Flush())
	return x
}

// folded goes through an encoded rollup after the record numbered cut, if there is one.
func folded(records []*journal.Record, cut uint64) *Index {
	f := NewFold()
	for _, record := range records {
		if f.Apply(record); record.Number == cut {
			encoded := must((&journal.Record{Rollup: f.Rollup(nil)}).Encode())
			f = NewFold()
			f.Apply(must(journal.Decode(0, encoded)))
		}
	}
	x := must(InMemory(nil))
	w := x.Writer()
	must(0, w.PutFold(f, uint64(len(records))))
	must(0, w.Flush())
	return x
}

func randomNameChange(random *rand.Rand) journal.NameChange {
	change := journal.NameChange{Name: []string{"a", "b/1", "b/2"}[random.IntN(3)], Times: journal.Times{Changed: random.Int64N(100)}}
	change.AddedIn = random.Uint64N(3)
	change.Public = map[object.ID]journal.Public{{byte(random.IntN(3))}: make(journal.Public, random.IntN(2))}
	for range random.IntN(4) {
		change.Remove = append(change.Remove, object.ID{byte(random.IntN(3))})
	}
	for range random.IntN(3) {
		snapshot := byte(random.IntN(3))
		change.Add = append(change.Add, journal.Version{
			Counter: 1 + random.Uint64N(5), Snapshot: object.ID{snapshot}, Layout: object.ID{snapshot, byte(random.IntN(2))}, Time: random.Int64N(100),
		})
	}
	return change
}

func randomItems(random *rand.Rand) (items []journal.Item) {
	for range random.IntN(3) {
		items = append(items, journal.Item{
			Kind: []string{"k", "l"}[random.IntN(2)], Key: []string{"x", "y"}[random.IntN(2)], Value: make([]byte, random.IntN(2)),
			Layouts: []object.ID{{1}, {2}}[random.IntN(3):], Time: max(0, random.Int64N(200)-100),
		})
	}
	return items
}

func TestFoldAndRollupGiveTheRowsOfSingleRecords(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		records := make([]*journal.Record, 1+random.IntN(60))
		for i := range records {
			records[i] = &journal.Record{Number: uint64(i + 1), Time: random.Int64N(100), Removed: randomItems(random), Items: randomItems(random)}
			for j := range records[i].Removed {
				records[i].Removed[j].Through = []string{"", "x", "y"}[random.IntN(3)]
			}
			if random.IntN(4) > 0 {
				records[i].Names = append(records[i].Names, randomNameChange(random))
			}
		}
		want, got := oneByOne(records), folded(records, uint64(random.IntN(len(records)+1)))
		for _, table := range []index.Bucket{metaTable, nameTable, retiredTable, snapshotTable, holdTable, itemTable} {
			if got, want := allRows(t, got, table), allRows(t, want, table); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: %s has %q, want %q", seed, table.Name, got, want)
			}
		}
	}
}

func allRows(t *testing.T, x *Index, table index.Bucket) (rows []index.Row) {
	for row, err := range x.rows(table, nil) {
		if err != nil {
			t.Fatal(err)
		}
		rows = append(rows, row)
	}
	return rows
}

func TestFoldIsLinearInVersions(t *testing.T) {
	allocations := func(versions int) uint64 {
		records := make([]*journal.Record, versions)
		for i := range records {
			id, number := object.ID{byte(i), byte(i >> 8)}, uint64(i+1)
			records[i] = &journal.Record{Number: number, Names: []journal.NameChange{{Name: "a", Add: []journal.Version{{Counter: number, Snapshot: id, Layout: id}}}}}
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		folded(records, 0)
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	if few, many := allocations(500), allocations(2000); many > 6*few {
		t.Errorf("500 versions take %d allocations, and 2,000 take %d", few, many)
	}
}
