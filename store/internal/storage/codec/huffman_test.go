package codec

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/huff0"
	"pgregory.net/rapid"
)

// skewedPlane has bytes from low on, of which each is rarer than the one before by a factor that spread sets.
func skewedPlane(seed uint64, size, low, symbols int, spread float64) []byte {
	random, plane := rand.New(rand.NewPCG(seed, 0)), make([]byte, size)
	for i := range plane {
		plane[i] = byte(low + int(random.ExpFloat64()*spread)%symbols)
	}
	return plane
}

func TestHuffmanStreamsAreThoseOfHuff0(t *testing.T) {
	var h huffmanEncoder
	rapid.Check(t, func(t *rapid.T) {
		plane := skewedPlane(rapid.Uint64().Draw(t, "seed"), rapid.IntRange(minVectorHuffman, FrameSize).Draw(t, "size"),
			rapid.IntRange(0, 255).Draw(t, "low"), rapid.IntRange(1, 256).Draw(t, "symbols"), math.Exp2(float64(rapid.IntRange(-3, 9).Draw(t, "spread"))))
		want, _, _ := huff0.Compress4X(plane, nil)
		if got := h.compress(plane); !bytes.Equal(got, want) && (want != nil || len(got) < len(plane)) {
			t.Fatalf("%d bytes differ from the %d of huff0", len(got), len(want))
		}
	})
}

func BenchmarkHuffman(b *testing.B) {
	var h huffmanEncoder
	plane := skewedPlane(1, FrameSize, 0, 32, 12)
	b.SetBytes(FrameSize)
	var dst []byte
	for b.Loop() {
		dst = h.appendPlane(dst[:0], plane)
	}
}
