package neuron

import "path"

// ownMark is a whiteout in a scratch entry that began while the store had none
// at its key. If the store is given one later, the two are different compiles:
// the scratch entry hides the stored one whole, until it is finished or given up.
const ownMark = ".tensorfs-own"

func (c *Cache) isOwn(key string) bool {
	mark, err := c.scratch.stat(path.Join(key, ownMark))
	return err == nil && mark.isWhiteout()
}

// markOwn is for a caller that holds changeSlot. It leaves a stored entry alone.
func (c *Cache) markOwn(key string) error {
	if dir, err := c.scratch.stat(key); err != nil || !dir.IsDir() || c.isOwn(key) {
		return nil
	} else if stored, err := c.isStored(key); stored || err != nil {
		return err
	}
	return c.scratch.placeWhiteout(path.Join(key, ownMark))
}

// isObsolete reports whether name is a stale lock, or an entry that was given
// up and hides a good one which the store has been given since.
func (c *Cache) isObsolete(name string) bool {
	if _, inside, _ := moduleOf(name); inside != "." {
		return c.isStale(name)
	} else if stored, _ := c.isStored(name); !stored {
		return false
	}
	s, err := c.survey(name)
	if err != nil || s.writing || !s.inScratch() {
		return false
	}
	verdict, err := s.judge()
	if err != nil || verdict.State == Good || verdict.State == Locked {
		return false
	}
	return verdict.State == Failed || c.isOwn(name) && !s.isBusy(exportQuiet)
}

// clearObsolete is for a caller that holds changeSlot.
func (c *Cache) clearObsolete(name string) error {
	if isRuntimeLock(name) {
		return c.removeIfStale(name)
	} else if c.isObsolete(name) {
		return c.scratch.remove(name)
	}
	return nil
}
