package relative

import (
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// headSizes are the usual numbers of rows in a head of attention, the commonest first.
var headSizes = []int64{128, 64, 256, 96, 80, 32, 192, 160, 112, 120, 72, 48, 40, 16}

// sampledValues is how much of a row tells whether another is like it.
const sampledValues = 256

// orderOf returns how the tensor is made from a source that has the same first row, or false if it is not.
func (s *Search) orderOf(source source) (how codec.Derivation, found bool, err error) {
	from := source.hint
	how, rows := s.derivation(from, codec.SameOrder, 0), s.rows()
	if rows < headSizes[len(headSizes)-1] {
		return how, true, nil
	}
	// Every order of heads moves the second row.
	if found, err = s.agreesAt(source.by(how), 1); found || err != nil {
		return how, found, err
	}
	for _, order := range []codec.Order{codec.Interleaved, codec.Deinterleaved} {
		for _, head := range headSizes {
			if how = s.derivation(from, order, head); rows%head != 0 || !how.IsValid() {
				continue
			}
			if found, err = s.agreesAt(source.by(how), 1, head/2, head-2); found || err != nil {
				return how, found, err
			}
		}
	}
	return how, false, nil
}

// agreesAt reports whether the starts of some rows have mostly the signs that r predicts.
func (s *Search) agreesAt(r Relative, rows ...int64) (bool, error) {
	for _, row := range rows {
		offset := s.Hint.SizeOf(row * s.columns)
		i, start := offset/object.ChunkSize, offset%object.ChunkSize
		size := min(object.ChunkSize, s.Size-i*object.ChunkSize)
		raw, err := s.sample(offset, min(s.Hint.SizeOf(min(sampledValues, s.columns)), size-start))
		if err != nil {
			return false, err
		}
		predicted, err := s.predictedValues(r.Delta(int(i), int(size)), int(size), int(start), len(raw))
		if err != nil {
			return false, unlessDamage(err)
		}
		if !haveLikeSigns(s.Hint.Values(raw), predicted) {
			return false, nil
		}
	}
	return true, nil
}

func (s *Search) predictedValues(d pack.Delta, size, start, n int) ([]float32, error) {
	if !d.IsDelta() {
		return nil, nil
	}
	source, err := s.Batch.Reader().ReadSource(d, size, start, n)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return source.Values(start, n), nil
}

// haveLikeSigns takes zeros for no sign. Unrelated values agree half of the time.
func haveLikeSigns(a, b []float32) bool {
	if len(a) != len(b) {
		return false
	}
	var like, unlike int
	for i := range a {
		if product := float64(a[i]) * float64(b[i]); product > 0 {
			like++
		} else if product < 0 {
			unlike++
		}
	}
	return like >= 3*unlike
}

// firstColumn returns the signs that the tensor would have first, if it were transposed.
func (s *Search) firstColumn() ([]signs, error) {
	unit, size := s.Hint.Unit()
	// Each chunk of a transposed tensor depends on all of its source.
	if s.rows() < signedValues || 2*s.count() > pack.MaxBases*object.ChunkSize {
		return nil, nil
	}
	var units []byte
	for row := range int64(signedValues) {
		first, err := s.sample(s.Hint.SizeOf(row*s.columns), size)
		if err != nil {
			return nil, err
		}
		units = append(units, first...)
	}
	values := s.Hint.Values(units)
	for row := range int64(signedValues) {
		values[row] = values[row*unit]
	}
	if column, ok := signsOf(values, s.count(), 0); ok {
		return []signs{column}, nil
	}
	return nil, nil
}

// sample returns a few of the tensor's bytes.
func (s *Search) sample(offset, size int64) ([]byte, error) {
	if start := offset - int64(s.Index)*object.ChunkSize; start >= 0 && start+size <= int64(len(s.Chunk)) {
		return s.Chunk[start:][:size], nil
	}
	return format.ReadAt(s.Data, offset, size)
}
