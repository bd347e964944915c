package view

import (
	"context"
	"io/fs"
	"log/slog"
	"strings"
	"time"

	"tensorfs/store"
	"tensorfs/store/neuron"
	"tensorfs/store/view/internal/lazy"
)

const (
	registryName = "registry.json"
	cacheName    = "cache"
)

// Writable starts the one part of the tree that a mount may let programs
// change, and returns its path. The tree itself shows what has been stored of it.
func (f *FS) Writable(log *slog.Logger) (string, *neuron.Cache) {
	return "neuron/" + cacheName, neuron.New(f.store).OpenCache(log)
}

// ExportNeuron writes what filter selects of the directory neuron to dir, as Export does.
func (f *FS) ExportNeuron(ctx context.Context, filter neuron.Filter, dir string, progress store.Progress) (Exported, error) {
	result, err := f.neuronDir(".", filter).Export(ctx, dir, progress)
	result.Notes = []string{}
	return result, err
}

// neuronDir makes each of its three parts only when that is asked for.
func (f *FS) neuronDir(name string, filter neuron.Filter) *Node {
	catalogue := neuron.New(f.store)
	registry := lazy.Value(func() (*Node, error) {
		text, changed, err := catalogue.Registry(filter)
		return textFile(registryName, changed, text), err
	})
	cache := f.entryDir(cacheName, 0, lazy.Value(func() ([]neuron.Entry, error) { return catalogue.Entries(filter) }))
	legacy := f.entryDir(name, 0, lazy.Value(func() ([]neuron.Entry, error) { return catalogue.Files(filter) }))
	lookup := func(child string) (*Node, error) {
		switch child {
		case registryName:
			return registry()
		case cacheName:
			return cache, nil
		}
		return legacy.Lookup(child)
	}
	list := func() ([]*Node, error) {
		file, err := registry()
		if err != nil {
			return nil, err
		}
		versions, err := legacy.List()
		return append(versions, file, cache), err
	}
	return newDir(name, epoch, lookup, list)
}

// entryDir is the directory that the first skip bytes of the entries' paths lead to.
func (f *FS) entryDir(name string, skip int, load func() ([]neuron.Entry, error)) *Node {
	children := lazy.Value(func() (map[string][]neuron.Entry, error) {
		entries, err := load()
		below := map[string][]neuron.Entry{}
		for _, entry := range entries {
			child, _, _ := strings.Cut(entry.Path[min(skip, len(entry.Path)):], "/")
			below[child] = append(below[child], entry)
		}
		return below, err
	})
	lookup := func(child string) (*Node, error) {
		below, err := children()
		switch entries := below[child]; {
		case err != nil:
			return nil, err
		case len(entries) == 0:
			return nil, fs.ErrNotExist
		case len(entries[0].Path) == skip+len(child):
			return f.entryNode(child, entries[0]), nil
		default:
			return f.entryDir(child, skip+len(child)+1, func() ([]neuron.Entry, error) { return entries, nil }), nil
		}
	}
	list := func() (nodes []*Node, err error) {
		below, err := children()
		for child := range below {
			if node, err := lookup(child); err == nil {
				nodes = append(nodes, node)
			}
		}
		return nodes, err
	}
	return newDir(name, epoch, lookup, list)
}

func (f *FS) entryNode(name string, entry neuron.Entry) *Node {
	switch {
	case entry.Target != "":
		return link(name, entry.Time, entry.Target)
	case entry.Layout.IsZero():
		return textFile(name, entry.ModTime("."), entry.Text)
	}
	return f.tree(entry.Layout, func(_ *store.Tree, path string) time.Time { return entry.ModTime(path) }).root(name, entry.ModTime("."))
}
