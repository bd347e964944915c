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
	// transformers, diffusers and peft each look for one name.
	stem := "model"
	for _, known := range []string{"diffusion_pytorch_model", "adapter_model"} {
		if !slices.ContainsFunc(tensors, func(t store.Tensor) bool { return !strings.HasPrefix(path.Base(t.File), known) }) {
			stem = known
		}
	}
	return map[string]*File{stem + safetensors.Extension: synthesize(tree, header, tensors)}, nil
}
