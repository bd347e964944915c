package page

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store"
)

// mostOfALayer bounds the page of a model with thousands of experts.
const mostOfALayer = 40

type comparison struct {
	// From and To are as the visitor wrote them.
	From, To string
	// IsAsking is set until both are given.
	IsAsking bool
	Totals   []changeTotal
	Layers   paged[*layer]
	// Largest is the scale of the chart.
	Largest float64
	Files   paged[store.FileChange]
}

type changeTotal struct {
	Change  store.Change
	Tensors int
	Bytes   int64
}

// layer is the tensors whose names start alike.
type layer struct {
	Name string
	// Change is the root mean square of its tensors' relative changes, weighted by their sizes.
	Change float64
	// Remark says what the figure leaves out.
	Remark string
	// Tensors are the most changed ones, and More counts the others.
	Tensors []store.TensorChange
	More    int
}

// comparisons runs one at a time, as each reads two models, and keeps the latest.
type comparisons struct {
	store  *store.Store
	turn   chan struct{}
	recent *lru.Cache[[2]store.ID, store.Difference]
}

func newComparisons(s *store.Store) *comparisons {
	recent, _ := lru.New[[2]store.ID, store.Difference](8) // it fails only for a size below 1
	return &comparisons{s, make(chan struct{}, 1), recent}
}

func (c *comparisons) of(ctx context.Context, from, to store.Version) (store.Difference, error) {
	key := [2]store.ID{from.Layout, to.Layout}
	if difference, known := c.recent.Get(key); known {
		return difference, nil
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return store.Difference{}, ctx.Err()
	}
	difference, err := c.store.Diff(ctx, from.Ref(), to.Ref())
	if err == nil {
		c.recent.Add(key, difference)
	}
	return difference, err
}

func (s *Site) compare(r *http.Request) (comparison, error) {
	query := r.URL.Query()
	c := comparison{From: query.Get("from"), To: query.Get("to")}
	if c.IsAsking = c.From == "" || c.To == ""; c.IsAsking {
		return c, nil
	}
	from, err := s.resolve(c.From)
	if err != nil {
		return c, err
	}
	to, err := s.resolve(c.To)
	if err != nil {
		return c, err
	}
	difference, err := s.comparisons.of(r.Context(), from, to)
	if err != nil {
		return c, err
	}
	layers := layersOf(difference.Tensors)
	for _, l := range layers {
		c.Largest = max(c.Largest, l.Change)
	}
	c.Totals = totalsOf(difference.Tensors)
	c.Layers = paginate(layers, 200, query, "layers")
	c.Files = paginate(difference.Files, 50, query, "files")
	return c, nil
}

// Width returns the length of a bar of the chart, in percent.
func (c comparison) Width(change float64) float64 {
	if c.Largest == 0 {
		return 0
	}
	return min(100, 100*change/c.Largest)
}

// totalsOf leaves out the changes that no tensor has.
func totalsOf(tensors []store.TensorChange) (totals []changeTotal) {
	for _, change := range []store.Change{store.ChangeChanged, store.ChangeShared, store.ChangeRenamed, store.ChangeAdded, store.ChangeRemoved} {
		total := changeTotal{Change: change}
		for _, t := range tensors {
			if t.Change == change {
				total.Tensors++
				total.Bytes += t.Bytes
			}
		}
		if total.Tensors > 0 {
			totals = append(totals, total)
		}
	}
	return totals
}

// numberedLayer matches a name up to the first number that ends a part of it, as in "model.layers.12" or "params/Dense_3".
var numberedLayer = regexp.MustCompile(`^((?:.*?[./_])??\d+)[./]`)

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

func layersOf(tensors []store.TensorChange) (layers []*layer) {
	byLayer := map[string][]store.TensorChange{}
	for _, t := range tensors {
		name := layerOf(t.Name)
		byLayer[name] = append(byLayer[name], t)
	}
	for _, name := range slices.SortedFunc(maps.Keys(byLayer), compareNames) {
		layers = append(layers, newLayer(name, byLayer[name]))
	}
	return layers
}

func newLayer(name string, tensors []store.TensorChange) *layer {
	var squares, weight float64
	unmeasured := map[string]int{}
	for _, t := range tensors {
		switch {
		case t.Floats != nil && t.Floats.NotFinite > 0:
			unmeasured["not finite"]++
		case t.Floats == nil && t.Change == store.ChangeChanged:
			unmeasured["not comparable"]++
		case t.Change == store.ChangeAdded || t.Change == store.ChangeRemoved:
			unmeasured[string(t.Change)]++
		default:
			squares += relativeChange(t) * relativeChange(t) * float64(t.Bytes)
			weight += float64(t.Bytes)
		}
	}
	var remarks []string
	for _, what := range slices.Sorted(maps.Keys(unmeasured)) {
		remarks = append(remarks, count(unmeasured[what], "tensor")+" "+what)
	}
	slices.SortStableFunc(tensors, func(a, b store.TensorChange) int { return cmp.Compare(relativeChange(b), relativeChange(a)) })
	shown := min(len(tensors), mostOfALayer)
	return &layer{name, math.Sqrt(squares / max(weight, 1)), strings.Join(remarks, ", "), tensors[:shown], len(tensors) - shown}
}

func relativeChange(t store.TensorChange) float64 {
	if t.Floats == nil {
		return 0
	}
	return t.Floats.Relative
}
