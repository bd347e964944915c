package codec

import (
	"slices"

	"tensorfs/store/internal/storage/quant"
)

// Base is what an object is predicted from. For a similar object, only Source is set.
type Base struct {
	Derivation
	// Offset is where the object lies in its tensor.
	Offset int64
	// Source has bytes of the source, from SourceOffset on.
	Source       []byte
	SourceOffset int64
}

// Fits reports whether b can predict the first size bytes of the object.
func (b Base) Fits(size int) bool {
	return b.IsValid() && b.covers(0, size) && size%b.To.Width() == 0
}

func (b Base) covers(start, size int) bool {
	from, to := b.Extent(b.Offset+int64(start), size)
	if b.Order == Transposed && b.To.CountIn(b.Offset+int64(start+size)) > b.From.CountIn(to) {
		return false
	}
	return from == to || from >= b.SourceOffset && to <= b.SourceOffset+int64(len(b.Source))
}

// Values returns what the source has for the whole units among some bytes of the object, or nil if b lacks them.
func (b Base) Values(start, size int) []float32 {
	if !b.covers(start, size) {
		return nil
	}
	return b.From.Values(new(workspace).reorder(b, start, size))
}

// workspace is the memory in which a prediction is made.
type workspace struct {
	values          [4 * quant.Batch]byte
	codes           [quant.Batch]byte
	reordered, cast []byte
}

// predict returns what predicts some bytes of the object, or nil if b lacks that. It is as long as
// they are, except that for a quantized type it has the source's values of their whole units.
func (w *workspace) predict(b Base, start, size int) []byte {
	if !b.covers(start, size) {
		return nil
	}
	source := w.reorder(b, start, size)
	if b.From == b.To || b.To.IsQuantized() {
		return source
	}
	count := int(b.From.CountIn(int64(len(source))))
	w.cast = slices.Grow(w.cast[:0], size)[:count*b.To.Width()]
	if b.To == F32 {
		widening(b.From).Apply(w.cast, source)
		return w.cast
	}
	narrowing, _ := Derivation{From: F32, To: b.To, Truncates: b.Truncates}.Cast()
	for first := 0; first < count; first += quant.Batch {
		narrowing.Apply(w.cast[2*first:], b.From.asF32(&w.values, source, first, min(quant.Batch, count-first)))
	}
	return w.cast
}

// reorder returns the source's bytes for some of the object's, in their order.
func (w *workspace) reorder(b Base, offset, size int) []byte {
	start, end := b.inSource(b.Offset+int64(offset), size)
	if start == end {
		return nil
	}
	if b.Order == SameOrder {
		return b.Source[start-b.SourceOffset : end-b.SourceOffset]
	}
	w.reordered = slices.Grow(w.reordered[:0], int(end-start))[:end-start]
	if b.Order == Transposed {
		width := b.From.Width()
		transpose(w.reordered, b.Source, int(start)/width, int(b.Rows), int(b.Columns), width)
		return w.reordered
	}
	b.eachRun(start, end, func(to, from, size int64) { copy(w.reordered[to:], b.Source[from-b.SourceOffset:][:size]) })
	return w.reordered
}

// transpose fills dst with the elements from first on of a matrix with so many rows and columns. src is its transpose.
func transpose(dst, src []byte, first, rows, columns, width int) {
	// A strip takes from so few lines of src that they stay cached from one row to the next.
	const strip = 32
	end := first + len(dst)/width
	for left := 0; left < columns; left += strip {
		for row := first / columns; row*columns < end; row++ {
			from, to := max(row*columns+left, first), min(row*columns+min(left+strip, columns), end)
			if from < to {
				gatherStrided(dst[(from-first)*width:(to-first)*width], src[((from-row*columns)*rows+row)*width:], rows*width, width)
			}
		}
	}
}

func gatherStrided(dst, src []byte, stride, width int) {
	switch width {
	case 4:
		for at := 0; len(dst) >= 4; dst, at = dst[4:], at+stride {
			le.PutUint32(dst, le.Uint32(src[at:]))
		}
	case 2:
		for at := 0; len(dst) >= 2; dst, at = dst[2:], at+stride {
			le.PutUint16(dst, le.Uint16(src[at:]))
		}
	default:
		for i := range dst {
			dst[i] = src[i*stride]
		}
	}
}
