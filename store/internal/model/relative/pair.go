package relative

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"slices"
)

const (
	// Unrelated is the relative difference above which tensors are no counterparts. Independent values are 1.4 apart.
	Unrelated = 0.6
	// margin is how many times as far as a counterpart every rival must be.
	margin = 1.5
	// mostRivals is the most tensors with one key that are compared with another, which keeps the cost linear.
	mostRivals = 512
)

// outline is some values less their mean, scaled to a norm of 1: as they are, any two
// tensors of values near 1 would be close. It is nil for values that are all alike or not finite.
type outline []float32

func outlineOf(values []float32) outline {
	var sum, squares float64
	for _, x := range values {
		sum += float64(x)
	}
	mean := sum / float64(len(values))
	for _, x := range values {
		squares += (float64(x) - mean) * (float64(x) - mean)
	}
	if squares == 0 || math.IsNaN(squares) {
		return nil
	}
	o, norm := make(outline, len(values)), math.Sqrt(squares)
	for i, x := range values {
		o[i] = float32((float64(x) - mean) / norm)
	}
	return o
}

func distance(a, b outline) float64 {
	if len(a) == 0 || len(a) != len(b) {
		return math.Inf(1)
	}
	var squares float32
	for i, x := range a {
		squares += (x - b[i]) * (x - b[i])
	}
	return math.Sqrt(float64(squares))
}

// Sample is what Pair needs of a tensor. A zero one pairs with nothing.
type Sample struct {
	outline outline
	signs   []signs
}

// Sample takes the start of the first row and the end of the last, which every order of heads leaves in place.
func (r Reader) Sample() (s Sample, err error) {
	n, count := r.startOfRow(), r.count()
	// The middle serves where both are padding.
	for _, places := range [][]int64{{0, count - n}, {min(count/2/sampledValues*sampledValues, count-n)}} {
		var values []float32
		for _, first := range places {
			raw, err := r.bytes(first, n)
			if err != nil {
				return s, err
			}
			values = append(values, r.Hint.Values(raw)...)
		}
		if s.outline = outlineOf(values); s.outline != nil {
			break
		}
	}
	if s.outline == nil || !r.HasSigns() {
		return s, nil
	}
	first, err := r.bytes(0, leastSigned)
	if err == nil {
		s.signs = r.signs(first)
	}
	return s, err
}

// keys returns one that all samples have, one for its very values, and so many guesses at each family of its signs.
// Where there are too many tensors for the first, the others still find the likely ones.
func (s Sample) keys(guesses int) []uint64 {
	if s.outline == nil {
		return nil
	}
	values := fnv.New64a()
	_ = binary.Write(values, binary.LittleEndian, []float32(s.outline)) // a hash takes every write
	keys := []uint64{0, values.Sum64()}
	for _, run := range s.signs {
		for guess := range guesses {
			keys = append(keys, run.family(guess))
		}
	}
	return keys
}

// nearest has the closest tensor of the other side, and how far that and the next are.
type nearest struct {
	index          int
	distance, next float64
}

func (n *nearest) consider(index int, distance float64) {
	switch {
	case index == n.index:
	case distance < n.distance:
		*n = nearest{index, distance, n.distance}
	default:
		n.next = min(n.next, distance)
	}
}

func (n nearest) isClear() bool { return n.distance <= Unrelated && margin*n.distance < n.next }

// Pair takes tensors of one shape. It returns the indexes of those in a and b that are each other's nearest, by far.
func Pair(a, b []Sample) (pairs [][2]int) {
	none := []nearest{{-1, math.Inf(1), math.Inf(1)}}
	ofA, ofB := slices.Repeat(none, len(a)), slices.Repeat(none, len(b))
	compare := func(i, j int) {
		d := distance(a[i].outline, b[j].outline)
		ofA[i].consider(j, d)
		ofB[j].consider(i, d)
	}
	// Either side may be the one whose signs are in doubt.
	eachCandidate(a, b, compare)
	eachCandidate(b, a, func(j, i int) { compare(i, j) })
	for i, n := range ofA {
		if n.isClear() && ofB[n.index].index == i && ofB[n.index].isClear() {
			pairs = append(pairs, [2]int{i, n.index})
		}
	}
	return pairs
}

// eachCandidate visits each seeker with those of the others that share a key with it.
func eachCandidate(seekers, others []Sample, visit func(seeker, other int)) {
	byKey := map[uint64][]int{}
	for i, other := range others {
		for _, key := range other.keys(1) {
			byKey[key] = append(byKey[key], i)
		}
	}
	for i, seeker := range seekers {
		for _, key := range seeker.keys(1 << doubts) {
			found := byKey[key]
			if len(found) > mostRivals {
				continue
			}
			for _, other := range found {
				visit(i, other)
			}
			if len(found) == len(others) {
				break
			}
		}
	}
}
