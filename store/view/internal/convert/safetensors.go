package convert

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/safetensors"
)

func asSafetensors(tree *store.Tree, w *weights) (map[string]*File, error) {
	if w.native {
		return nil, nil
	}
	// With the widest types first, every tensor is aligned.
	tensors := slices.SortedStableFunc(slices.Values(w.tensors), func(a, b store.Tensor) int {
		return cmp.Compare(format.DType(b.DType).Width(), format.DType(a.DType).Width())
	})
	header, err := safetensors.Header(described(tensors))
	if err != nil {
		return nil, err
	}
	return map[string]*File{w.safetensorsName(): synthesize(tree, header, tensors)}, nil
}

// safetensorsName is the one name that transformers, diffusers or peft looks for.
func (w *weights) safetensorsName() string {
	stem := "model"
	for _, known := range []string{diffusersStem, "adapter_model"} {
		if !slices.ContainsFunc(w.tensors, func(t store.Tensor) bool { return !strings.HasPrefix(path.Base(t.File), known) }) {
			stem = known
		}
	}
	if w.variant != "" {
		stem += "." + w.variant
	}
	return stem + safetensors.Extension
}
