package read

import (
	"math/rand/v2"
	"sync"

	"tensorfs/store/internal/storage/object"
)

const (
	// treeBudget bounds the memory of a Reader's decoded trees, in bytes.
	treeBudget = 48 << 20
	// fewestTrees are kept however large they are.
	fewestTrees = 16
)

// treeCache drops trees at random. If it dropped the oldest, a program that goes
// round one tree more than fits would miss every time.
type treeCache struct {
	budget int

	mu    sync.Mutex
	trees map[object.ID]*Tree
	list  []*Tree
	size  int
}

func newTreeCache(budget int) *treeCache {
	return &treeCache{budget: budget, trees: map[object.ID]*Tree{}}
}

// get returns nil for a tree that is not cached.
func (c *treeCache) get(layout object.ID) *Tree {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trees[layout]
}

func (c *treeCache) add(tree *Tree) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trees[tree.Layout] != nil {
		return
	}
	c.size += tree.memory()
	for c.size > c.budget && len(c.list) >= fewestTrees {
		i, last := rand.IntN(len(c.list)), len(c.list)-1
		c.size -= c.list[i].memory()
		delete(c.trees, c.list[i].Layout)
		c.list[i], c.list[last] = c.list[last], nil
		c.list = c.list[:last]
	}
	c.trees[tree.Layout] = tree
	c.list = append(c.list, tree)
}

// memory estimates the bytes of a decoded listing.
func (l *Listing) memory() int {
	const perListing, perEntry, perSpan, perTensor = 1 << 10, 256, 40, 192
	size := perListing + perEntry*len(l.Entries)
	for _, cut := range l.Cuts {
		if cut != nil {
			size += perSpan*len(cut.Spans) + perTensor*len(cut.Tensors)
		}
	}
	return size
}
