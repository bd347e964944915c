package diff

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/relative"
)

const (
	// leastTelling is the number of values below which tensors may be alike by chance.
	leastTelling = 64
	// longestNorm is more than the width of a model.
	longestNorm = 1 << 15
)

// named is a tensor with its TensorChange.Name.
type named struct {
	name string
	tensor.Tensor
}

// pair is a tensor of the first model and its likely counterpart in the second.
type pair struct{ was, is named }

// counterparts finds, by their values, the added tensors that are made from removed ones. It returns their changes by name.
func counterparts(ctx context.Context, a, b side, removed, added []named) (map[string]TensorChange, error) {
	pairs, err := likelyPairs(ctx, a, b, removed, added)
	if err != nil {
		return nil, err
	}
	changes, layers := map[string]TensorChange{}, map[[2]string]bool{}
	var doubtful []pair
	for _, p := range pairs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		change, err := changed(a, b, p.was, p.is)
		if err != nil {
			return nil, err
		}
		count, f := countOf(p.is.Tensor), change.Floats
		if f.Relative > relative.Unrelated || f.Share > 0 && count < leastTelling {
			continue
		}
		changes[change.Name] = change
		if isVector := count < longestNorm && slices.Contains(p.is.Shape, count); !isVector {
			layers[p.layers()] = true
		} else if f.Share > 0 {
			doubtful = append(doubtful, p)
		}
	}
	// The norms of two layers can be as close as a norm and its fine-tune, so their matrices must bear them out.
	for _, p := range doubtful {
		if !layers[p.layers()] {
			delete(changes, p.is.name)
		}
	}
	return changes, nil
}

var number = regexp.MustCompile(`\d+`)

func (p pair) layers() [2]string {
	return [2]string{number.FindString(p.was.Name), number.FindString(p.is.Name)}
}

// likelyPairs reads a little of each tensor whose shape is on both sides.
func likelyPairs(ctx context.Context, a, b side, removed, added []named) (pairs []pair, err error) {
	fresh := byShape(added)
	for shape, was := range byShape(removed) {
		is := fresh[shape]
		if len(is) == 0 {
			continue
		}
		samplesA, err := a.samples(ctx, was)
		if err != nil {
			return nil, err
		}
		samplesB, err := b.samples(ctx, is)
		if err != nil {
			return nil, err
		}
		for _, p := range relative.Pair(samplesA, samplesB) {
			pairs = append(pairs, pair{was[p[0]], is[p[1]]})
		}
	}
	return pairs, nil
}

func byShape(tensors []named) map[string][]named {
	groups := map[string][]named{}
	for _, t := range tensors {
		if _, ok := describe(t.Tensor); ok {
			shape := fmt.Sprint(t.Shape)
			groups[shape] = append(groups[shape], t)
		}
	}
	return groups
}

func (s side) samples(ctx context.Context, tensors []named) ([]relative.Sample, error) {
	samples := make([]relative.Sample, len(tensors))
	for i, t := range tensors {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		err := s.withReader(t.Tensor, func(r relative.Reader) (err error) {
			samples[i], err = r.Sample()
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return samples, nil
}
