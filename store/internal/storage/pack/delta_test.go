package pack

import (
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
		baseHex + "0101":             {Base: base, Depth: 1, Cast: codec.RoundToBF16},
		baseHex + "0303" + secondHex: {Base: base, Second: second, Depth: 3, Cast: codec.RoundToF16},
		baseHex + "0105" + "00000800" + "00001000": {Base: base, Depth: 1, Cast: codec.WidenBF16, Skip: 1 << 19, BaseSize: 1 << 20},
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

func TestADeltaThatCannotBeIsRefused(t *testing.T) {
	for _, rest := range []string{"00", "0000", "0107", "0105" + "00000000" + "01001000"} {
		encoded, _ := hex.DecodeString(strings.Repeat("01", 32) + rest)
		if delta, ok := decodeDelta(encoded); ok {
			t.Errorf("%s gives %+v", rest, delta)
		}
	}
}
