package neuron

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/internal/userfiles/walk"
	"tensorfs/store/realpath"
)

// Count says how many things of one kind were found, and how many of those were new.
type Count struct {
	Found int `json:"found"`
	New   int `json:"new"`
}

// Imported is the result of Import and Add.
type Imported struct {
	Features Count `json:"features"`
	// Files counts the directories of features.
	Files   Count `json:"feature_files"`
	Entries Count `json:"entries"`
	Records Count `json:"records"`
	// LeftOut are the entries that will not be served.
	LeftOut []Verdict `json:"left_out"`
	// Differing are the keys that the store holds with other content, which it keeps.
	Differing []string `json:"differing"`
	// Ignored are the files that are no part of a registry or a cache.
	Ignored []string `json:"ignored"`
	// Notices say what else was skipped, and why.
	Notices []string `json:"notices"`
}

// Import merges, in one step, the registries, legacy cache repositories and
// compile caches that lie at or below path. What the store has, it keeps.
func (c *Catalogue) Import(ctx context.Context, path string) (Imported, error) {
	f, err := c.newFinder(ctx, path)
	// If path is a link, its own name may be the one that gives the compiler version.
	if base := filepath.Base(path); err == nil && strings.HasPrefix(base, versionPrefix) {
		f.root, err = realpath.Existing(filepath.Dir(filepath.Clean(path)))
		f.root = filepath.Join(f.root, base)
	}
	if err == nil {
		err = f.visit(f.root, nil, 0)
	}
	if err != nil {
		return Imported{}, err
	}
	if len(f.features)+len(f.records)+len(f.trees)+len(f.modules)+len(f.leftOut) == 0 {
		return Imported{}, fmt.Errorf("%s holds no features and no entries: name a %s, or a directory above %sVERSION/%s*%s",
			path, registryName, versionPrefix, modulePrefix, strings.Join(append([]string{""}, f.notices...), "; "))
	}
	return c.merge(ctx, f.finding, func(Imported) error { return nil })
}

// Add stores a feature and its files, the directory dir, in one step. Good
// cache entries among the files become hits. modelType names a directory above them.
func (c *Catalogue) Add(ctx context.Context, dir string, feature Feature, modelType string) (Imported, error) {
	feature.Model = cmp.Or(feature.Model, nameless)
	if err := feature.check(); err != nil {
		return Imported{}, err
	}
	if err := checkSegment("model type", modelType); err != nil {
		return Imported{}, err
	}
	f, err := c.newFinder(ctx, dir)
	if err != nil {
		return Imported{}, err
	} else if !isDir(f.root) {
		return Imported{}, fmt.Errorf("%s is not a directory: name the one that holds the compiled files", dir)
	}
	if verdict, err := judgeFiles(f.root); err != nil {
		return Imported{}, err
	} else if verdict.State != Good {
		return Imported{}, fmt.Errorf("%s was not added: %s", dir, verdict.Cause)
	}
	modelKey := feature.Model
	if modelKey == nameless {
		modelKey = feature.ModelHash
	}
	place := strings.Join([]string{feature.Version, modelType, feature.ModelHash, feature.NeuronHash}, "/")
	tree := &foundTree{f.root, filesKind, feature.key(), entryValue{Path: place}}
	f.features, f.trees = []store.Item{feature.item(modelKey)}, []*foundTree{tree}
	if err := f.visit(f.root, tree, 0); err != nil {
		return Imported{}, err
	}
	return c.merge(ctx, f.finding, func(result Imported) error {
		if slices.Contains(result.Differing, feature.key()) {
			return fmt.Errorf("the store has %s with other files or another description: give another neuron hash, or `tensorfs neuron rm` it first", feature.key())
		}
		return nil
	})
}

// merge commits what is new, if accept agrees.
func (c *Catalogue) merge(ctx context.Context, found finding, accept func(Imported) error) (Imported, error) {
	result := Imported{LeftOut: append([]Verdict{}, found.leftOut...), Differing: []string{}, Ignored: append([]string{}, found.ignored...)}
	batch, err := c.store.Begin()
	if err != nil {
		return result, err
	}
	defer batch.Close()
	// A tree that the store has is read too: that compares it, and heals it.
	trees := map[string][]store.Item{}
	for _, tree := range slices.Concat(found.trees, found.modules) {
		version, err := batch.AddTree(ctx, tree.dir)
		if err != nil {
			return result, fmt.Errorf("%s: %w", tree.dir, err)
		}
		tree.value.Files, tree.value.Size = version.Files, version.Size
		if item := tree.value.item(tree.kind, tree.key, version.Layout); found.isFirst(item, tree.dir) {
			trees[tree.kind] = append(trees[tree.kind], item)
		}
		files, err := walk.Dir(tree.dir, walk.Options{Store: c.store.Dir()})
		if err != nil {
			return result, fmt.Errorf("%s: %w", tree.dir, err)
		}
		for _, skip := range files.Skipped {
			found.notices = append(found.notices, "skipped "+filepath.Join(tree.dir, skip.Path)+": "+skip.Reason)
		}
	}
	slices.Sort(found.notices)
	result.Notices = slices.Compact(found.notices) // an entry may lie within a feature's files
	err = batch.Commit(func() (edit store.Edit, err error) {
		for _, part := range []struct {
			items []store.Item
			count *Count
		}{{found.features, &result.Features}, {trees[filesKind], &result.Files}, {trees[cacheKind], &result.Entries}, {found.records, &result.Records}} {
			fresh, differing, err := c.findNew(part.items, part.count)
			if err != nil {
				return edit, err
			}
			edit.Set, result.Differing = append(edit.Set, fresh...), append(result.Differing, differing...)
		}
		return edit, accept(result)
	})
	return result, err
}

// findNew returns those items of one kind that the store lacks, and the keys that it has otherwise.
func (c *Catalogue) findNew(items []store.Item, count *Count) (fresh []store.Item, differing []string, err error) {
	held, err := c.heldOf(items)
	if err != nil {
		return nil, nil, err
	}
	seen := map[string]bool{}
	for _, item := range items {
		if old := held[item.Key]; old.Kind == "" {
			held[item.Key], fresh = item, append(fresh, item)
		} else if !isSame(old, item) {
			differing = append(differing, item.Key)
		}
		seen[item.Key] = true
	}
	*count = Count{len(seen), len(fresh)}
	return fresh, differing, nil
}

// heldOf returns at least those of the store's items that have the keys of items.
func (c *Catalogue) heldOf(items []store.Item) (held map[string]store.Item, err error) {
	held = map[string]store.Item{}
	if len(items) > 1000 { // one scan is quicker than so many lookups
		all, err := c.items(items[0].Kind, "")
		for _, item := range all {
			held[item.Key] = item
		}
		return held, err
	}
	for i := 0; i < len(items) && err == nil; i++ {
		held[items[i].Key], err = c.item(items[i].Kind, items[i].Key)
	}
	return held, err
}

func isSame(a, b store.Item) bool {
	if a.Kind == featureKind {
		// A registry has room for one hash a model, so one that was exported may show another.
		x, y := rowOf(a), rowOf(b)
		return bytes.Equal(x.model, y.model) && bytes.Equal(x.feature, y.feature)
	}
	x, _ := entryOf(a) // what cannot be decoded differs
	y, _ := entryOf(b)
	return x.Layout == y.Layout && bytes.Equal(x.Text, y.Text) && x.Target == y.Target
}
