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

type applier interface {
	ApplyRecord(*journal.Record, []byte) error
	Flush() error
}

func oneByOne(w *Writer) applier { return w }
func folded(w *Writer) applier   { return w.Fold() }

// applyAll makes a record of each change.
func applyAll(t *testing.T, how func(*Writer) applier, changes []journal.NameChange) *Index {
	x, err := InMemory(nil)
	if err != nil {
		t.Fatal(err)
	}
	a := how(x.Writer())
	for i := range changes {
		if err := a.ApplyRecord(&journal.Record{Number: uint64(i + 1), Time: int64(i), Names: changes[i : i+1]}, nil); err != nil {
			t.Fatal(err)
		}
	}
	if err := a.Flush(); err != nil {
		t.Fatal(err)
	}
	return x
}

func TestFoldGivesTheRowsOfSingleRecords(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 1))
		changes := make([]journal.NameChange, 1+random.IntN(60))
		for i := range changes {
			change := journal.NameChange{Name: []string{"a", "b/1", "b/2"}[random.IntN(3)], Times: journal.Times{Changed: random.Int64N(100)}}
			change.AddedIn = random.Uint64N(3)
			for range random.IntN(4) {
				change.Remove = append(change.Remove, object.ID{byte(random.IntN(3))})
			}
			for range random.IntN(3) {
				snapshot := byte(random.IntN(3))
				change.Add = append(change.Add, journal.Version{
					Counter: 1 + random.Uint64N(5), Snapshot: object.ID{snapshot}, Layout: object.ID{snapshot, byte(random.IntN(2))}, Time: int64(i),
				})
			}
			changes[i] = change
		}
		want, got := applyAll(t, oneByOne, changes), applyAll(t, folded, changes)
		for _, table := range []index.Bucket{metaTable, nameTable, retiredTable, snapshotTable, holdTable, recordTable} {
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
		changes := make([]journal.NameChange, versions)
		for i := range changes {
			id := object.ID{byte(i), byte(i >> 8)}
			changes[i] = journal.NameChange{Name: "a", Add: []journal.Version{{Counter: uint64(i + 1), Snapshot: id, Layout: id}}}
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		applyAll(t, folded, changes)
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	if few, many := allocations(500), allocations(2000); many > 6*few {
		t.Errorf("500 versions take %d allocations, and 2,000 take %d", few, many)
	}
}
