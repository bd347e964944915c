package workload

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/zeebo/blake3"
)

// builder merges records into workloads. Until one is asked for it keeps only
// numbers, as a million Workloads would take gigabytes.
type builder struct {
	// A workload has the number of its geometry.
	geometries numbering[string]
	forms      numbering[Form]
	places     numbering[place]
	lines      []line
	// latest has the last line of each workload.
	latest []int32
	// best has the winning result for each key. results has the same pointers, by the first line of that key.
	best    map[resultKey]*Result
	results map[int32]*Result

	foreign []Skipped
}

// numbering counts values from 0, in the order of their first use.
type numbering[T comparable] struct {
	numbers map[T]int32
	values  []T
}

func (n *numbering[T]) of(value T) int32 {
	number, known := n.numbers[value]
	if known {
		return number
	}
	if n.numbers == nil {
		n.numbers = map[T]int32{}
	}
	number = int32(len(n.values))
	n.numbers[value], n.values = number, append(n.values, value)
	return number
}

// place is an Occurrence without its count.
type place struct {
	model, path, layer string
	padding            [4]int
	hasPadding         bool
}

// line is a record. previous is the one before it of the same workload, or -1.
type line struct{ source, form, place, previous int32 }

type resultKey struct {
	workload, form int32
	input          string
}

func newBuilder() *builder {
	return &builder{best: map[resultKey]*Result{}, results: map[int32]*Result{}}
}

func (b *builder) add(source int, r record) {
	workload, form, o := b.geometries.of(r.geometry.pack()), b.forms.of(r.form), r.occurrence
	if int(workload) == len(b.latest) {
		b.latest = append(b.latest, -1)
	}
	at := b.places.of(place{o.Model, o.Path, o.Layer, *cmp.Or(o.Padding, &[4]int{}), o.Padding != nil})
	number := int32(len(b.lines))
	b.lines = append(b.lines, line{int32(source), form, at, b.latest[workload]})
	b.latest[workload] = number
	if r.result == nil {
		return
	}
	key := resultKey{workload, form, r.result.input}
	if old := b.best[key]; old == nil {
		b.best[key], b.results[number] = r.result, r.result
	} else if r.result.Task == "" || r.result.mean() < old.mean() {
		*old = *r.result
	}
}

func (g *Geometry) pack() string {
	packed := make([]byte, 0, 64)
	for _, size := range g.sizes() {
		packed = binary.AppendUvarint(packed, uint64(*size))
	}
	return string(append(packed, g.Operator...))
}

func unpack(text string) (g Geometry) {
	packed := []byte(text)
	for _, size := range g.sizes() {
		value, n := binary.Uvarint(packed)
		*size, packed = int(value), packed[n:]
	}
	g.Operator = Operator(packed)
	return g
}

// models is sorted.
func (b *builder) models() (models []string) {
	for _, at := range b.places.values {
		if at.model != "" {
			models = append(models, at.model)
		}
	}
	slices.Sort(models)
	return slices.Compact(models)
}

// workloads makes one workload at a time. Nothing can be added afterwards.
func (b *builder) workloads() iter.Seq[*Workload] {
	b.geometries.numbers = nil
	return func(yield func(*Workload) bool) {
		for number := range b.latest {
			if !yield(b.workload(number)) {
				return
			}
		}
	}
}

func (b *builder) finish() *Catalogue {
	return &Catalogue{Workloads: slices.Collect(b.workloads()), Models: b.models(), foreign: b.foreign}
}

// tally counts an occurrence, which lies at index in its variant, within one source.
type tally struct {
	index, count int
	source       int32
}

func (b *builder) workload(number int) *Workload {
	geometry := unpack(b.geometries.values[number])
	shape := geometry.String()
	w := &Workload{ID: blake3.Sum256([]byte(shape)), Shape: shape, Geometry: geometry, MACs: geometry.macs(), Models: []string{}}
	var lines []int32
	for i := b.latest[number]; i >= 0; i = b.lines[i].previous {
		lines = append(lines, i)
	}
	variants, tallies := map[int32]*Variant{}, map[[2]int32]tally{}
	for _, i := range slices.Backward(lines) {
		l := b.lines[i]
		v := variants[l.form]
		if v == nil {
			v = &Variant{Form: b.forms.values[l.form], Results: []*Result{}}
			variants[l.form], w.Variants = v, append(w.Variants, v)
		}
		seen, known := tallies[[2]int32{l.form, l.place}]
		if !known {
			seen.index = len(v.Occurrences)
			w.addOccurrence(v, b.places.values[l.place])
		}
		if seen.source != l.source {
			seen.source, seen.count = l.source, 0
		}
		seen.count++
		tallies[[2]int32{l.form, l.place}] = seen
		v.Occurrences[seen.index].Count = max(seen.count, v.Occurrences[seen.index].Count)
		if result := b.results[i]; result != nil {
			v.Results = append(v.Results, result)
		}
	}
	slices.Sort(w.Models)
	w.Models, w.State = slices.Compact(w.Models), stateOf(w.Variants)
	return w
}

func (w *Workload) addOccurrence(v *Variant, at place) {
	o := Occurrence{Model: at.model, Path: at.path, Layer: at.layer}
	if at.hasPadding {
		o.Padding = new(at.padding)
	}
	v.Occurrences = append(v.Occurrences, o)
	if o.Model != "" {
		w.Models = append(w.Models, o.Model)
	}
}

func stateOf(variants []*Variant) State {
	if !slices.ContainsFunc(variants, func(v *Variant) bool { return len(v.Results) > 0 }) {
		return stateUntuned
	}
	if slices.ContainsFunc(variants, func(v *Variant) bool { return len(v.Results) == 0 && v.DType != "" }) {
		return statePartial
	}
	return stateTuned
}
