package convert

import (
	"cmp"
	"maps"
	"slices"

	"tensorfs/store/internal/format/sets"
)

// A save is what one call of a Hugging Face loader would read: one file, or the shards of an index.
type save struct {
	sets.Name
	format string
	files  []string
}

// saves lists the saves among the files, with those first that their loader prefers.
func (w *weights) saves() []save {
	formats := map[string]string{}
	for _, file := range w.files {
		formats[file.Path] = file.Format
	}
	var all []save
	indexed := map[string]bool{}
	for _, index := range slices.Sorted(maps.Keys(w.listed)) {
		name, ok := sets.ParseName(index)
		shards := slices.DeleteFunc(slices.Clone(w.listed[index]), func(shard string) bool { return formats[shard] == "" })
		if !ok || !name.IsModel() || len(shards) == 0 {
			continue
		}
		all = append(all, save{name, formats[shards[0]], shards})
		for _, shard := range shards {
			indexed[shard] = true
		}
	}
	for _, file := range w.files {
		name, ok := sets.ParseName(file.Path)
		if !ok || !name.IsModel() || indexed[file.Path] {
			continue
		}
		i := slices.IndexFunc(all, func(s save) bool { return s.Name == name && s.format == file.Format })
		if i < 0 {
			i, all = len(all), append(all, save{Name: name, format: file.Format})
		}
		all[i].files = append(all[i].files, file.Path)
	}
	slices.SortStableFunc(all, func(a, b save) int {
		return cmp.Or(cmp.Compare(a.Variant, b.Variant), cmp.Compare(a.turn(), b.turn()))
	})
	return all
}

// turn orders a loader's tries. transformers looks for one file before an index,
// diffusers the other way round, and neither reads shards that no index lists.
func (s save) turn() int {
	if s.Stem == diffusersStem && s.Kind == sets.Index {
		return -1
	}
	return int(s.Kind)
}

const diffusersStem = "diffusion_pytorch_model"

// mainFiles returns the files that a loader would pick in each format, and those of other variants.
// The main variant is the plain one, or else the first.
func (w *weights) mainFiles() (main, variants map[string]bool) {
	main, variants = map[string]bool{}, map[string]bool{}
	saves := w.saves()
	if len(saves) == 0 || saves[0].Variant != "" && w.arePieces(saves) {
		return main, variants
	}
	picked := map[string]bool{}
	for _, s := range saves {
		for _, file := range s.files {
			if s.Variant != saves[0].Variant {
				variants[file] = !main[file]
			} else if !picked[s.format] {
				main[file] = true
			}
		}
		picked[s.format] = true
	}
	w.variant = saves[0].Variant
	return main, variants
}

// arePieces tells model.part1 and model.part2 from variants, which have tensor names in common.
func (w *weights) arePieces(saves []save) bool {
	seen := map[string]bool{}
	for _, file := range w.files {
		for _, t := range file.tensors {
			if seen[t.Name] {
				return false
			}
			seen[t.Name] = true
		}
	}
	return saves[0].Variant != saves[len(saves)-1].Variant
}
