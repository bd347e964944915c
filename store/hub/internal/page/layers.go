package page

import (
	"cmp"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store"
)

// mostOfALayer bounds the page of a model with thousands of experts.
const mostOfALayer = 40

// chart is the layers of one file, or of one set of shards. It has a scale of
// its own, as an optimizer's state changes by far more than a model does.
type chart struct {
	File        string
	IsOptimizer bool
	// Scale is the change that fills a bar.
	Scale float64
}

// layer is the tensors of a chart whose names start alike.
type layer struct {
	Chart *chart
	Name  string
	// Change is the root mean square of its tensors' relative changes, weighted by their sizes.
	Change float64
	// Remark says what the figure leaves out.
	Remark string
	// IsSame is set if all its tensors are shared, and IsMeasured if Change counts any of them.
	IsSame, IsMeasured bool
	// Tensors are the most notable ones, and More counts the others.
	Tensors []store.TensorChange
	More    int
}

// Width returns the length of its bar, in percent.
func (l *layer) Width() float64 { return 100 * l.Change / l.Chart.Scale }

var (
	// numberedLayer matches a name up to the first number that ends a part of it, as in "model.layers.12" or "params/Dense_3".
	numberedLayer = regexp.MustCompile(`^((?:.*?[./_])??\d+)[./]`)
	shardNumber   = regexp.MustCompile(`\d+`)
	ofOptimizer   = regexp.MustCompile(`(?i)optimi[sz]er|optim_state|opt_state|exp_avg`)
)

// layerOf returns a tensor's name up to its layer's number, or else without its last part.
func layerOf(name string) string {
	// The number of a directory such as text_encoder_2 counts only if the rest has none.
	dir, rest := path.Split(name)
	if match := numberedLayer.FindStringSubmatch(rest); match != nil {
		return dir + match[1]
	}
	if match := numberedLayer.FindStringSubmatch(name); match != nil {
		return match[1]
	}
	if end := strings.LastIndexAny(name, "./"); end > 0 {
		return name[:end]
	}
	return name
}

func chartOf(t store.TensorChange) chart {
	dir, file := path.Split(t.File)
	return chart{File: dir + shardNumber.ReplaceAllString(file, "*"), IsOptimizer: ofOptimizer.MatchString(file + " " + t.Name)}
}

func groupBy[K comparable](tensors []store.TensorChange, key func(store.TensorChange) K) map[K][]store.TensorChange {
	groups := map[K][]store.TensorChange{}
	for _, t := range tensors {
		k := key(t)
		groups[k] = append(groups[k], t)
	}
	return groups
}

// layersOf returns them chart by chart, with those of optimizers last.
func layersOf(tensors []store.TensorChange) []*layer {
	var ofModels, ofOptimizers []*layer
	charts := groupBy(tensors, chartOf)
	for _, c := range slices.SortedFunc(maps.Keys(charts), func(a, b chart) int { return compareNames(a.File, b.File) }) {
		if layers := newChart(c, charts[c]); c.IsOptimizer {
			ofOptimizers = append(ofOptimizers, layers...)
		} else {
			ofModels = append(ofModels, layers...)
		}
	}
	return append(ofModels, ofOptimizers...)
}

func newChart(c chart, tensors []store.TensorChange) (layers []*layer) {
	if !slices.ContainsFunc(tensors, func(t store.TensorChange) bool { return t.File != tensors[0].File }) {
		c.File = tensors[0].File
	}
	byLayer := groupBy(tensors, func(t store.TensorChange) string { return layerOf(t.Name) })
	for _, name := range slices.SortedFunc(maps.Keys(byLayer), compareNames) {
		l := newLayer(&c, name, byLayer[name])
		layers, c.Scale = append(layers, l), max(c.Scale, l.Change)
	}
	return layers
}

func newLayer(c *chart, name string, tensors []store.TensorChange) *layer {
	l := &layer{Chart: c, Name: name, IsSame: true}
	var squares, weight float64
	counts := map[string]int{}
	for _, t := range tensors {
		l.IsSame = l.IsSame && t.Change == store.ChangeShared
		if isMeasured(t) {
			l.IsMeasured = true
			squares += relativeChange(t) * relativeChange(t) * float64(t.Bytes)
			weight += float64(t.Bytes)
		}
		for _, what := range beyondFigures(t) {
			counts[what]++
		}
	}
	var remarks []string
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		remarks = append(remarks, count(counts[what], "tensor")+" "+what)
	}
	slices.SortFunc(tensors, func(a, b store.TensorChange) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(relativeChange(b), relativeChange(a)), compareNames(a.Name, b.Name))
	})
	shown := min(len(tensors), mostOfALayer)
	l.Change, l.Remark = math.Sqrt(squares/max(weight, 1)), strings.Join(remarks, ", ")
	l.Tensors, l.More = tensors[:shown], len(tensors)-shown
	return l
}

// beyondFigures lists what has happened to a tensor that its relative change does not tell.
func beyondFigures(t store.TensorChange) (what []string) {
	switch {
	case isNotFinite(t):
		what = append(what, "not finite")
	case t.Change == store.ChangeChanged && t.Floats == nil:
		what = append(what, "not comparable")
	case !isMeasured(t):
		what = append(what, string(t.Change))
	}
	if t.From != "" {
		what = append(what, "renamed")
		t.From = "" // the old names are too many for a layer's line
	}
	return append(what, t.Remarks()...)
}

// rank puts first what a chart cannot show, and last what has stayed.
func rank(t store.TensorChange) int {
	return slices.Index([]bool{isNotFinite(t), !isMeasured(t), t.Change != store.ChangeShared, true}, true)
}

func isNotFinite(t store.TensorChange) bool { return t.Floats != nil && t.Floats.NotFinite > 0 }

func isMeasured(t store.TensorChange) bool {
	return t.Floats != nil && !isNotFinite(t) || t.Change == store.ChangeShared || t.Change == store.ChangeRenamed
}

func relativeChange(t store.TensorChange) float64 {
	if t.Floats == nil {
		return 0
	}
	return t.Floats.Relative
}
