package models

import (
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/history"
)

// changed is a path at or under which something has changed.
type changed struct {
	// all is set if anything under it may have.
	all      bool
	children map[string]*changed
}

var everything = &changed{all: true}

// at returns the node of a path, which it makes if need be.
func (c *changed) at(name string) *changed {
	if name == history.Top {
		return c
	}
	for step := range strings.SplitSeq(name, "/") {
		if c.children == nil {
			c.children = map[string]*changed{}
		}
		if c.children[step] == nil {
			c.children[step] = &changed{}
		}
		c = c.children[step]
	}
	return c
}

// search goes down a version along its changes, and finds the models at home in each directory on the way.
type search struct {
	tree *history.Tree
	keep func(*found) error
	// visited are the homes that it has looked at, and cleared those under which it has missed no model.
	visited, cleared map[string]bool
	// unread is set when the store fails to give something, until the visit of that directory ends.
	unread bool
}

func newSearch(tree *history.Tree, keep func(*found) error) *search {
	return &search{tree: tree, keep: keep, visited: map[string]bool{}, cleared: map[string]bool{}}
}

// hasCovered reports whether every model at home in dir has been found.
func (s *search) hasCovered(dir string) bool {
	if s.visited[dir] {
		return true
	}
	for ; !s.cleared[dir]; dir = path.Dir(dir) {
		if dir == path.Dir(dir) {
			return false
		}
	}
	return true
}

func (s *search) visit(dir string, c *changed) error {
	s.visited[dir], s.cleared[dir] = true, c.all
	kind := s.kindOf(dir)
	models := kind.models()
	var below []string
	for _, name := range s.subdirectories(dir, c) {
		if e := s.entry(name); e != nil && e.IsDir() && !isSkipped(path.Base(name)) && !kind.claims(name) {
			below = append(below, name)
		} else {
			s.cleared[name] = true
		}
	}
	if s.unread {
		models, s.unread = []*found{{home: dir, path: dir, unread: true}}, false
	}
	for _, model := range models {
		if err := s.keep(model); err != nil {
			return err
		}
	}
	for _, name := range below {
		within := everything
		if !c.all {
			within = c.children[path.Base(name)]
		}
		if err := s.visit(name, within); err != nil {
			return err
		}
	}
	return nil
}

// subdirectories returns the paths in dir that may be, or may have been, directories with changes.
func (s *search) subdirectories(dir string, c *changed) (paths []string) {
	if !c.all {
		for _, name := range slices.Sorted(maps.Keys(c.children)) {
			paths = append(paths, path.Join(dir, name))
		}
		return paths
	}
	for e := range s.children(dir) {
		if e.IsDir() {
			paths = append(paths, e.Path)
		}
	}
	return paths
}
