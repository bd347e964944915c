package gc

import (
	"errors"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
)

// withoutEvicted returns those of packs whose live objects can be copied without the backup.
func (c *collector) withoutEvicted(packs []packUse) (local []packUse, err error) {
	if !c.repo.Backup.Evicts() {
		return packs, nil
	}
	for _, use := range packs {
		isLocal, err := c.isLocal(use.name)
		if err != nil {
			return nil, err
		} else if isLocal {
			local = append(local, use)
		}
	}
	return local, nil
}

func (c *collector) isLocal(name pack.Name) (bool, error) {
	keys, err := c.liveKeysIn(name)
	if err != nil {
		return false, err
	}
	reader := c.repo.Reader()
	for _, key := range keys {
		chain, err := reader.Locate.Chain(key)
		if err != nil && !errors.Is(err, chunks.ErrDamaged) { // the copying reports damage
			return false, err
		}
		for _, entry := range chain {
			if isLocal, err := reader.IsLocal(entry.Location); !isLocal {
				return false, err
			}
		}
	}
	return true, nil
}
