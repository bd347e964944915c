package neuron

import (
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store"
)

type knownKey struct {
	revision uint64
	key      string
}

// impliedDir stands for a directory that only the keys below it make.
var impliedDir = &Entry{Time: time.Unix(1, 0)}

// entry returns what the store has at key, or nil. It is cached because the
// kernel asks again at each step of each path.
func (c *Cache) entry(key string) (entry *Entry, err error) {
	if key == "." {
		return impliedDir, nil
	} else if !strings.HasPrefix(key, versionPrefix) {
		return nil, nil
	}
	revision, err := c.catalogue.store.Revision()
	if err != nil {
		return nil, err
	}
	if entry, known := c.known.Get(knownKey{revision.Number, key}); known {
		return entry, nil
	}
	if entry, err = c.load(key); err == nil {
		c.known.Add(knownKey{revision.Number, key}, entry)
	}
	return entry, err
}

func (c *Cache) load(key string) (*Entry, error) {
	item, err := c.catalogue.item(cacheKind, key)
	if err != nil {
		return nil, err
	} else if item.Kind != "" {
		entry, err := entryOf(item)
		return &entry, err
	} else if _, _, isModule := moduleOf(key); isModule {
		return nil, nil
	}
	for _, err := range c.catalogue.store.Items(cacheKind, key+"/") {
		return impliedDir, err
	}
	return nil, nil
}

// keyOf splits a name into the key of the item that would hold it, and the rest.
func keyOf(name string) (key, inside string) {
	if key, inside, ok := moduleOf(name); ok {
		return key, inside
	}
	return name, "."
}

// stored describes name as the store has it.
func (c *Cache) stored(name string) (*info, error) {
	key, inside := keyOf(name)
	entry, err := c.entry(key)
	if err != nil {
		return nil, err
	} else if entry == nil || inside != "." && c.isOwn(key) {
		return nil, syscall.ENOENT
	}
	found := &info{name: path.Base(name), mode: dirMode, modTime: entry.ModTime(inside)}
	switch {
	case inside != ".":
		return found, c.describe(found, entry.Layout, inside)
	case entry.Target != "":
		found.mode, found.target, found.size = linkMode, entry.Target, int64(len(entry.Target))
	case entry != impliedDir && entry.Layout.IsZero():
		found.mode, found.size, found.sys = 0o644, int64(len(entry.Text)), store.ID(blake3.Sum256(entry.Text))
		found.origin = &origin{text: entry.Text}
	}
	return found, nil
}

func (c *Cache) describe(found *info, layout store.ID, inside string) error {
	tree, err := c.catalogue.store.Tree(layout)
	if err != nil {
		return err
	}
	file, exists := tree.Entry(inside)
	if !exists {
		return syscall.ENOENT
	}
	found.mode, found.size, found.target = file.Mode, file.Size+int64(len(file.Target)), file.Target
	if file.Mode.IsRegular() {
		found.sys, found.origin = file.ID, &origin{layout: layout, path: inside}
	}
	return nil
}

func (c *Cache) isStored(name string) (bool, error) {
	_, err := c.stored(name)
	if err == syscall.ENOENT { //nolint:errorlint // a pack that is missing wraps one too
		return false, nil
	}
	return err == nil, err
}

func (c *Cache) storedChildren(dir string) (map[string]fs.FileMode, error) {
	children := map[string]fs.FileMode{}
	key, inside := keyOf(dir)
	entry, err := c.entry(key)
	if entry == nil || err != nil || c.isOwn(key) {
		return children, err
	}
	if !entry.Layout.IsZero() {
		tree, err := c.catalogue.store.Tree(entry.Layout)
		if err != nil {
			return nil, err
		}
		for _, child := range tree.List(inside) {
			children[path.Base(child.Path)] = child.Mode.Type()
		}
		return children, nil
	}
	prefix := strings.TrimPrefix(dir+"/", "./")
	for item, err := range c.catalogue.store.Items(cacheKind, prefix) {
		if err != nil {
			return nil, err
		} else if !fs.ValidPath(item.Key) { // it may come from another store
			continue
		}
		child, _, nested := strings.Cut(item.Key[len(prefix):], "/")
		if nested || len(item.Layouts) > 0 {
			children[child] = fs.ModeDir
		} else if record, _ := entryOf(item); record.Target != "" { // using it reports any damage
			children[child] = fs.ModeSymlink
		} else {
			children[child] = 0
		}
	}
	return children, nil
}
