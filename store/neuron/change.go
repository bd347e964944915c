package neuron

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"tensorfs/store"
)

// change runs edit while nobody else changes the scratch layer, and then has name settled.
func (c *Cache) change(name string, edit func() error) error {
	unlock, err := c.scratch.lock(changeSlot)
	if err != nil {
		return err
	}
	defer unlock()
	defer c.settler.note(name)
	if key, inside := keyOf(name); inside != "." {
		if err := c.markOwn(key); err != nil {
			return err
		}
	}
	return edit()
}

// existing returns nil if there is nothing at name.
func (c *Cache) existing(name string) (*info, error) {
	found, err := c.stat(name)
	if err == syscall.ENOENT { //nolint:errorlint // a pack that is missing wraps one too
		return nil, nil
	}
	return found, err
}

func (c *Cache) checkVacant(name string) error {
	if found, err := c.existing(name); found == nil || err != nil {
		return err
	}
	return syscall.EEXIST
}

// OpenFile opens a file for writing, with any of os.O_CREATE, O_EXCL and
// O_TRUNC. thread is the caller, or 0: a lock that it makes lasts as long as its process.
//
// The result has the methods of an *os.File, and SetModTime(time.Time) error.
func (c *Cache) OpenFile(name string, flag int, mode fs.FileMode, thread int) (fs.File, error) {
	opened := &scratchFile{closed: func() { c.settler.note(name) }}
	err := c.change(name, func() error {
		if err := c.removeIfStale(name); err != nil {
			return err
		}
		switch found, err := c.existing(name); {
		case err != nil:
			return err
		case found == nil && flag&os.O_CREATE == 0:
			return syscall.ENOENT
		case found == nil:
			if err := c.createFile(name, mode, thread); err != nil {
				return err
			}
		case flag&os.O_EXCL != 0:
			return syscall.EEXIST
		case !found.mode.IsRegular():
			return syscall.ESTALE
		default:
			if err := c.copyUp(name, found); err != nil {
				return err
			}
		}
		var err error
		opened.File, err = c.scratch.open(name, os.O_RDWR|flag&os.O_TRUNC)
		return err
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

func (c *Cache) createFile(name string, mode fs.FileMode, thread int) error {
	if isRuntimeLock(name) {
		if err := c.eraseFalseMarker(name); err != nil {
			return err
		}
	}
	// The owner comes first, so that no crash leaves a lock without one.
	if err := c.setOwner(name, thread); err != nil {
		return err
	}
	return c.scratch.placeFile(name, func(file *scratchFile) error { return file.Chmod(mode) })
}

// copyUp brings a stored file or link into the scratch layer.
func (c *Cache) copyUp(name string, found *info) error {
	if found.inScratch() {
		return nil
	} else if found.target != "" {
		return c.placeLink(found.target, name)
	}
	return c.scratch.placeFile(name, func(file *scratchFile) error {
		if err := file.copyFrom(c, name); err != nil {
			return err
		}
		if err := file.SetModTime(found.modTime); err != nil {
			return err
		}
		// Without the sync, a power cut could leave a hollow copy over the good file.
		return file.Sync()
	})
}

func (c *Cache) placeLink(target, name string) error {
	return c.scratch.place(name, func() error { return os.Symlink(target, c.scratch.disk.Path(nextFile)) })
}

// Symlink makes a link.
func (c *Cache) Symlink(target, name string) error {
	return c.change(name, func() error {
		if err := c.checkVacant(name); err != nil {
			return err
		}
		return c.placeLink(target, name)
	})
}

// Mkdir makes a directory.
func (c *Cache) Mkdir(name string) error {
	return c.change(name, func() error {
		if err := c.checkVacant(name); err != nil {
			return err
		}
		// It may take the place of a removed directory, whose files must stay removed.
		hidden, err := c.storedChildren(name)
		if err != nil {
			return err
		}
		if _, inside := keyOf(name); inside == "." {
			hidden = nil
		}
		return c.scratch.place(name, func() error {
			err := c.scratch.disk.Mkdir(nextFile)
			for child := range hidden {
				if err == nil {
					err = c.scratch.makeWhiteout(path.Join(nextFile, child))
				}
			}
			return err
		})
	})
}

// Remove removes a file, a link or an empty directory. An entry leaves the
// store once its own directory is removed.
func (c *Cache) Remove(name string) error {
	return c.change(name, func() error {
		found, err := c.stat(name)
		if err == nil && found.IsDir() {
			err = c.checkEmpty(name)
		} else if err == nil && path.Base(name) == neffFile {
			err = c.eraseFalseMarker(name)
		}
		if err != nil {
			return err
		}
		return c.erase(name)
	})
}

func (c *Cache) checkEmpty(dir string) error {
	if children, err := c.list(dir); len(children) == 0 {
		return err
	}
	return syscall.ENOTEMPTY
}

// erase takes name out of both layers.
func (c *Cache) erase(name string) error {
	stored, err := c.isStored(name)
	if err != nil {
		return err
	}
	key, inside := keyOf(name)
	stored = stored && !c.isOwn(key) // what it hides stays
	if stored && inside != "." {
		return c.scratch.placeWhiteout(name)
	}
	// The directory above must outlast the last key that implied it.
	if err := c.scratch.makeDirs(path.Dir(name)); err != nil {
		return err
	}
	if stored {
		if err := c.catalogue.commit(func() (store.Edit, error) {
			return store.Edit{Remove: []store.Item{{Kind: cacheKind, Key: key}}}, nil
		}); err != nil {
			return err
		}
	}
	return errors.Join(c.scratch.remove(name), c.setOwner(name, nobody))
}

// Rename moves a file or directory, in place of any other if replace is set.
// A directory with stored content gives EXDEV, on which mv copies it.
func (c *Cache) Rename(from, to string, replace bool) error {
	defer c.settler.note(from)
	return c.change(to, func() error {
		source, err := c.stat(from)
		if err != nil || from == to {
			return err
		}
		switch target, err := c.existing(to); {
		case err != nil:
			return err
		case target != nil && !replace:
			return syscall.EEXIST
		case target != nil && target.IsDir() && !source.IsDir():
			return syscall.EISDIR
		case target != nil && !target.IsDir() && source.IsDir():
			return syscall.ENOTDIR
		}
		if source.IsDir() {
			if err = c.checkMovable(from, to); err == nil {
				err = c.scratch.remove(to) // it may look empty and hold a whiteout
			}
		} else {
			err = c.copyUp(from, source)
		}
		if err != nil {
			return err
		}
		if err := c.scratch.makeDirs(path.Dir(from)); err != nil {
			return err
		}
		if err := c.scratch.makeDirs(path.Dir(to)); err != nil {
			return err
		}
		if err := c.scratch.replace(c.scratch.path(from), to); err != nil {
			return err
		}
		return c.afterMove(from, to)
	})
}

func (c *Cache) afterMove(from, to string) error {
	return errors.Join(c.setOwner(to, nobody), c.erase(from), c.eachEntry(to, c.markOwn))
}

func (c *Cache) checkMovable(from, to string) error {
	if target, _ := c.existing(to); target != nil && target.IsDir() {
		if err := c.checkEmpty(to); err != nil {
			return err
		}
	}
	for _, name := range []string{from, to} {
		if stored, err := c.isStored(name); stored || err != nil {
			return cmp.Or(err, error(syscall.EXDEV))
		}
	}
	return nil
}
