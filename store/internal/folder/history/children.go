package history

import (
	"iter"
	"sort"
)

// Children yields what is directly in dir, in order. It reads no page that lies wholly under a subdirectory.
func (t *Tree) Children(dir string) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		// isPassed is true of a start of the entries: those up to dir, and then up to the end of the last child.
		last := dir
		isPassed := func(path string) bool {
			return ComparePaths(path, last) <= 0 || last != dir && Within(last, path)
		}
		for leaves := t.leavesOf(dir); len(leaves) > 0; leaves = leaves[1:] {
			next := sort.Search(len(leaves), func(i int) bool { return !isPassed(string(leaves[i].First)) })
			leaves = leaves[max(next-1, 0):]
			leaf, err := t.page(leaves[0].Layout)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range leaf.Entries {
				e := &leaf.Entries[i].Entry
				if isPassed(e.Path) {
					continue
				}
				if !Within(dir, e.Path) || !yield(e, nil) {
					return
				}
				last = e.Path
			}
		}
	}
}
