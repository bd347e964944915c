package torch

import (
	"slices"
	"strconv"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
)

// namer walks a pickle and gives each tensor the dotted name of every path to it.
type namer struct {
	views []view
	keys  []string
	// closed holds the containers that are being walked, which ends cycles, and those that held no tensor.
	closed map[any]bool
	// budget is in bytes of result, roughly. Sharing lets a small pickle have any number of paths.
	budget int64
	// partOf names the composite tensor that the walk is within.
	partOf string
	depth  int
}

const (
	budgetPerByte = 256
	stepCost      = 16
	viewCost      = 256
)

// findViews lists the tensors of p under prefix, or none if they have too many names.
func findViews(p *pickle.Pickle, prefix string) []view {
	n := namer{closed: map[any]bool{}, budget: min(budgetPerByte*p.Size, format.MaxHeader)}
	n.under(prefix, p.Root)
	if n.budget < 0 {
		return nil
	}
	return n.views
}

func (n *namer) under(key string, v any) {
	// A module's own tables are left out, so that names are those of its state_dict.
	if key == "" || key == "_modules" || key == "_parameters" || key == "_buffers" {
		n.walk(v)
		return
	}
	n.keys = append(n.keys, key)
	n.walk(v)
	n.keys = n.keys[:len(n.keys)-1]
}

func (n *namer) walk(v any) {
	switch v.(type) {
	case *pickle.List, *pickle.Dict, *pickle.Object, *pickle.Persistent:
	default:
		return
	}
	if n.closed[v] || n.depth > format.MaxNesting {
		return
	}
	n.closed[v] = true
	n.depth++
	before := len(n.views)
	switch v := v.(type) {
	case *pickle.List:
		n.items(v.Items)
	case *pickle.Dict:
		n.pairs(v.Pairs)
	case *pickle.Object:
		if array, ok := parseArray(v); ok {
			n.add(array)
		}
		n.call(v.Callable, pickle.Items(v.Args))
		n.items(v.Items)
		n.pairs(v.Pairs)
		n.state(v.State)
	case *pickle.Persistent:
		if ref, ok := parseReference(v); ok {
			ref.skip = 0 // a storage saved by itself is shown whole
			n.add(view{storage: &ref, dtype: ref.dtype, shape: []int64{ref.count}, strides: []int64{1}})
		}
	}
	n.depth--
	if len(n.views) > before {
		delete(n.closed, v)
	}
}

// state walks an object's attributes, which come as a pair if its class has slots.
func (n *namer) state(v any) {
	if pair := pickle.Items(v); len(pair) == 2 && pickle.Pairs(pair[1]) != nil && (pair[0] == nil || pickle.Pairs(pair[0]) != nil) {
		n.walk(pair[0])
		v = pair[1]
	}
	n.walk(v)
}

func (n *namer) spend(cost int) bool {
	n.budget -= int64(cost)
	return n.budget >= 0
}

func (n *namer) items(items []any) {
	for i := 0; i < len(items) && n.spend(stepCost); i++ {
		n.under(strconv.Itoa(i), items[i])
	}
}

func (n *namer) pairs(pairs []any) {
	for i := 0; i < len(pairs) && n.spend(stepCost); i += 2 {
		n.entry(i/2, pairs[i], pairs[i+1])
	}
}

// entry names a value by its key, or by its position where the key has no short spelling.
func (n *namer) entry(position int, key, value any) {
	if text, ok := pickle.Text(key); ok {
		n.under(text, value)
	} else if number, ok := key.(int64); ok {
		n.under(strconv.FormatInt(number, 10), value)
	} else {
		n.under("#"+strconv.Itoa(position), value)
	}
}

func (n *namer) call(callable any, args []any) {
	function := baseName(callable)
	if found, ok := parseView(function, args); ok {
		n.add(found)
		if function == "_rebuild_qtensor" {
			n.within("quantized tensor", func() { n.under("quantizer", pickle.Item(args, 4)) })
		}
		return
	}
	switch {
	case slices.Contains(wrappers, function):
		n.walk(pickle.Item(args, 0))
		if function == "_rebuild_parameter_with_state" {
			n.state(pickle.Item(args, 3))
		}
	case strings.HasPrefix(function, "_rebuild_from_type"):
		n.subclass(args)
	case function == "OrderedDict":
		// Python 2 passes a list of pairs.
		items := pickle.Items(pickle.Item(args, 0))
		for i := 0; i < len(items) && n.spend(stepCost); i++ {
			pair := pickle.Items(items[i])
			n.entry(i, pickle.Item(pair, 0), pickle.Item(pair, 1))
		}
	case strings.HasPrefix(function, "_rebuild_"):
		kind := strings.ReplaceAll(strings.TrimPrefix(function, "_rebuild_"), "_", " ")
		n.within(kind, func() { n.items(args) })
	default:
		n.items(args)
	}
}

// wrappers return their first argument, with attributes that do not change its values.
var wrappers = []string{
	"_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor",
	"Parameter", "restore_type_tag", "build_tensorlist",
}

// subclass walks (function, class, arguments, attributes).
func (n *namer) subclass(args []any) {
	inner, attributes := &pickle.Object{Callable: pickle.Item(args, 0), Args: pickle.Item(args, 2)}, pickle.Item(args, 3)
	if !n.spend(viewCost) {
		return
	}
	n.walk(inner)
	if baseName(inner.Callable) == "_rebuild_wrapper_subclass" {
		n.within(baseName(pickle.Item(args, 1)), func() { n.state(attributes) })
	} else {
		n.state(attributes)
	}
}

func (n *namer) within(composite string, walk func()) {
	outer := n.partOf
	n.partOf = composite
	walk()
	n.partOf = outer
}

func (n *namer) add(found view) {
	found.name = strings.Join(n.keys, ".")
	if found.note == "" && n.partOf != "" {
		found.note = "is part of a " + n.partOf
	}
	if n.spend(viewCost + len(found.name) + len(found.note) + 16*len(found.shape)) {
		n.views = append(n.views, found)
	}
}

// baseName is the last element of a global's name, or "" for any other value.
// Modules are ignored because classes move between them, as torch.cuda.FloatStorage did.
func baseName(v any) string {
	global, _ := v.(pickle.Global)
	return string(global[strings.LastIndexByte(string(global), '.')+1:])
}
