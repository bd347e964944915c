package history

import (
	"errors"
	"iter"
	"sort"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// Pages remembers the pages that were read last. Those never change, so any trees may share it.
type Pages struct{ cache *lru.Cache[object.ID, *page] }

// NewPages returns an empty cache.
func NewPages() Pages {
	cache, _ := lru.New[object.ID, *page](256) // it fails only for a size below 1
	return Pages{cache}
}

// Tree is the entries of a version.
type Tree struct {
	Version
	// Load reads the objects that the entries name.
	Load chunks.Loader

	pages  Pages
	leaves []pageRef
	// branches has the stored pages above the leaves, by what is under them.
	branches map[object.ID]object.ID
}

// Open returns the tree of v, which for the zero Version is empty.
func (p Pages) Open(load chunks.Loader, v Version) (*Tree, error) {
	t := &Tree{Version: v, Load: load, pages: p, branches: map[object.ID]object.ID{}}
	if v.Layout.IsZero() {
		return t, nil
	}
	root, err := t.page(v.Layout)
	if err != nil {
		return nil, err
	}
	t.leaves = root.Pages
	// All leaves lie at one depth, so the first of a level tells whether it is theirs.
	for len(t.leaves) > 0 {
		if first, err := t.page(t.leaves[0].Layout); err != nil || len(first.Pages) == 0 {
			return t, err
		}
		if t.leaves, err = t.below(t.leaves); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *Tree) below(level []pageRef) (children []pageRef, err error) {
	for _, ref := range level {
		branch, err := t.page(ref.Layout)
		if err != nil {
			return nil, err
		}
		if len(branch.Pages) == 0 {
			return nil, chunks.Damaged(object.LayoutKey(ref.Layout), errors.New("its page lies too high in the tree"))
		}
		t.branches[digestOf(branch.Pages)] = ref.Layout
		children = append(children, branch.Pages...)
	}
	return children, nil
}

func (t *Tree) page(layout object.ID) (*page, error) {
	if p, found := t.pages.cache.Get(layout); found {
		return p, nil
	}
	p, err := loadPage(t.Load, layout)
	if err == nil {
		t.pages.cache.Add(layout, p)
	}
	return p, err
}

// leafOf returns the index of the leaf in which path belongs.
func (t *Tree) leafOf(path string) int {
	after := sort.Search(len(t.leaves), func(i int) bool { return ComparePaths(string(t.leaves[i].First), path) > 0 })
	return max(after-1, 0)
}

// leavesOf returns the leaves that may have entries within top.
func (t *Tree) leavesOf(top string) []pageRef {
	leaves := t.leaves[t.leafOf(top):]
	return leaves[:sort.Search(len(leaves), func(i int) bool {
		first := string(leaves[i].First)
		return ComparePaths(first, top) > 0 && !Within(top, first)
	})]
}

// Entry returns nil if there is none at path. Entries are shared, and must not be changed.
func (t *Tree) Entry(path string) (*Entry, error) {
	for e, err := range t.Entries(path) {
		if err != nil || e.Path != path {
			return nil, err
		}
		return e, nil
	}
	return nil, nil
}

// Entries yields top and all under it, in the order of ComparePaths. After the error of a page it goes on with the next.
func (t *Tree) Entries(top string) iter.Seq2[*Entry, error] { return t.entriesIn(t.leavesOf(top), top) }

func (t *Tree) entriesIn(leaves []pageRef, top string) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for _, ref := range leaves {
			leaf, err := t.page(ref.Layout)
			if err != nil {
				if !yield(nil, err) {
					return
				}
				continue
			}
			for i := range leaf.Entries {
				if e := &leaf.Entries[i].Entry; Within(top, e.Path) && !yield(e, nil) {
					return
				}
			}
		}
	}
}

// Change is a path whose entry differs between two trees. Before or After is nil if that tree has none.
type Change struct{ Before, After *Entry }

// Path returns the path that has changed.
func (c Change) Path() string {
	if c.After != nil {
		return c.After.Path
	}
	return c.Before.Path
}

// Changes returns, in order, what differs within top. It reads only the pages that the two do not share.
func Changes(before, after *Tree, top string) (changes []Change, err error) {
	old, err := before.entriesNotIn(after, top)
	if err != nil {
		return nil, err
	}
	now, err := after.entriesNotIn(before, top)
	if err != nil {
		return nil, err
	}
	for len(old) > 0 || len(now) > 0 {
		switch {
		case len(now) == 0 || len(old) > 0 && ComparePaths(old[0].Path, now[0].Path) < 0:
			changes, old = append(changes, Change{Before: old[0]}), old[1:]
		case len(old) == 0 || old[0].Path != now[0].Path:
			changes, now = append(changes, Change{After: now[0]}), now[1:]
		default:
			if !old[0].Equal(now[0]) {
				changes = append(changes, Change{old[0], now[0]})
			}
			old, now = old[1:], now[1:]
		}
	}
	return changes, nil
}

// Between is Changes for two versions that have not been opened.
func (p Pages) Between(load chunks.Loader, before, after Version, top string) ([]Change, error) {
	old, err := p.Open(load, before)
	if err != nil {
		return nil, err
	}
	now, err := p.Open(load, after)
	if err != nil {
		return nil, err
	}
	return Changes(old, now, top)
}

// entriesNotIn returns the entries of the leaves that other does not have.
func (t *Tree) entriesNotIn(other *Tree, top string) (entries []*Entry, err error) {
	shared := map[object.ID]bool{}
	for _, ref := range other.leavesOf(top) {
		shared[ref.Layout] = true
	}
	var own []pageRef
	for _, ref := range t.leavesOf(top) {
		if !shared[ref.Layout] {
			own = append(own, ref)
		}
	}
	for e, err := range t.entriesIn(own, top) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}
