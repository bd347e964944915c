package relative

import (
	"io"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/codec"
)

// Reader reads the values of a tensor that need not be in a store. Its type must be a float or blocks.
type Reader struct {
	Tensor
	Data io.ReaderAt
}

func (r Reader) bytes(first, count int64) ([]byte, error) {
	return format.ReadAt(r.Data, r.Hint.SizeOf(first), r.Hint.SizeOf(count))
}

// startOfRow is how many values of a row are looked at.
func (r Reader) startOfRow() int64 { return min(sampledValues, r.columns) }

// largestHead bounds, in values, what it takes to reorder a head.
const largestHead = 1 << 23

// OrderFrom returns the order of rows in which source is most like the tensor, which has its shape.
// The result converts no type, and is zero unless it moves rows.
func (r Reader) OrderFrom(source Reader) (best codec.Derivation, err error) {
	if r.columns != source.columns || r.columns == 0 {
		return best, nil
	}
	// These rows tell all orders apart. The best order is taken, not the first that fits, as rows can be alike.
	rows, orders := []int64{1}, []codec.Derivation{{}}
	for _, head := range headSizes {
		if size := head * r.columns; size <= largestHead && r.count()%size == 0 {
			rows = append(rows, head/2)
			orders = append(orders, source.derivation(source.Hint, codec.Interleaved, head), source.derivation(source.Hint, codec.Deinterleaved, head))
		}
	}
	if len(orders) == 1 {
		return best, nil
	}
	// One read each costs less than many small ones. A row moves by less than a head.
	last := slices.Max(rows)
	own, err := r.bytes(0, (last+1)*r.columns)
	if err != nil {
		return best, err
	}
	theirs, err := source.bytes(0, min(3*last*r.columns, r.count()))
	if err != nil {
		return best, err
	}
	wanted, least := r.outlineOfRows(own, codec.Derivation{}, rows), Unrelated
	for _, how := range orders {
		if d := distance(wanted, source.outlineOfRows(theirs, how, rows)); d < least {
			if best, least = how, d; how.IsZero() { // noise must not pass for an order
				least /= margin
			}
		}
	}
	return best, nil
}

// outlineOfRows takes the starts of some rows from the tensor's first bytes, once those are put in an order.
func (r Reader) outlineOfRows(first []byte, how codec.Derivation, rows []int64) outline {
	var values []float32
	for _, row := range rows {
		start, _ := how.Extent(r.Hint.SizeOf(row*r.columns), int(r.Hint.SizeOf(r.columns)))
		values = append(values, r.Hint.Values(first[start:][:r.Hint.SizeOf(r.startOfRow())])...)
	}
	return outlineOf(values)
}
