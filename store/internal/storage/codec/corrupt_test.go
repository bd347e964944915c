package codec

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"testing"

	"tensorfs/store/internal/testutil/testenv"
)

func wantCorrupt(t *testing.T, what string, id [32]byte, encoded, base []byte) {
	t.Helper()
	if got, err := Decode([]byte("kept"), id, encoded, Base{Source: base}); !errors.Is(err, ErrCorrupt) || string(got) != "kept" {
		t.Fatalf("%s: %d bytes, error %v", what, len(got), err)
	}
}

func TestAFlippedBitNeverGivesOtherBytes(t *testing.T) {
	stride := testenv.Strides()
	for _, g := range decodeGoldens(t) {
		var got []byte
		for bit := 0; bit < 8*len(g.encoded); bit += stride() * (1 + bit/1024*2) {
			g.encoded[bit/8] ^= 1 << (bit % 8)
			var err error
			got, err = Decode(got[:0], testID, g.encoded, Base{Source: g.base})
			if !errors.Is(err, ErrCorrupt) && !bytes.Equal(got, g.raw) {
				t.Fatalf("%s, bit %d: other bytes, error %v", g.name, bit, err)
			}
			g.encoded[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestCutPaddedOrZeroedEncodingsFail(t *testing.T) {
	for _, g := range decodeGoldens(t) {
		for n := range g.encoded {
			wantCorrupt(t, g.name+" cut", testID, g.encoded[:n], g.base)
		}
		wantCorrupt(t, g.name+" padded", testID, append(g.encoded, 0), g.base)
		wantCorrupt(t, g.name+" zeroed", testID, make([]byte, len(g.encoded)), g.base)
	}
}

func TestCutFramesFail(t *testing.T) {
	stride := testenv.Strides()
	for _, g := range decodeGoldens(t)[1:] {
		table, err := ParseTable(g.encoded)
		if err != nil {
			t.Fatal(err)
		}
		dst := make([]byte, table.rawSize(0))
		start, end := table.Frame(0)
		for n := start; n < end; n += stride() {
			if err := table.DecodeFrame(dst, testID, 0, g.encoded[start:n], Base{Source: g.base}); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("%s cut at %d: error %v", g.name, n, err)
			}
		}
	}
}

func TestWrongIDOrBaseFails(t *testing.T) {
	for _, g := range decodeGoldens(t)[1:] {
		wantCorrupt(t, g.name+" under another ID", [32]byte{1}, g.encoded, g.base)
		if g.base != nil {
			for _, base := range [][]byte{nil, {}, g.base[1:], g.raw} {
				wantCorrupt(t, g.name+" on another base", testID, g.encoded, base)
			}
		}
	}
}

func TestAFrameFailsInAnotherPlace(t *testing.T) {
	encoded, _ := roundTrip(t, make([]byte, 257*FrameSize), BF16, nil)
	table, err := ParseTable(encoded)
	if err != nil {
		t.Fatal(err)
	}
	start, end := table.Frame(0)
	for _, i := range []int{-1, 1, 256, 257} {
		if err := table.DecodeFrame(make([]byte, FrameSize), testID, i, encoded[start:end], Base{}); !errors.Is(err, ErrCorrupt) {
			t.Errorf("frame 0 as frame %d: error %v", i, err)
		}
	}
}

func TestAStatedSizeAloneAllocatesLittle(t *testing.T) {
	encoded := make([]byte, TableBound(maxSize))
	for i := range frameCount(maxSize) {
		encoded = append(encoded, 0, 0, 0, 0, byte(planes1), constantPlane, 0)
		putFrameEnd(encoded, i)
	}
	sealTable(encoded, maxSize)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	wantCorrupt(t, "1 GiB of bad frames", testID, encoded, nil)
	runtime.ReadMemStats(&after)
	if n := after.TotalAlloc - before.TotalAlloc; n > 8<<20 {
		t.Errorf("allocated %d bytes", n)
	}
}

func TestTheSelfCheckComparesBytes(t *testing.T) {
	raw := noise(1, 100)
	encoded, _ := roundTrip(t, raw, Packed, nil)
	raw[99]++
	if new(encoder).decodesTo(encoded, testID, raw, Base{}) {
		t.Error("an encoding of other bytes passed")
	}
}

func FuzzDecode(f *testing.F) {
	for _, g := range decodeGoldens(f) {
		f.Add(g.encoded, g.base)
	}
	f.Fuzz(func(t *testing.T, encoded, base []byte) {
		raw, err := Decode(nil, testID, encoded, Base{Source: base})
		if err != nil && !errors.Is(err, ErrCorrupt) || err == nil && len(raw) != int(le.Uint32(encoded)) {
			t.Fatalf("%d bytes, error %v", len(raw), err)
		}
	})
}

// FuzzFrameBody reaches past the checksums, which stop nearly all of FuzzDecode's inputs.
func FuzzFrameBody(f *testing.F) {
	for _, g := range decodeGoldens(f)[1:] {
		table, _ := ParseTable(g.encoded)
		start, end := table.Frame(0)
		f.Add(uint32(table.rawSize(0)-1), g.encoded[start+4], g.encoded[start+5:end])
	}
	// The deepest nesting, with every byte an exception.
	f.Add(uint32(FrameSize-1), byte(planes1), []byte{sparsePlane, 0, constantPlane, 255, nibblePlane, 0, constantPlane, 255, constantPlane, 1})
	d, base := decoders.Get().(*decoder), noise(1, FrameSize)
	f.Fuzz(func(t *testing.T, last uint32, method byte, body []byte) {
		size := int(last%FrameSize) + 1
		base, given := base[:size], bytes.Clone(body)
		first, second := make([]byte, size+64), slices.Repeat([]byte{255}, size)
		if len(body) == 0 {
			return
		}
		ok := d.decodeBody(first[:size], method, body, Base{Source: base}, 0)
		if !isConstant(first[size:]) || first[size] != 0 || !bytes.Equal(body, given) {
			t.Fatal("wrote outside dst")
		}
		if ok && (!d.decodeBody(second, method, body, Base{Source: base}, 0) || !bytes.Equal(first[:size], second)) {
			t.Fatal("the result depends on what dst held")
		}
	})
}

func FuzzRoundTrip(f *testing.F) {
	for hint := range F8E5M2 + 1 {
		f.Add(pack(normal(1, 100), hint), []byte{1, 0, 0, 0}, uint8(hint), uint8(30*hint))
	}
	f.Fuzz(func(t *testing.T, pattern, change []byte, hint, copies uint8) {
		raw := bytes.Repeat(pattern[:min(len(pattern), 2000)], 1+int(copies))
		roundTrip(t, raw, Hint(hint), nil)
		base := append([]byte{}, raw...)
		for i := range min(len(base), 300*len(change)) {
			base[i] += change[i%len(change)]
		}
		roundTrip(t, raw, Hint(hint), base)
		Sketch(raw, Hint(hint))
	})
}
