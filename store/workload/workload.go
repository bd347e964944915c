// Package workload catalogues the shapes of convolutions and dense layers, and
// what kernel tuners have found for them.
//
// A store keeps each imported file as a [Source], keyed by its content. The
// [Catalogue] is derived from the sources alone, so the union of two stores'
// sources gives the union of their catalogues.
package workload

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeebo/blake3"

	"tensorfs/store"
)

// Workload is one geometry, with all that the sources say about it.
type Workload struct {
	// ID is the BLAKE3 of Shape, the canonical form of Geometry.
	ID       store.ID `json:"id"`
	Shape    string   `json:"shape"`
	Geometry Geometry `json:"geometry"`
	// MACs counts the multiply-accumulates.
	MACs     int        `json:"macs"`
	Models   []string   `json:"models"`
	State    State      `json:"state"`
	Variants []*Variant `json:"variants"`
}

// State says how much of a workload has been tuned.
type State string

// A workload is Partial while some variants have a result and others lack one.
// A variant without a dtype asks for no result of its own.
const (
	Untuned State = "untuned"
	Partial State = "partial"
	Tuned   State = "tuned"
)

// Form is what a schedule is valid for. What a notation does not state is empty.
type Form struct {
	// DType is "input,weights,output" where those differ.
	DType  string `json:"dtype"`
	Layout string `json:"layout"`
	Target string `json:"target"`

	block int // of channels in a shape log, and 0 elsewhere
}

// Variant is a workload in one form.
type Variant struct {
	Form
	Occurrences []Occurrence `json:"occurrences"`
	// Results has a tune log's last line, or the fastest record for each input that AutoTVM would look up.
	Results []*Result `json:"results"`
}

// Occurrence is a place where a variant is used.
type Occurrence struct {
	Model string `json:"model,omitempty"`
	// Path is the model as a shape log wrote it.
	Path  string `json:"path,omitempty"`
	Layer string `json:"layer,omitempty"`
	// Padding is top, left, bottom and right, or nil if it was not declared.
	Padding *[4]int `json:"padding,omitempty"`
	// Count is the most times that one source has it, so a log that grew is not counted twice.
	Count int `json:"count"`
}

// Result is what a tuner found.
type Result struct {
	// Task is empty for a tune log.
	Task     string    `json:"task,omitempty"`
	Schedule int       `json:"schedule"`
	Timings  []float64 `json:"timings"`

	input string // an AutoTVM task with its arguments
	text  string // the whole AutoTVM or GPU record, or what follows the shape in a tune log
}

func (r *Result) mean() (mean float64) {
	for _, timing := range r.Timings {
		mean += timing / float64(len(r.Timings))
	}
	return mean
}

// Catalogue is the workloads of a store at one moment.
type Catalogue struct {
	// Workloads are in the order in which they were first imported.
	Workloads []*Workload
	// Models is sorted.
	Models []string

	foreign []Skipped
}

// Filter selects workloads. Its zero value selects all.
type Filter struct {
	// Model is a model's name, or a path that ends in one.
	Model string
	// Untuned selects the variants that still need a result.
	Untuned bool
}

// Select returns the workloads that pass the filter.
func (c *Catalogue) Select(filter Filter) ([]*Workload, error) {
	model, err := c.model(filter)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(append([]*Workload{}, c.Workloads...), func(w *Workload) bool {
		return !slices.ContainsFunc(w.Variants, func(v *Variant) bool { return len(w.selected(v, Filter{model, filter.Untuned})) > 0 })
	}), nil
}

// selected returns the occurrences of v that pass a filter whose Model is a name.
func (w *Workload) selected(v *Variant, filter Filter) []Occurrence {
	if filter.Untuned && (len(v.Results) > 0 || v.DType == "" && w.State != Untuned) {
		return nil
	} else if filter.Model == "" {
		return v.Occurrences
	}
	return slices.DeleteFunc(slices.Clone(v.Occurrences), func(o Occurrence) bool { return o.Model != filter.Model })
}

func (c *Catalogue) model(filter Filter) (string, error) {
	if filter.Model == "" || slices.Contains(c.Models, filter.Model) {
		return filter.Model, nil
	} else if name, _ := modelName(filter.Model); slices.Contains(c.Models, name) {
		return name, nil
	}
	return "", fmt.Errorf("the model %q is %w: `tensorfs workload ls` names the models of each workload", filter.Model, store.ErrNotFound)
}

// builder merges records into a catalogue.
type builder struct {
	Catalogue
	workloads   map[Geometry]*Workload
	variants    map[variantKey]*Variant
	occurrences map[occurrenceKey]tally
	results     map[resultKey]*Result
}

type variantKey struct {
	workload *Workload
	form     Form
}

type occurrenceKey struct {
	variant            *Variant
	model, path, layer string
	padding            [4]int
}

type resultKey struct {
	variant *Variant
	input   string
}

// tally counts an occurrence, which lies at index in its variant, within one source.
type tally struct{ index, source, count int }

func newBuilder() *builder {
	return &builder{
		workloads: map[Geometry]*Workload{}, variants: map[variantKey]*Variant{},
		occurrences: map[occurrenceKey]tally{}, results: map[resultKey]*Result{},
	}
}

func (b *builder) add(source int, r record) {
	w := b.workloads[r.geometry]
	if w == nil {
		shape := r.geometry.String()
		w = &Workload{ID: blake3.Sum256([]byte(shape)), Shape: shape, Geometry: r.geometry, MACs: r.geometry.macs(), Models: []string{}}
		b.workloads[r.geometry], b.Workloads = w, append(b.Workloads, w)
	}
	v := b.variants[variantKey{w, r.form}]
	if v == nil {
		v = &Variant{Form: r.form, Results: []*Result{}}
		b.variants[variantKey{w, r.form}], w.Variants = v, append(w.Variants, v)
	}
	o := r.occurrence
	key := occurrenceKey{v, o.Model, o.Path, o.Layer, *cmp.Or(o.Padding, &[4]int{-1})}
	seen, known := b.occurrences[key]
	if !known {
		seen.index, v.Occurrences = len(v.Occurrences), append(v.Occurrences, o)
		if o.Model != "" {
			w.Models = append(w.Models, o.Model)
		}
	}
	if seen.source != source {
		seen.source, seen.count = source, 0
	}
	seen.count++
	b.occurrences[key], v.Occurrences[seen.index].Count = seen, max(seen.count, v.Occurrences[seen.index].Count)
	if r.result == nil {
		return
	}
	if old := b.results[resultKey{v, r.result.input}]; old == nil {
		b.results[resultKey{v, r.result.input}], v.Results = r.result, append(v.Results, r.result)
	} else if r.result.Task == "" || r.result.mean() < old.mean() {
		*old = *r.result
	}
}

func (b *builder) finish() *Catalogue {
	c := b.Catalogue // a copy, so that the maps can go
	for _, w := range c.Workloads {
		slices.Sort(w.Models)
		w.Models, w.State = slices.Compact(w.Models), Tuned
		c.Models = append(c.Models, w.Models...)
		if !slices.ContainsFunc(w.Variants, func(v *Variant) bool { return len(v.Results) > 0 }) {
			w.State = Untuned
		} else if slices.ContainsFunc(w.Variants, func(v *Variant) bool { return len(v.Results) == 0 && v.DType != "" }) {
			w.State = Partial
		}
	}
	slices.Sort(c.Models)
	c.Models = slices.Clone(slices.Compact(c.Models))
	return &c
}
