package codec

import "math"

// Derivation says how a tensor is made from another, its source. It is zero for
// a source that is only similar, and has the tensor's type and order. It goes on disk.
type Derivation struct {
	// From is the source's type, and To the tensor's.
	From, To Hint
	// Truncates is set where f32 is cut to 16 bits, not rounded.
	Truncates bool
	Order     Order
	// Columns is the length of the tensor's rows, where Order or the scales of fp8 and int8 go by it.
	// Rows counts those in a head, or all if it is transposed.
	Rows, Columns uint32
}

// Order says where a tensor's values lie in its source.
type Order uint8

// The orders. A head is a run of rows.
const (
	SameOrder Order = iota
	// Interleaved takes rows from the two halves of each head in turn, as llama.cpp does with q and k.
	Interleaved
	// Deinterleaved undoes that.
	Deinterleaved
	Transposed
	orderCount
)

// The limits of a derivation's shape.
const (
	minColumns = 16
	maxSide    = 1 << 24
)

// IsZero reports whether the source is used as it is.
func (d Derivation) IsZero() bool { return d == Derivation{} }

// Widens reports whether the tensor has more bits for each value than its source.
func (d Derivation) Widens() bool { return d.To.Bits() > d.From.Bits() }

// Narrows reports whether it has fewer.
func (d Derivation) Narrows() bool { return d.To.Bits() < d.From.Bits() }

// NeedsColumns reports whether Columns must be set. Otherwise it must not be.
func (d Derivation) NeedsColumns() bool { return d.Order != SameOrder || scalarTypes[d.To] != nil }

// IsValid reports whether d is zero, or can be carried out.
func (d Derivation) IsValid() bool { return d.IsZero() || d.hasValidTypes() && d.hasValidShape() }

func (d Derivation) hasValidTypes() bool {
	from, _ := d.From.Unit()
	to, _ := d.To.Unit()
	switch {
	case d.Truncates:
		return d.From == F32 && d.To.IsFloat() && d.To != F32
	case d.To.IsFloat():
		return d.From.IsFloat() && (d.From != d.To || d.Order != SameOrder)
	}
	return d.To.IsQuantized() && (d.From.IsFloat() || d.From == d.To || d.From.IsBlocks() && to%from == 0)
}

func (d Derivation) hasValidShape() bool {
	if !d.NeedsColumns() {
		return d.Rows == 0 && d.Columns == 0
	}
	unit, _ := d.From.Unit()
	switch {
	case d.Order >= orderCount || d.Columns < minColumns || max(d.Rows, d.Columns) > maxSide || int64(d.Columns)%unit != 0:
		return false
	case d.Order == SameOrder:
		return d.Rows == 0
	case d.Order == Transposed:
		return d.Rows > 0 && unit == 1
	}
	return d.Rows > 0 && d.Rows%2 == 0
}

// inSource converts a range of the tensor's bytes to one of the source's, as if that had the same order.
// It leaves out the blocks that lie partly outside.
func (d Derivation) inSource(offset int64, size int) (start, end int64) {
	if d.IsZero() {
		return offset, offset + int64(size)
	}
	_, unit := d.To.Unit()
	start = d.From.SizeOf(d.To.CountIn(offset + unit - 1))
	return start, max(start, d.From.SizeOf(d.To.CountIn(offset+int64(size))))
}

// Extent returns the range of the source that it takes to predict a range of the tensor.
func (d Derivation) Extent(offset int64, size int) (start, end int64) {
	start, end = d.inSource(offset, size)
	switch {
	case d.Order == SameOrder || start == end:
		return start, end
	case d.Order == Transposed:
		return 0, d.From.SizeOf(int64(d.Rows) * int64(d.Columns))
	}
	first, last := int64(math.MaxInt64), int64(0)
	d.eachRun(start, end, func(_, from, size int64) { first, last = min(first, from), max(last, from+size) })
	return first, last
}

// eachRun takes a result of inSource, and says row by row where its bytes really lie.
func (d Derivation) eachRun(start, end int64, use func(to, from, size int64)) {
	rowSize, head := d.From.SizeOf(int64(d.Columns)), int64(d.Rows)
	for at := start; at < end; {
		row, column := at/rowSize, at%rowSize
		i := row % head
		if d.Order == Interleaved {
			row += i/2 + i%2*(head/2) - i
		} else {
			row += i%(head/2)*2 + i/(head/2) - i
		}
		size := min(rowSize-column, end-at)
		use(at-start, row*rowSize+column, size)
		at += size
	}
}

// Derivation returns the one that does no more than c.
func (c Cast) Derivation() Derivation {
	return [castCount]Derivation{
		RoundToBF16: {From: F32, To: BF16}, TruncateToBF16: {From: F32, To: BF16, Truncates: true},
		RoundToF16: {From: F32, To: F16}, TruncateToF16: {From: F32, To: F16, Truncates: true},
		WidenBF16: {From: BF16, To: F32}, WidenF16: {From: F16, To: F32},
	}[c]
}

// Cast reverses Cast.Derivation.
func (d Derivation) Cast() (c Cast, ok bool) {
	for c := range castCount {
		if c.Derivation() == d {
			return c, true
		}
	}
	return NoCast, false
}
