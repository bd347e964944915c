package page

import (
	"encoding/json"
	"slices"

	"tensorfs/store"
)

// missingFiles lists the files of a version's commit that were never downloaded.
func missingFiles(version store.Version, tree *store.Tree) (paths []string) {
	var commit struct{ Files map[string]struct{} }
	if json.Unmarshal([]byte(version.HFTree), &commit) != nil {
		return nil // a whole version has no list
	}
	for path := range commit.Files {
		if _, found := tree.Entry(path); !found {
			paths = append(paths, path)
		}
	}
	slices.SortFunc(paths, compareNames)
	return paths
}
