//go:build !race

// The race detector makes sync.Pool drop items.

package codec

import "testing"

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
