package tables

import (
	"fmt"
	"slices"
	"testing"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// madeUp returns objects of all kinds but snapshots, of which some chunks are deltas.
func madeUp(from, to int) (entries []pack.Entry) {
	for i := from; i < to; i++ {
		kind := []object.Kind{object.KindChunk, object.KindChunk, object.KindSpan, object.KindLayout}[i%4]
		key := object.KeyOf(kind, fmt.Append(nil, i))
		at := pack.Location{Pack: pack.Name{byte(i % 7), 1}, Offset: int64(i) * 100, Length: int64(i) + 1}
		if i%8 == 1 {
			at.Base, at.Depth = entries[len(entries)-1].Key.ID, uint8(1+i%3)
		}
		entries = append(entries, pack.NewEntry(key, at))
	}
	return entries
}

func addAll(x *Index, entries []pack.Entry) {
	w := x.Writer()
	for _, entry := range entries {
		must(0, w.AddObject(entry, 1, nil, nil))
	}
	must(0, w.Flush())
}

func TestObjectListFindsWhatTheIndexHas(t *testing.T) {
	for _, count := range []int{0, 8, 4 * BatchSize, 4*BatchSize + 8} {
		x := must(InMemory(nil))
		must(0, x.ChangeState(func(*State) {}))
		early, late := madeUp(0, count), madeUp(count, count+8)
		lost := pack.Entry{Header: pack.Header{Key: object.SnapshotKey(object.ID{0xff})}}
		addAll(x, early)
		list := must(x.ListObjects(t.Context()))
		addAll(x, late)

		entries := slices.Concat(late, early, []pack.Entry{lost})
		var keys []object.Key
		for _, entry := range entries {
			keys = append(keys, entry.Key)
		}
		locations, numbers := must(list.Locate(keys...)), map[int]bool{}
		for i, entry := range entries {
			number := list.Number(entry.Key)
			if numbers[number] = true; locations[i] != entry.Location || list.At(number) != entry.Location {
				t.Fatalf("%v lies at %+v, but is located at %+v and listed at %+v", entry.Key, entry.Location, locations[i], list.At(number))
			}
		}
		if len(numbers) != len(entries) || list.Len() != len(entries) {
			t.Errorf("%d objects have %d numbers of %d", len(entries), len(numbers), list.Len())
		}
	}
}
