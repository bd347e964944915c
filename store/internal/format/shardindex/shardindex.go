// Package shardindex checks the *.index.json with which Hugging Face maps
// tensors to shard files.
package shardindex

import (
	"bytes"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/pyjson"
)

// Format recognises an index, and finds it damaged if shards are missing.
var Format = format.Format{Name: "shard-index", Match: match, Parse: parse}

var weightExtensions = []string{".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".npz", ".h5", ".msgpack"}

// match also takes variants, such as model.safetensors.index.fp16.json.
func match(name string, _ []byte) bool {
	return strings.Contains(path.Base(name), ".index.") && path.Ext(name) == ".json"
}

func parse(dir format.Dir, name string, f format.File) ([]format.Part, error) {
	start, err := format.ReadAt(f, 0, min(f.Size(), 4096))
	stem, _, _ := strings.Cut(path.Base(name), ".index.")
	if err != nil || !isWeights(stem) && !bytes.Contains(start, []byte(`"weight_map"`)) {
		return nil, err
	}
	shards, err := Shards(name, f)
	if len(shards) == 0 {
		return nil, err
	}
	paths := dir.Paths()
	missing := slices.DeleteFunc(slices.Clone(shards), func(shard string) bool {
		_, found := slices.BinarySearch(paths, shard)
		return found
	})
	// A download of one format often brings along the index of another.
	leftOver := len(missing) == len(shards) && slices.ContainsFunc(paths, func(other string) bool {
		return path.Dir(other) == path.Dir(name) && isWeights(other) && !IsTrainingState(other)
	})
	if len(missing) > 0 && !leftOver {
		return nil, format.Missing(missing[0], name)
	}
	return []format.Part{{Path: name}}, nil
}

func isWeights(name string) bool { return slices.Contains(weightExtensions, path.Ext(name)) }

// Shards returns the paths that an index lists, or none for other JSON.
func Shards(name string, f format.File) ([]string, error) {
	text, err := format.ReadText(name, f)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := pyjson.Unmarshal(text, &index); err != nil && !pyjson.Valid(text) {
		return nil, format.Damaged(name, "is truncated or is not JSON (%v)", err)
	} else if err != nil {
		return nil, nil
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	for i := range shards {
		if shards[i], err = format.Sibling(name, shards[i]); err != nil {
			return nil, err
		}
	}
	return shards, nil
}

var trainingState = regexp.MustCompile(`^(optimizer|scheduler|scaler|rng_state|random_states|training_args)(_\d+)?\.(pt|pth|bin|pkl)$`)

// IsTrainingState reports whether a file is one that Hugging Face's Trainer or accelerate saves beside the weights.
func IsTrainingState(name string) bool { return trainingState.MatchString(path.Base(name)) }
