package neuron

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path"
	"strings"
	"syscall"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store"
)

// Cache is a live compile cache: the stored entries under a scratch layer,
// which every Cache of a store shares. A finished entry moves from the scratch
// layer into the store by itself.
//
// Names are as for io/fs, and no method follows a link. The Sys of a FileInfo
// is a store.ID for a stored file and a *syscall.Stat_t for a scratch one.
//
// Reading takes no lock. It looks at the scratch layer first, and an entry is
// committed before it leaves that layer, so a reader never misses it.
type Cache struct {
	catalogue *Catalogue
	scratch   scratch
	known     *lru.Cache[knownKey, *Entry]
	settler   *settler
}

// OpenCache returns the live cache, which logs its failures in the background.
// It creates nothing until it is written to.
func (c *Catalogue) OpenCache(log *slog.Logger) *Cache {
	cache := c.cache()
	cache.settler = startSettler(cache, log)
	return cache
}

// cache returns a Cache that settles nothing by itself.
func (c *Catalogue) cache() *Cache {
	known, _ := lru.New[knownKey, *Entry](256) // it fails only for a size below 1
	return &Cache{catalogue: c, scratch: newScratch(c.store), known: known}
}

// Close stores the entries that have finished. The rest stays for the next Cache.
func (c *Cache) Close() { c.settler.stop() }

// Lstat describes a file, directory or link.
func (c *Cache) Lstat(name string) (fs.FileInfo, error) {
	found, err := c.stat(name)
	if errors.Is(err, syscall.ENOENT) && decidesAHit(name) {
		c.catalogue.store.AskRemote()
		key, _ := keyOf(name)
		c.tryToClear(key) // a graph that waits here would hide what has just come
		found, err = c.stat(name)
	}
	if err == nil && found.inScratch() && c.tryToClear(name) {
		found, err = c.stat(name)
	}
	if err != nil {
		return nil, err
	} else if c.isFalseMarker(name) {
		return nil, syscall.ENOENT
	}
	return found, nil
}

// tryToClear reports whether name was obsolete. If it cannot be cleared, as in a read-only store, it stays.
func (c *Cache) tryToClear(name string) bool {
	obsolete := c.isObsolete(name)
	if obsolete {
		_ = c.change(name, func() error { return c.clearObsolete(name) })
	}
	return obsolete
}

// decidesAHit reports whether the runtime looks at name to find a compiled entry. Only then is a miss worth asking a remote.
func decidesAHit(name string) bool {
	_, inside := keyOf(name)
	return strings.HasPrefix(name, versionPrefix) && (inside == "." || inside == doneFile)
}

func (c *Cache) stat(name string) (*info, error) {
	found, err := c.scratch.stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return c.stored(name)
	} else if errors.Is(err, syscall.ENOTDIR) || err == nil && found.isWhiteout() {
		return nil, syscall.ENOENT
	}
	return found, err
}

// List returns the names in a directory, each with the type bits of its mode.
func (c *Cache) List(name string) (map[string]fs.FileMode, error) {
	children, err := c.list(name)
	maps.DeleteFunc(children, func(child string, _ fs.FileMode) bool {
		if !isLock(child) && child != doneFile {
			return false
		}
		_, err := c.Lstat(path.Join(name, child)) // which removes a stale lock and hides a false marker
		return isGone(err)
	})
	return children, err
}

func (c *Cache) list(name string) (map[string]fs.FileMode, error) {
	upper, err := c.scratch.list(name)
	if err != nil {
		return nil, err
	}
	children, err := c.storedChildren(name)
	if err != nil {
		return nil, err
	}
	maps.Copy(children, upper)
	maps.DeleteFunc(children, func(_ string, mode fs.FileMode) bool { return mode == whiteout })
	return children, nil
}

// ReadLink returns a link's text.
func (c *Cache) ReadLink(name string) (string, error) {
	found, err := c.stat(name)
	if err != nil {
		return "", err
	} else if found.target == "" {
		return "", syscall.EINVAL
	}
	return found.target, nil
}

// Open opens a file for reading. The result is an io.ReaderAt, and keeps its content.
func (c *Cache) Open(name string) (fs.File, error) {
	file, err := c.scratch.open(name, os.O_RDONLY)
	if err == nil {
		return &scratchFile{File: file}, nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	found, err := c.stored(name)
	if err != nil {
		return nil, err
	} else if found.origin == nil {
		return nil, syscall.EINVAL
	}
	return c.openStored(found)
}

// walk describes dir and all that lies below it, by paths relative to dir.
func (c *Cache) walk(dir string) (map[string]*info, error) {
	tree := map[string]*info{}
	var visit func(name string) error
	visit = func(name string) error {
		found, err := c.stat(path.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.ErrDamaged) {
			return nil
		} else if err != nil {
			return err
		}
		if tree[name] = found; !found.IsDir() {
			return nil
		}
		children, err := c.list(path.Join(dir, name))
		for child := range children {
			if err == nil {
				err = visit(path.Join(name, child))
			}
		}
		return err
	}
	return tree, visit(".")
}
