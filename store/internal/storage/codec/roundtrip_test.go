package codec

import (
	"bytes"
	"flag"
	"os"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/store/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	flag.Set("rapid.seed", "1")
	flag.Set("rapid.checks", strconv.Itoa(testenv.Count(400, 40)))
	flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var anySize = rapid.OneOf(rapid.IntRange(0, 300), rapid.IntRange(0, 9000),
	rapid.IntRange(FrameSize-9, FrameSize+9), rapid.IntRange(0, 3*FrameSize))

// drawBytes strings together stretches of the kinds of data that the encoder tells apart.
func drawBytes(t *rapid.T, size int) []byte {
	var raw []byte
	for len(raw) < size {
		n := size - len(raw)
		if rapid.Bool().Draw(t, "cut") {
			n = rapid.IntRange(1, n).Draw(t, "stretch")
		}
		seed := rapid.Uint64().Draw(t, "seed")
		part := noise(seed, n)
		switch rapid.IntRange(0, 5).Draw(t, "kind") {
		case 0:
			hint := rapid.SampledFrom(floatHints).Draw(t, "type")
			part = pack(normal(seed, n/widthOf(hint)+1), hint)
		case 1:
			part = coarsen(pack(normal(seed, n/4+1), F32), rapid.IntRange(0, 31).Draw(t, "bits"))
		case 2:
			fill(part, byte(seed))
		case 3:
			period := rapid.IntRange(1, n).Draw(t, "period")
			part = bytes.Repeat(part[:period], n/period+1)
		case 4:
			r, odds := newRand(seed), rapid.IntRange(2, 5000).Draw(t, "odds")
			for i := range part {
				if r.IntN(odds) > 0 {
					part[i] = byte(seed)
				}
			}
		}
		raw = append(raw, part[:n]...)
	}
	return raw
}

func drawHint(t *rapid.T) Hint { return Hint(rapid.IntRange(0, int(F8E5M2)+1).Draw(t, "hint")) }

func TestAnyBytesComeBackUnderAnyHint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw := drawBytes(t, anySize.Draw(t, "size"))
		roundTrip(t, raw, drawHint(t), nil)
	})
}

func TestAnyBytesComeBackAgainstAnyBase(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw, hint := drawBytes(t, anySize.Draw(t, "size")), drawHint(t)
		base := append([]byte{}, drawBytes(t, len(raw))...)
		step := rapid.SampledFrom([]int{1, 2, 4, 8, 1000}).Draw(t, "step")
		reach := rapid.SampledFrom([]byte{0, 1, 7, 255}).Draw(t, "reach")
		for i := range rapid.SampledFrom([]int{len(raw), len(raw) / 2, 0}).Draw(t, "related") {
			change := base[i] & reach
			if base[i] = raw[i]; i%step == 0 {
				base[i] += change
			}
		}
		roundTrip(t, raw, hint, base)
	})
}
