package sets

import (
	"cmp"
	"path"
	"regexp"
	"slices"
)

// Name is what the name of a file tells the loaders of transformers, diffusers and peft.
type Name struct {
	// Stem is "model", "pytorch_model", "diffusion_pytorch_model" or "adapter_model".
	Stem string
	// Variant is empty, or such as "fp16".
	Variant string
	Kind    Kind
}

// Kind is the role of a file in its save.
type Kind int

// The kinds, in the order in which transformers looks for them.
const (
	Single Kind = iota
	Index
	Shard
)

// The variant has stood in several places over time.
var loaderName = regexp.MustCompile(`^(model|pytorch_model|diffusion_pytorch_model|adapter_model)` +
	`(?:\.([^.]+?))?(-\d+-of-\d+)?(?:\.([^.]+))?\.(safetensors|bin)(\.index(?:\.([^.]+))?\.json)?$`)

// ParseName is not ok for a file that the loaders do not look for.
func ParseName(file string) (name Name, ok bool) {
	match := loaderName.FindStringSubmatch(path.Base(file))
	if match == nil || match[1] == "model" && match[5] == "bin" {
		return Name{}, false
	}
	name = Name{Stem: match[1], Variant: cmp.Or(match[2], match[4], match[7])}
	if name.Variant == match[5] { // model.safetensors-00001-of-00002.safetensors
		name.Variant = ""
	}
	if match[6] != "" {
		name.Kind = Index
	} else if match[3] != "" {
		name.Kind = Shard
	}
	return name, true
}

// IsModel tells a model from an adapter.
func (n Name) IsModel() bool { return n.Stem != "adapter_model" }

var weightExtensions = []string{
	".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".distcp", ".gguf", ".onnx", ".onnx_data",
	".npy", ".npz", ".h5", ".keras", ".msgpack", ".tflite", ".nemo",
	".hdf5", ".pt2", ".pte", ".sft", ".ggml", ".llamafile", ".ot", ".pdparams", ".engine", ".neff",
}

// IsWeights reports whether a file is named as weights are.
func IsWeights(name string) bool {
	return slices.Contains(weightExtensions, path.Ext(name)) && !isHidden(name)
}

var modelPart = regexp.MustCompile(`\.(onnx\.data|pth\.tar|data-\d+-of-\d+|part\d+of\d+)$|(^|/)((ndarray|tensor)-cache\.json|manifest\.ocdbt)$`)

// IsModelFile reports whether a file is named as weights, a piece of them or their index are.
func IsModelFile(name string) bool {
	_, forLoaders := ParseName(name)
	return forLoaders || IsWeights(name) || modelPart.MatchString(name)
}

// isHidden covers the "._NAME" that macOS leaves beside each file that it copies.
func isHidden(name string) bool { return path.Base(name)[0] == '.' }

var trainingState = regexp.MustCompile(`^(optimizer|scheduler|scaler|rng_state|random_states|training_args)(_\d+)?\.(pt|pth|bin|pkl)$`)

// IsTrainingState reports whether a file is one that Hugging Face's Trainer or accelerate saves beside the weights.
func IsTrainingState(name string) bool { return trainingState.MatchString(path.Base(name)) }
