package add

import (
	"path"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/storage/object"
)

// shortfall says how a revision falls short of the one that its name shows.
type shortfall int

const (
	noShortfall shortfall = iota
	// partial lacks weights, perhaps on purpose: loading a tokenizer fetches no more than that.
	partial
	// interrupted lacks what its download was about to fetch.
	interrupted
)

// download is what is known of a revision's completeness.
type download struct {
	snapshot object.Snapshot
	// missing has the parts that its manifests and numbered names call for.
	missing []*format.Damage
	// interrupted is set if its repository has a download that did not finish.
	interrupted bool
}

func (d download) shortOf(shown object.Snapshot) shortfall {
	has, had := filesOf(d.snapshot), filesOf(shown)
	whole, hasWeights, lacksWeights := d.weightDirs(has), false, false
	for _, isWhole := range whole {
		hasWeights = hasWeights || isWhole
	}
	for dir, wasWhole := range sets.WeightDirs(had) {
		isWhole, hasSome := whole[dir]
		if !wasWhole || isWhole {
			continue
		} else if hasSome {
			return interrupted
		}
		// Weights may have moved upstream. But a component, such as unet/, is there for its weights.
		_, isComponent := d.snapshot.Find(dir)
		lacksWeights = lacksWeights || !hasWeights || isComponent
	}
	switch {
	case d.interrupted && (lacksWeights || d.lacksWeightFileOf(shown) || d.isSubsetOf(shown)), len(has) == 0 && len(had) > 0:
		return interrupted
	case lacksWeights:
		return partial
	}
	return noShortfall
}

// isHalfCopyOf reports whether a directory that was made by hand is only a part of what it was.
func (d download) isHalfCopyOf(earlier object.Snapshot) bool {
	return d.shortOf(earlier) != noShortfall || d.isSubsetOf(earlier) && d.lacksWeightFileOf(earlier)
}

func (d download) isSubsetOf(other object.Snapshot) bool {
	return len(filesOnlyIn(d.snapshot, other)) == 0 && len(filesOnlyIn(other, d.snapshot)) > 0
}

func (d download) lacksWeightFileOf(other object.Snapshot) bool {
	return slices.ContainsFunc(filesOnlyIn(other, d.snapshot), func(file string) bool {
		return sets.IsWeights(file) && !sets.IsTrainingState(file)
	})
}

// weightDirs is sets.WeightDirs, but a manifest knows better than the names.
func (d download) weightDirs(files []string) map[string]bool {
	byName, whole := sets.WeightDirs(files), map[string]bool{}
	for dir := range byName {
		whole[dir] = !slices.ContainsFunc(d.missing, func(part *format.Damage) bool {
			return path.Dir(part.Path) == dir && (!part.Mild || !byName[dir])
		})
	}
	return whole
}

func filesOnlyIn(snapshot, other object.Snapshot) []string {
	return slices.DeleteFunc(filesOf(snapshot), func(file string) bool {
		_, found := other.Find(file)
		return found
	})
}

func filesOf(snapshot object.Snapshot) (paths []string) {
	for _, entry := range snapshot {
		if entry.IsFile() {
			paths = append(paths, entry.Path)
		}
	}
	return paths
}
