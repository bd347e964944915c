package read

import (
	"testing"

	"tensorfs/store/internal/storage/object"
)

func TestTreeCacheHasNoCliff(t *testing.T) {
	const fits, rounds = 100, 50
	size := new(Listing).memory()
	for _, c := range []struct{ budget, inUse, mostMisses int }{
		{fits * size, fits, 0},
		{fits * size, fits + 1, rounds * fits / 20},
		{0, fewestTrees, 0},
		{0, fewestTrees + 1, rounds * fewestTrees / 4},
	} {
		cache, misses := newTreeCache(c.budget), -c.inUse // the first round must miss
		for i := range rounds * c.inUse {
			if layout := (object.ID{byte(i % c.inUse)}); cache.get(layout) == nil {
				misses++
				cache.add(&Tree{Listing: &Listing{Layout: layout}})
			}
		}
		if misses > c.mostMisses || len(cache.trees) > max(fewestTrees, c.budget/size) {
			t.Errorf("%+v: %d misses, and %d trees are kept", c, misses, len(cache.trees))
		}
	}
}
