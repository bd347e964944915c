package codec

import (
	"crypto/subtle"
	"math"
	"slices"
)

const (
	// A sample is made of short runs, each of whole elements.
	runSize = 64

	planeSampleSize = 2 << 10
	frameSampleSize = 4 << 10
	// No histogram foretells how well codes are predicted, so this much is encoded.
	codeSampleSize = 32 << 10

	// A delta costs a second decode on every read, so it has to save a tenth.
	maxDeltaShare = 0.9
)

// sample fills buf with runs from all over src, or returns src if it fits.
// Which runs it takes depends only on the two lengths.
func sample(buf, src []byte) []byte {
	if len(src) <= len(buf) {
		return src
	}
	runs := len(buf) / runSize
	stride := len(src) / runs
	for i := range runs {
		at := (i*stride + jitter(i, stride-runSize)) &^ (maxWidth - 1)
		*(*[runSize]byte)(buf[i*runSize:]) = [runSize]byte(src[at:])
	}
	return buf
}

// jitter is an offset below limit for the ith probe, which keeps probes from
// all falling in one column of a matrix. Stored sketches depend on it.
func jitter(i, limit int) int { return int(uint64(uint32(i)*0x9e3779b9) * uint64(limit) >> 32) }

// statistics describe a plane, going by a sample.
type statistics struct {
	entropy     float32 // bits a byte
	common      byte    // the most frequent
	sparse      bool    // common is most of the plane, or comes in runs
	low         byte    // the start of the fullest window of nibbles
	windowShare float32
}

var xLog2x = func() (t [planeSampleSize + 1]float32) {
	for x := 1; x < len(t); x++ {
		t[x] = float32(float64(x) * math.Log2(float64(x)))
	}
	return t
}()

// A tally counts up to a frame of bytes in four parts. With one, each count of a repeated byte would wait for the last.
type tally [4][256]uint16

func (t *tally) add(data []byte) {
	for ; len(data) >= 8; data = data[8:] {
		t[0][data[0]]++
		t[1][data[1]]++
		t[2][data[2]]++
		t[3][data[3]]++
		t[0][data[4]]++
		t[1][data[5]]++
		t[2][data[6]]++
		t[3][data[7]]++
	}
	for _, b := range data {
		t[0][b]++
	}
}

func survey(plane []byte) (s statistics) {
	if len(plane) == 0 {
		return s
	}
	var buf [planeSampleSize]byte
	seen := sample(buf[:], plane)
	var counts tally
	counts.add(seen)
	var sum float32
	var symbols, most, inWindow, mostInWindow uint16
	total := &counts[0]
	for b := range 256 {
		total[b] += counts[1][b] + counts[2][b] + counts[3][b]
		sum += xLog2x[total[b]]
		symbols += min(total[b], 1)
		if total[b] > most {
			most, s.common = total[b], byte(b)
		}
		if inWindow += total[b]; b >= escape {
			inWindow -= total[b-escape]
		}
		if inWindow > mostInWindow {
			mostInWindow, s.low = inWindow, byte(max(0, b+1-escape))
		}
	}
	inRuns := countInRuns(seen, s.common)
	s.sparse = int(most) > len(seen)/2 || inRuns > int(most)/2
	left := len(seen)
	if s.sparse {
		// The marks of a run, such as a row that training never touched, are nearly free.
		free := inRuns * 63 / 64
		sum += xLog2x[int(most)-free] - xLog2x[most]
		left -= free
	}
	n := float32(len(seen))
	// A sample looks more orderly than its source: this is Miller's correction.
	bias := float32(symbols-1) / (2 * math.Ln2)
	s.entropy = (xLog2x[left] - sum + bias) / n
	s.windowShare = float32(mostInWindow) / n
	return s
}

// countInRuns counts the bytes in words that hold nothing but b.
func countInRuns(seen []byte, b byte) (n int) {
	for ; len(seen) >= 8; seen = seen[8:] {
		if le.Uint64(seen) == uint64(b)*0x0101010101010101 {
			n += 8
		}
	}
	return n
}

// codedSize estimates what a plane of n bytes takes once coded.
func (s statistics) codedSize(n int) int { return min(n, int(s.entropy*float32(n)/8)) }

// planesSize estimates what a frame of size bytes takes, from a sample of it.
func (e *encoder) planesSize(seen []byte, l layout, size int) int {
	width := l.width()
	planes := split(e.planes[:], seen[:len(seen)-len(seen)%width], l, e.spare[:])
	total := width + size%width
	for _, plane := range planes[:width] {
		total += survey(plane).codedSize(size / width)
	}
	return total
}

// Estimate returns about how many bytes raw takes with the help of base, which fits it.
func Estimate(raw []byte, hint Hint, base Base) (size int) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	if base.To.IsQuantized() {
		seen := raw[:min(len(raw), codeSampleSize)]
		appendFrame := e.quantizedFrames(seen, base)
		e.trial = appendFrame(e.trial[:0], seen, 0)
		return len(e.trial) * len(raw) / max(len(seen), 1)
	}
	for i := range frameCount(len(raw)) {
		frame := frameOf(raw, i)
		sizes := e.frameSizes(frame, e.predict(base, i*FrameSize, len(frame)), hint)
		size += slices.Min(sizes[:])
	}
	return size
}

// planDelta chooses each frame's predictor, or returns nil if the object
// should stand alone.
func (e *encoder) planDelta(raw []byte, hint Hint, base []byte) []predictor {
	plan := make([]predictor, frameCount(len(raw)))
	var aloneTotal, bestTotal int
	for i := range plan {
		sizes := e.frameSizes(frameOf(raw, i), frameOf(base, i), hint)
		for p := range codePredictor {
			if sizes[p] < sizes[plan[i]] {
				plan[i] = p
			}
		}
		aloneTotal += sizes[noPredictor]
		bestTotal += sizes[plan[i]]
	}
	overhead := TableBound(len(raw)) + maxFrameOverhead*len(plan)
	if float64(bestTotal+overhead) > maxDeltaShare*float64(aloneTotal+overhead) {
		return nil
	}
	return plan
}

// frameSizes estimates the size of a frame under each predictor of bytes.
func (e *encoder) frameSizes(raw, base []byte, hint Hint) (sizes [codePredictor]int) {
	values, residuals := hint.layouts()
	width := values.width()
	rawSeen := sample(e.residual[frameSampleSize:][:frameSampleSize], raw)
	baseSeen := sample(e.residual[2*frameSampleSize:][:frameSampleSize], base)
	residual := e.residual[:len(rawSeen)]

	subtle.XORBytes(residual, rawSeen, baseSeen)
	sizes[xorPredictor] = e.planesSize(residual, residuals, len(raw))
	difference(residual, rawSeen, baseSeen, width, unusedLowBits(raw, width))
	sizes[differencePredictor] = 1 + e.planesSize(residual, residuals, len(raw))

	sizes[noPredictor] = e.planesSize(rawSeen, values, len(raw))
	if suitsZstd(raw, hint, sizes[noPredictor]) {
		// No histogram foretells what zstd will find.
		e.trial = e.appendAlone(e.trial[:0], raw, hint, 0)
		sizes[noPredictor] = len(e.trial) - 1
	}
	return sizes
}
