// Package sets checks the weights that are spread over several files: those
// that an index lists, and those whose names number them.
package sets

import (
	"path"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/safetensors"
)

// Format recognises the *.index.json of Hugging Face's libraries, and reviews every set.
var Format = format.Format{Name: "shard-index", Match: isIndex, Parse: parseIndex, Review: Check}

// A set is the files that make one save.
type set struct {
	// index is the file that lists the others, if there is one.
	index string
	// files are those that are there.
	files []string
	// damage is nil for a whole set.
	damage *format.Damage
}

// Check reports each set of dir that has a missing or wrong part.
func Check(dir format.Dir, parts map[string]format.Part) ([]*format.Damage, error) {
	all, err := indexedSets(dir, parts)
	if err != nil {
		return nil, err
	}
	// An index knows better than the names, whose totals are often off.
	listed := map[string]bool{}
	for _, s := range all {
		for _, file := range s.files {
			listed[file] = true
		}
	}
	unlisted := slices.DeleteFunc(slices.Clone(dir.Paths()), func(file string) bool { return listed[file] })
	all = slices.Concat(all, numberedSets(unlisted, parts), orphanedSets(unlisted, parts))

	// No loader needs what an earlier save or another download has left beside a whole model.
	hasWhole := map[string]bool{}
	for _, s := range all {
		if s.index != "" && s.damage == nil {
			hasWhole[path.Dir(s.index)] = true
		}
	}
	for _, file := range dir.Paths() {
		if name, ok := ParseName(file); ok && name.IsModel() && name.Kind == Single && !listed[file] {
			hasWhole[path.Dir(file)] = true
		}
	}
	var found []*format.Damage
	for _, s := range all {
		if s.damage == nil {
			continue
		}
		s.damage.Set = s.files
		s.damage.Mild = s.damage.Mild || s.index != "" && hasWhole[path.Dir(s.index)]
		found = append(found, s.damage)
	}
	return found, nil
}

// oddOneOut finds a file that is not of the format of the others, such as a saved error page.
func oddOneOut(files []string, parts map[string]format.Part) *format.Damage {
	read := slices.IndexFunc(files, func(file string) bool { return parts[file].Format != "" })
	if read < 0 {
		return nil
	}
	for _, file := range files {
		if parts[file].Format == "" {
			return unreadable(file, "as "+parts[files[read]].Format+", as the other parts of its set can")
		}
	}
	return nil
}

// unreadable reports a part that is of no known format.
func unreadable(file, how string) *format.Damage {
	damage, ext := format.Damaged(file, "cannot be read %s", how), path.Ext(file)
	// The other formats have valid files that are beyond their parsers.
	damage.Mild = ext != safetensors.Extension && ext != ".gguf"
	if damage.Mild {
		damage.Cure = "if it does not load, " + format.Refetch
	}
	return damage
}

// WeightDirs goes by names alone. It returns each directory that has weights, and
// whether some of those are whole: a file that stands alone, or a set without a gap.
func WeightDirs(paths []string) (whole map[string]bool) {
	inGappedSet := map[string]bool{}
	for _, s := range numberedSets(paths, nil) {
		for _, file := range s.files {
			inGappedSet[file] = s.damage != nil
		}
	}
	whole = map[string]bool{}
	for _, file := range paths {
		if dir := path.Dir(file); IsWeights(file) && !IsTrainingState(file) {
			whole[dir] = whole[dir] || !inGappedSet[file]
		}
	}
	return whole
}
