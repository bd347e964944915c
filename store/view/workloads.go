package view

import (
	"context"
	"slices"
	"sync"
	"time"

	"tensorfs/store"
	"tensorfs/store/workload"
)

// workloadCache keeps what was derived from the sources for as long as they stay the same.
type workloadCache struct {
	mu        sync.Mutex
	sources   *workload.Sources
	catalogue *workload.Catalogue
	exports   map[workload.Filter]*Node
}

// load needs the caller to hold mu.
func (c *workloadCache) load(sources *workload.Sources) error {
	// A remote's sources can change while a later change of ours gives the time.
	sameID := func(a, b workload.Source) bool { return a.ID == b.ID }
	if c.sources != nil {
		if age := sources.Changed().Compare(c.sources.Changed()); age < 0 || age == 0 && slices.EqualFunc(sources.List, c.sources.List, sameID) {
			return nil
		}
	}
	catalogue, err := sources.Load(context.Background())
	if err == nil {
		c.sources, c.catalogue, c.exports = sources, catalogue, map[workload.Filter]*Node{}
	}
	return err
}

func (c *workloadCache) models(sources *workload.Sources) ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.load(sources); err != nil {
		return nil, err
	}
	return c.catalogue.Models, nil
}

func (c *workloadCache) export(sources *workload.Sources, filter workload.Filter) (*Node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.load(sources); err != nil {
		return nil, err
	}
	if c.exports[filter] == nil {
		export, err := c.catalogue.Export(filter)
		if err != nil {
			return nil, err
		}
		c.exports[filter] = textDir(".", c.sources.Changed(), export.Files)
	}
	return c.exports[filter], nil
}

func (m moment) workloads(name string) *Node {
	return listedDir(name, epoch, func() ([]*Node, error) {
		sources, err := workload.List(m.store)
		if err != nil {
			return nil, err
		}
		changed, cache := sources.Changed(), &m.workloadCache
		exported := func(name string, filter workload.Filter) *Node {
			return deferredDir(name, changed, func() (*Node, error) { return cache.export(sources, filter) })
		}
		models := func() (dirs []*Node, err error) {
			names, err := cache.models(sources)
			for _, name := range names {
				dirs = append(dirs, exported(name, workload.Filter{Model: name}))
			}
			return dirs, err
		}
		kept := make([]*Node, len(sources.List))
		for i, source := range sources.List {
			kept[i] = m.version(source.ID.Short(), store.Version{Layout: source.Layout, Time: source.Imported.Truncate(time.Second)})
		}
		return []*Node{
			exported("all", workload.Filter{}),
			listedDir("models", changed, models),
			fixedDir("sources", changed, kept),
			exported("untuned", workload.Filter{Untuned: true}),
		}, nil
	})
}

// Workloads returns an export as a directory, for Node.Export to write.
func Workloads(export workload.Export) *Node { return textDir(".", epoch, export.Files) }
