package pack

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// docs/store-format.md has these too.
func TestDeltaEncodings(t *testing.T) {
	base, second := object.ID{1}, object.ID{2}
	baseHex, secondHex := "01"+strings.Repeat("00", 31), "02"+strings.Repeat("00", 31)
	for want, delta := range map[string]Delta{
		"":                           {},
		baseHex:                      {Base: base, Depth: 1},
		baseHex + "0200":             {Base: base, Depth: 2},
		baseHex + "0101":             {Base: base, Depth: 1, Derivation: codec.RoundToBF16.Derivation()},
		baseHex + "0303" + secondHex: {Base: base, more: string(second[:]), Depth: 3, Derivation: codec.RoundToF16.Derivation()},
		baseHex + "0105" + "00000800" + "00001000": {Base: base, Depth: 1, Derivation: codec.WidenBF16.Derivation(), Index: 1, BaseSize: 1 << 20},
		baseHex + "02ff" + "03110001" + "40000000" + "00020000" + "07000000" + secondHex + baseHex: Delta{
			Depth: 2, Index: 7, Derivation: codec.Derivation{From: codec.BF16, To: codec.Q4K, Order: codec.Interleaved, Rows: 64, Columns: 512},
		}.WithBases(base, second, base),
	} {
		encoded := delta.appendTo(nil)
		if got := hex.EncodeToString(encoded); got != want {
			t.Errorf("%+v is %s", delta, got)
		}
		if got, ok := decodeDelta(encoded); got != delta || !ok {
			t.Errorf("%s is %+v", want, got)
		}
		if at := (Location{Pack: Name{1}, Offset: 2, Length: 3, Delta: delta}); DecodeLocation(at.Encode()) != at {
			t.Errorf("the index loses %+v", at)
		}
	}
}

func TestAHeaderHoldsAnyNumberOfBases(t *testing.T) {
	b, bases := NewBuilder(nil), []object.ID{}
	var want []Header
	for len(bases) < MaxBases {
		bases = append(bases, object.ID{byte(len(bases) + 1)})
		delta := Delta{Depth: 1, Derivation: codec.Derivation{From: codec.F32, To: codec.Q2K}}.WithBases(bases...)
		want = append(want, Header{Key: object.ChunkKey(object.ID{9}), Delta: delta})
		b.Add(want[len(want)-1], []byte("encoded"))
	}
	contents, err := Scan(b.Name, bytes.NewReader(b.Data), int64(len(b.Data)))
	if err != nil || len(contents.Entries) != MaxBases {
		t.Fatalf("%d entries, error %v", len(contents.Entries), err)
	}
	for i, entry := range contents.Entries {
		if again, err := EntryAt(bytes.NewReader(b.Data), entry.Location); err != nil || again.Delta != want[i].Delta || again.Sketch != nil {
			t.Errorf("%d bases give %+v, error %v", i+1, again, err)
		}
	}
}

func TestADeltaThatCannotBeIsRefused(t *testing.T) {
	for _, rest := range []string{"00", "0000", "0107", "0105" + "00000000" + "01001000", "0105", "01ff", "01ff" + "03110001" + strings.Repeat("00", 12)} {
		encoded, _ := hex.DecodeString(strings.Repeat("01", 32) + rest)
		if delta, ok := decodeDelta(encoded); ok {
			t.Errorf("%s gives %+v", rest, delta)
		}
	}
}
