// Package relative finds the held tensor from which another is best predicted, by their content.
package relative

import (
	"cmp"
	"math"
	"slices"

	"tensorfs/store/internal/storage/codec"
)

// Keys has what a tensor is filed under, and what its relatives may be filed under.
type Keys struct {
	// sketch is for similar tensors of its type, and casts has one for each of its Hint's Sources.
	sketch []uint64
	casts  [][]uint64
	// signs are for tensors of any type and order.
	signs []signs
	hint  codec.Hint
}

// KeysOf takes a tensor's first two chunks.
func KeysOf(t Tensor, first, second []byte) Keys {
	sketch, casts := codec.Sketches(first, second, t.Hint)
	for i, source := range t.Hint.Sources() {
		saltWith(casts[i], source.Hint, source.Casts[0].SourceSize(t.Size))
	}
	return Keys{saltWith(sketch, t.Hint, t.Size), casts, t.signs(first), t.Hint}
}

const golden = 0x9e3779b97f4a7c15

// saltWith makes keys differ for each size and type.
func saltWith(keys []uint64, hint codec.Hint, size int64) []uint64 {
	for i := range keys {
		keys[i] ^= (uint64(size)<<8 | uint64(hint)) * golden
	}
	return keys
}

// Own returns the keys to store with the tensor.
func (k Keys) Own() []uint64 {
	keys := slices.Clone(k.sketch)
	for _, s := range k.signs {
		keys = append(keys, s.family(0)<<8|uint64(k.hint))
	}
	return keys
}

// OfSources returns likely keys of the tensors of other types from which this one may be derived.
func (k Keys) OfSources() []uint64 {
	keys := slices.Concat(k.casts...)
	for _, s := range k.signs {
		for _, from := range []codec.Hint{codec.BF16, codec.F16, codec.F32} {
			if from != k.hint {
				keys = append(keys, s.family(0)<<8|uint64(from))
			}
		}
	}
	return keys
}

const (
	// Each sign is that of four values less the next four. Scales cover at least so many, and do not change it.
	signCount, valuesPerSign = 24, 8
	signedValues             = signCount * valuesPerSign
	// leastSigned is the size, in values, from which a tensor has signs.
	leastSigned = 1 << 15
	// doubts is how many of the signs may be otherwise in a relative, when quantizing has moved the values.
	doubts = 4
)

// signPlaces are where the runs of values start. The first two lie in the first row, which
// llama.cpp leaves in place. The others serve where that row is all zeros.
var signPlaces = [...]int{0, signedValues, leastSigned / 2, leastSigned/2 + signedValues}

// signs describes a run of values, whatever their type. Stored keys depend on it.
type signs struct {
	// salt tells apart the runs of a tensor, and tensors of different sizes.
	salt uint64
	bits uint32
	// doubtful has the bits of the sums that are nearest to zero.
	doubtful [doubts]uint32
}

func (t Tensor) signs(first []byte) (all []signs) {
	if !t.HasSigns() {
		return nil
	}
	unit, _ := t.Hint.Unit()
	for run, place := range signPlaces {
		start, end := int64(place), int64(place+signedValues)
		values := t.Hint.Values(first[t.Hint.SizeOf(start):t.Hint.SizeOf(end+unit-1)])
		if s, ok := signsOf(values[start%unit:], t.count(), run); ok {
			all = append(all, s)
		}
	}
	return all
}

// signsOf fails for values that are mostly alike. It only adds and subtracts, which every platform rounds alike.
func signsOf(values []float32, count int64, run int) (s signs, ok bool) {
	s.salt = saltOf(count, run)
	var sums [signCount]float32
	var order [signCount]int
	for i := range sums {
		v := values[i*valuesPerSign:]
		sums[i], order[i] = (v[0]+v[1])+(v[2]+v[3])-((v[4]+v[5])+(v[6]+v[7])), i
		if sums[i] > 0 {
			s.bits |= 1 << i
		}
	}
	slices.SortFunc(order[:], func(a, b int) int { return cmp.Compare(math.Abs(float64(sums[a])), math.Abs(float64(sums[b]))) })
	for i := range s.doubtful {
		s.doubtful[i] = 1 << order[i]
	}
	middle := sums[order[signCount/2]]
	return s, middle > 0 || middle < 0
}

// family returns a key without its last byte, which is the type. Each bit of guess flips a doubtful sign.
func (s signs) family(guess int) uint64 {
	bits := s.bits
	for i, bit := range s.doubtful {
		bits ^= uint32(guess>>i&1) * bit
	}
	return s.salt*golden>>8 ^ uint64(bits)
}

// IsSignKey tells the keys of the tensor's signs from those of its sketch.
func (t Tensor) IsSignKey(key uint64) bool {
	for run := range signPlaces {
		if key>>8>>signCount == (signs{salt: saltOf(t.count(), run)}).family(0)>>signCount {
			return true
		}
	}
	return false
}

func saltOf(count int64, run int) uint64 { return uint64(count)*uint64(len(signPlaces)) + uint64(run) }

// families returns those in which to look for the relatives of a tensor of the given type. Among
// many floats, enough have the very signs of their quantized copy to show that there is one.
func families(all []signs, hint codec.Hint) (families []uint64) {
	guesses := 1
	if hint.IsQuantized() {
		guesses = 1 << doubts
	}
	for _, s := range all {
		for guess := range guesses {
			families = append(families, s.family(guess))
		}
	}
	return families
}
