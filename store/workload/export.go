package workload

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
)

// Skipped is something that a notation cannot express exactly.
type Skipped struct {
	// What is a workload's Shape, or AutoTVM records that have none.
	What string `json:"what"`
	// From is a Format, or "catalogue".
	From   string `json:"from"`
	Reason string `json:"reason"`
}

func (s Skipped) String() string {
	return fmt.Sprintf("%s is not in the %s: %s", s.What, s.From, s.Reason)
}

// Export is a selection of workloads in every notation.
type Export struct {
	// Files holds contents by slash-separated path. One of them lists Skipped.
	Files     map[string][]byte
	Workloads int
	Skipped   []Skipped
}

const (
	shapesFile     = "shapes.log"
	withModelsFile = "shapes-with-models.log"
	tuneFile       = "tune.log"
	gpuTuneFile    = "gpu-tune.log"
	autoTVMFile    = "autotvm.log"
	skippedFile    = "skipped.txt"
)

// Export writes the workloads that pass the filter.
func (c *Catalogue) Export(filter Filter) (Export, error) {
	workloads, err := c.Select(filter)
	if err != nil {
		return Export{}, err
	}
	model, _ := c.model(filter) // Select has found it
	e := Export{
		Files:     map[string][]byte{shapesFile: nil, withModelsFile: nil, tuneFile: nil, autoTVMFile: nil, skippedFile: nil},
		Workloads: len(workloads), Skipped: []Skipped{},
	}
	entry := newCKEntry(e.Files, model)
	for _, w := range workloads {
		var all []Occurrence
		byBlock := map[int][]Occurrence{}
		for _, v := range w.Variants {
			selected := w.selected(v, Filter{model, filter.Untuned})
			all, byBlock[v.block] = append(all, selected...), append(byBlock[v.block], selected...)
		}
		if err := e.logs(w, byBlock, filter.Untuned); err != nil {
			e.skip(Skipped{w.Shape, string(formatShapeLog), err.Error()})
		}
		if err := entry.addWorkload(w.Geometry, all); err != nil {
			e.skip(Skipped{w.Shape, string(formatCK), err.Error()})
		}
		e.results(w)
	}
	if filter == (Filter{}) {
		for _, skipped := range c.foreign {
			e.skip(skipped)
		}
	}
	entry.finish()
	return e, nil
}

func (e *Export) line(file, line string) {
	e.Files[file] = append(append(e.Files[file], line...), '\n')
}

func (e *Export) skip(skipped Skipped) {
	e.Skipped = append(e.Skipped, skipped)
	e.line(skippedFile, skipped.String())
}

// logs writes a line for each blocking that a log gave the workload. What came
// from other notations joins the first of those, or gets the usual blocking.
func (e *Export) logs(w *Workload, byBlock map[int][]Occurrence, untuned bool) error {
	var blocks []int
	for _, v := range w.Variants {
		if v.block != 0 && byBlock[v.block] != nil {
			blocks = append(blocks, v.block)
		}
	}
	if blocks == nil && untuned && slices.ContainsFunc(w.Variants, func(v *Variant) bool { return v.block != 0 && len(v.Results) > 0 }) {
		return errors.New("it is tuned in this notation, and not in another dtype, layout or target")
	} else if blocks == nil {
		blocks = []int{0}
	} else {
		byBlock[blocks[0]] = append(byBlock[blocks[0]], byBlock[0]...)
	}
	for _, block := range blocks {
		shape, err := logShape(w.Geometry, block)
		if err != nil {
			return err
		}
		e.line(shapesFile, shape)
		var paths []string
		for _, o := range byBlock[block] {
			if o.Model != "" {
				paths = append(paths, logPath(o))
			}
		}
		slices.Sort(paths)
		for _, path := range slices.Compact(paths) {
			e.line(withModelsFile, shape+" "+path)
		}
		if paths == nil {
			e.line(withModelsFile, shape)
		}
	}
	return nil
}

func (e *Export) results(w *Workload) {
	for _, v := range w.Variants {
		for _, result := range v.Results {
			if result.Task != "" {
				e.line(autoTVMFile, result.text)
				continue
			} else if v.Form == gpuForm {
				e.line(gpuTuneFile, result.text)
				continue
			}
			shape, _ := logShape(w.Geometry, v.block) // it was read from this notation
			e.line(tuneFile, shape+" "+result.text)
		}
	}
}

func foreignRecords(source, task string, count int) Skipped {
	return Skipped{
		What: fmt.Sprintf("the task %.80q (%s in %q)", task, english.Plural(count, "record", ""), source), From: "catalogue",
		Reason: "it is not a dense layer, nor a conv2d in NCHW or NHWC; the source keeps its records",
	}
}
