// Package workload catalogues the shapes of convolutions and dense layers, and
// what kernel tuners have found for them.
//
// A store keeps each imported file as a [Source], keyed by its content. The
// [Catalogue] is derived from the sources alone, so the union of two stores'
// sources gives the union of their catalogues.
package workload

import (
	"fmt"
	"slices"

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

// State says how much of a workload has been tuned: "untuned", "partial" or "tuned".
type State string

// A workload is partial while some variants have a result and others lack one.
// A variant without a dtype asks for no result of its own.
const (
	stateUntuned State = "untuned"
	statePartial State = "partial"
	stateTuned   State = "tuned"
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
	return slices.DeleteFunc(append([]*Workload{}, c.Workloads...), func(w *Workload) bool { return !w.passes(Filter{model, filter.Untuned}) }), nil
}

func (w *Workload) passes(filter Filter) bool {
	return slices.ContainsFunc(w.Variants, func(v *Variant) bool { return len(w.selected(v, filter)) > 0 })
}

// selected returns the occurrences of v that pass a filter whose Model is a name.
func (w *Workload) selected(v *Variant, filter Filter) []Occurrence {
	if filter.Untuned && (len(v.Results) > 0 || v.DType == "" && w.State != stateUntuned) {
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
