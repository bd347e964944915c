package pack

import (
	"bytes"
	"slices"
	"testing"

	"tensorfs/store/internal/storage/object"
)

// FuzzParseTable builds a pack from a recipe, since no random table has the right checksums.
func FuzzParseTable(f *testing.F) {
	f.Add([]byte{1, 0, 0, 10, 1, 7, 0, 20, 2, 0, 3, 5}, []byte{}, uint16(0))
	f.Add([]byte{2, 1, 0, 1, 9, 0, 0, 0}, []byte(magic), uint16(30))
	f.Fuzz(func(t *testing.T, recipe, patch []byte, at uint16) {
		b, plausible := NewBuilder(nil), true
		for r := range slices.Chunk(recipe[:len(recipe)&^3], 4) {
			header := Header{Key: object.Key{Kind: object.Kind(r[0])}, Sketch: make([]uint64, r[2])}
			if r[1] > 0 {
				header.Delta = Delta{Base: object.ID{r[1]}, Depth: 1 + r[1]%3}
			}
			b.Add(header, make([]byte, r[3]))
			plausible = plausible && isPlausible(Entry{header, Location{Delta: header.Delta}})
		}
		entries, size, ok := ParseTable(b.Name, b.Table)
		if ok != (plausible && len(b.Data) > 0) || ok && (len(entries) != len(recipe)/4 || size != int64(len(b.Data))) {
			t.Fatalf("got %d entries in %d bytes, %v", len(entries), size, ok)
		}
		entries, _, _ = ParseTable(b.Name, slices.Insert(b.Table, min(int(at), len(b.Table)), patch...))
		for _, entry := range entries {
			if found, err := EntryAt(bytes.NewReader(b.Data), entry.Location); err != nil || found.Key != entry.Key {
				t.Fatalf("the pack does not have %+v", entry)
			}
		}
	})
}
