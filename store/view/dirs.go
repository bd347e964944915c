package view

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"
)

func newDir(name string, modTime time.Time, lookup func(name string) (*Node, error), list func() ([]*Node, error)) *Node {
	return &Node{name: name, mode: fs.ModeDir | 0o755, modTime: modTime, lookup: lookup, list: list}
}

// listedDir is a directory that is small enough to list for each lookup.
func listedDir(name string, modTime time.Time, list func() ([]*Node, error)) *Node {
	lookup := func(name string) (*Node, error) {
		children, err := list()
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(children, func(child *Node) bool { return child.name == name }); i >= 0 {
			return children[i], nil
		}
		return nil, fs.ErrNotExist
	}
	return newDir(name, modTime, lookup, list)
}

func fixedDir(name string, modTime time.Time, children []*Node) *Node {
	return listedDir(name, modTime, func() ([]*Node, error) { return slices.Clone(children), nil })
}

// deferredDir shows the directory that load returns, and calls it only when it is entered.
func deferredDir(name string, modTime time.Time, load func() (*Node, error)) *Node {
	lookup := func(child string) (*Node, error) {
		dir, err := load()
		if err != nil {
			return nil, err
		}
		return dir.Lookup(child)
	}
	list := func() ([]*Node, error) {
		dir, err := load()
		if err != nil {
			return nil, err
		}
		return dir.List()
	}
	return newDir(name, modTime, lookup, list)
}

// mergedDir shows the children of two directories. One of the first hides one of the second.
func mergedDir(first, second *Node) *Node {
	lookup := func(child string) (*Node, error) {
		node, err := first.Lookup(child)
		if errors.Is(err, fs.ErrNotExist) {
			return second.Lookup(child)
		}
		return node, err
	}
	list := func() ([]*Node, error) {
		children, err := first.List()
		more, moreErr := second.List()
		children = append(children, more...)
		slices.SortStableFunc(children, func(a, b *Node) int { return strings.Compare(a.name, b.name) })
		return slices.CompactFunc(children, func(a, b *Node) bool { return a.name == b.name }), errors.Join(err, moreErr)
	}
	return newDir(first.name, time.Unix(max(first.modTime.Unix(), second.modTime.Unix()), 0), lookup, list)
}

// textDir shows contents that are keyed by slash-separated paths. A file hides a directory of its name.
func textDir(name string, modTime time.Time, files map[string][]byte) *Node {
	children, below := map[string]*Node{}, map[string]map[string][]byte{}
	for path, text := range files {
		if dir, rest, nested := strings.Cut(path, "/"); !nested {
			children[path] = textFile(path, modTime, text)
		} else if below[dir] == nil {
			below[dir] = map[string][]byte{rest: text}
		} else {
			below[dir][rest] = text
		}
	}
	for dir, files := range below {
		if children[dir] == nil {
			children[dir] = textDir(dir, modTime, files)
		}
	}
	lookup := func(child string) (*Node, error) {
		if children[child] == nil {
			return nil, fs.ErrNotExist
		}
		return children[child], nil
	}
	list := func() ([]*Node, error) { return slices.Collect(maps.Values(children)), nil }
	return newDir(name, modTime, lookup, list)
}
