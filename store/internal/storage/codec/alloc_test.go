//go:build !race

// The race detector makes sync.Pool drop items.

package codec

import "testing"

func TestADerivedFrameDoesNotAllocate(t *testing.T) {
	for i, g := range derivedGoldens {
		encoded, base := derivedGolden(t, i)
		dst := make([]byte, 0, FrameSize)
		if n := testing.AllocsPerRun(20, func() { _, _ = Decode(dst, testID, encoded, base) }); n != 0 {
			t.Errorf("%s: %v allocations a frame", g.name, n)
		}
	}
}

func TestDecodeFrameDoesNotAllocate(t *testing.T) {
	for _, g := range decodeGoldens(t)[1:] {
		table, _ := ParseTable(g.encoded)
		dst := make([]byte, table.rawSize(0))
		start, end := table.Frame(0)
		n := testing.AllocsPerRun(20, func() {
			if err := table.DecodeFrame(dst, testID, 0, g.encoded[start:end], Base{Source: g.base}); err != nil {
				t.Fatal(err)
			}
		})
		if n != 0 {
			t.Errorf("%s: %v allocations a frame", g.name, n)
		}
	}
}
