package sets

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/pyjson"
	"tensorfs/store/internal/format/safetensors"
	"tensorfs/store/internal/format/torch"
)

// isIndex also matches variants, such as model.safetensors.index.fp16.json, and Keras's model.weights.json.
func isIndex(name string, _ []byte) bool {
	isNamedSo := strings.Contains(path.Base(name), ".index.") || strings.HasSuffix(name, ".weights.json")
	return path.Ext(name) == ".json" && isNamedSo && !isHidden(name)
}

// shardNames is one name, or in Keras a list of them.
type shardNames []string

func (s *shardNames) UnmarshalJSON(text []byte) error {
	if text[0] == '[' {
		return json.Unmarshal(text, (*[]string)(s))
	}
	*s = make(shardNames, 1)
	return json.Unmarshal(text, &(*s)[0])
}

func parseIndex(_ format.Dir, name string, f format.File) ([]format.Part, error) {
	shards, err := readIndex(name, f)
	if len(shards) == 0 {
		return nil, err
	}
	return []format.Part{{Path: name}}, nil
}

// Shards returns the paths that an index lists, or none for other JSON.
func Shards(name string, f format.File) ([]string, error) {
	shards, err := readIndex(name, f)
	return slices.Sorted(maps.Keys(shards)), err
}

// readIndex returns the sorted names of the tensors in each shard.
func readIndex(name string, f format.File) (map[string][]string, error) {
	start, err := format.ReadHead(f, 4096)
	stem, _, _ := strings.Cut(path.Base(name), ".index.")
	if err != nil || !IsWeights(stem) && !bytes.Contains(start, []byte(`"weight_map"`)) {
		return nil, err
	}
	text, err := format.ReadText(name, f)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]shardNames `json:"weight_map"`
	}
	if err := pyjson.Unmarshal(text, &index); err != nil && !pyjson.Valid(text) {
		return nil, format.Damaged(name, "is truncated or is not JSON (%v)", err)
	} else if err != nil {
		return nil, nil
	}
	shards := map[string][]string{}
	for _, tensor := range slices.Sorted(maps.Keys(index.Shards)) {
		for _, listed := range index.Shards[tensor] {
			shard, err := format.Sibling(name, listed)
			if err != nil {
				return nil, err
			}
			shards[shard] = append(shards[shard], tensor)
		}
	}
	return shards, nil
}

func indexedSets(dir format.Dir, parts map[string]format.Part) ([]set, error) {
	var all []set
	paths := dir.Paths()
	for _, name := range paths {
		if !isIndex(name, nil) {
			continue
		}
		f, err := dir.Open(name)
		if err != nil {
			return nil, err
		}
		shards, err := readIndex(name, f)
		f.Close()
		if _, reported := errors.AsType[*format.Damage](err); err != nil && !reported {
			return nil, err
		}
		if len(shards) > 0 {
			all = append(all, indexedSet(name, shards, paths, parts))
		}
	}
	return all, nil
}

func indexedSet(index string, shards map[string][]string, paths []string, parts map[string]format.Part) set {
	s := set{index: index}
	var missing []string
	for _, shard := range slices.Sorted(maps.Keys(shards)) {
		if _, found := slices.BinarySearch(paths, shard); found {
			s.files = append(s.files, shard)
		} else {
			missing = append(missing, shard)
		}
	}
	if len(missing) > 0 {
		s.damage = format.Missing(missing[0], index)
		s.damage.Cause += andMore(len(missing) - 1)
		// A download of one format often brings along the index of another.
		s.damage.Mild = len(s.files) == 0 && slices.ContainsFunc(paths, func(other string) bool {
			return path.Dir(other) == path.Dir(index) && IsWeights(other) && !IsTrainingState(other)
		})
		return s
	}
	if !slices.ContainsFunc(s.files, func(file string) bool { return parts[file].Format != "" }) {
		s.damage = unreadable(s.files[0], "as weights, and nor can anything else that "+index+" lists")
	} else if s.damage = oddOneOut(s.files, parts); s.damage == nil {
		s.damage = lostTensors(index, shards, parts)
	}
	return s
}

func andMore(n int) string {
	if n == 0 {
		return ""
	}
	return ", along with " + english.Plural(n, "more part", "")
}

// lostTensors finds the tensors that an index lists and no shard has. Loaders
// read every shard, so it does not matter which one has a tensor.
func lostTensors(index string, shards map[string][]string, parts map[string]format.Part) *format.Damage {
	held := map[string]bool{}
	for shard := range shards {
		// Only these formats are sure to name a tensor as the index does.
		if kind := parts[shard].Format; kind != safetensors.Format.Name && kind != torch.Format.Name {
			return nil
		}
		for _, t := range parts[shard].Tensors {
			held[t.Name] = true
		}
	}
	var stale, wrong *format.Damage
	anyFound := false
	for _, shard := range slices.Sorted(maps.Keys(shards)) {
		listed := shards[shard]
		lost := slices.DeleteFunc(slices.Clone(listed), func(name string) bool { return held[name] })
		anyFound = anyFound || len(lost) < len(listed)
		if len(lost) == len(listed) && wrong == nil {
			wrong = format.Damaged(shard, "is the wrong part (it has none of the tensors that %s lists for it, such as %.200q)", index, lost[0])
		}
		if len(lost) > 0 && stale == nil {
			stale = format.Damaged(shard, "lacks %s that %s lists for it, such as %.200q", english.Plural(len(lost), "tensor", ""), index, lost[0])
			// Quantizers and merge tools often copy the index of the model that they started from.
			stale.Mild, stale.Doubtful = true, true
			stale.Cure = "if the model does not load, " + format.Refetch
		}
	}
	if wrong != nil && anyFound {
		return wrong
	}
	return stale
}
