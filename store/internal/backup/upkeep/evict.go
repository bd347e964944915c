package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"time"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/lock"
	"tensorfs/store/internal/userfiles/volume"
)

// readBackLasts is how long a pack that has been read back may leave without another reading.
const readBackLasts = time.Minute

// errLater ends an eviction that has met a gc, or other settings. The next round goes on.
var errLater = errors.New("evicting is put off")

// evict removes the least recently used packs until the store is within its limit, or none is left that may go.
func (w *writer) evict(ctx context.Context) error {
	defer w.pace.isUrgent.Store(false)
	tried := map[pack.Name]bool{}
	for {
		w.outcome.Stamps = stampsOf(w.repo)
		settings, err := link.ReadSettings(w.repo.Disk)
		if err != nil || settings.MaxLocal == 0 {
			return err
		}
		victims, sizes, err := w.chooseVictims(ctx, settings, tried)
		if len(victims) == 0 || err != nil {
			return err
		}
		err = w.evictGroup(ctx, settings, victims, sizes, tried)
		switch {
		case err != nil && !errors.Is(err, errLater):
			return err
		case w.inBackground && (err != nil || w.hasNewRecords()): // copying those comes first
			w.isPutOff = true
			return nil
		case err != nil:
			clear(tried)
		}
		if err := w.giveTurn(ctx); err != nil {
			return err
		}
	}
}

func (w *writer) hasNewRecords() bool {
	state, err := w.repo.Refresh()
	return err != nil || state.Applied != w.outcome.Record
}

// evictGroup reads nothing back while a gc runs, as that may take long.
func (w *writer) evictGroup(ctx context.Context, settings link.Settings, victims []pack.Name, sizes map[pack.Name]int64, tried map[pack.Name]bool) error {
	unlock, err := w.lockAgainstGC()
	if err != nil {
		return err
	}
	unlock()
	return w.eachPack(ctx, victims, sizes, func(ctx context.Context, name pack.Name) error {
		err := w.evictPack(ctx, settings, name, sizes[name])
		w.mu.Lock()
		defer w.mu.Unlock()
		tried[name] = true
		return w.tolerateLost(err)
	})
}

func (w *writer) chooseVictims(ctx context.Context, settings link.Settings, tried map[pack.Name]bool) (victims []pack.Name, sizes map[pack.Name]int64, err error) {
	space, err := local.Measure(w.repo)
	excess := space.Total - settings.MaxLocal
	if excess <= 0 || err != nil {
		return nil, nil, err
	}
	free, total := volume.Space(w.repo.Dir())
	w.pace.isUrgent.Store(excess > max(settings.MaxLocal/4, 8*pack.TargetSize) || total > 0 && excess > free)
	names := slices.DeleteFunc(slices.Collect(maps.Keys(space.Packs)), func(name pack.Name) bool {
		return tried[name] || w.ledger.Packs[name].Outline == 0
	})
	if len(names) == 0 {
		return nil, nil, nil
	}
	pinned, open, err := w.packsInUse(settings.Pins)
	if err != nil {
		return nil, nil, err
	}
	w.pinned = pinned
	names = slices.DeleteFunc(names, func(name pack.Name) bool { return pinned[name].Whole })
	slices.SortFunc(names, func(a, b pack.Name) int { return space.Packs[a].Used.Compare(space.Packs[b].Used) })
	// A program that has a file open may never read it again, or may at any moment.
	isOpen := func(name pack.Name) bool { return open[name].Whole }
	names = append(slices.DeleteFunc(slices.Clone(names), isOpen), slices.DeleteFunc(names, func(name pack.Name) bool { return !isOpen(name) })...)
	sizes = map[pack.Name]int64{}
	// The choice is made anew after each group, as reads go on.
	for excess = min(excess, groupSize); excess > 0 && len(names) > 0; names = names[1:] {
		victims, sizes[names[0]] = append(victims, names[0]), space.Packs[names[0]].Size
		excess -= sizes[names[0]]
	}
	if len(victims) == 0 {
		return nil, nil, nil
	}
	return victims, sizes, w.essentials.Update(ctx, w.repo)
}

// packsInUse returns what pins need, and what open files do.
func (w *writer) packsInUse(pins []string) (pinned, open local.Needs, err error) {
	err = w.repo.WithoutGC(func() error {
		keys, err := w.pinnedKeys(pins)
		if err != nil {
			return err
		}
		if pinned, err = local.NeedsOf(w.repo, keys); err != nil {
			return err
		}
		if keys, err = w.repo.PinnedKeys(); err == nil {
			open, err = local.NeedsOf(w.repo, keys)
		}
		return err
	})
	return pinned, open, err
}

// evictPack leaves a pack that gc frees meanwhile, or that cannot have an outline.
func (w *writer) evictPack(ctx context.Context, settings link.Settings, name pack.Name, size int64) (err error) {
	w.mu.Lock()
	readBack := w.readBack[name]
	w.mu.Unlock()
	if time.Since(readBack) > readBackLasts {
		err = w.readBackAgain(ctx, name)
	}
	var outline []byte
	if err == nil {
		outline, err = w.essentials.Outline(w.repo, name, w.pinned[name].Chunks...)
	}
	if err == nil && outline != nil {
		if err = w.checkOwner(ctx); err == nil {
			err = w.replaceByOutline(settings, name, outline, size)
		}
	}
	if exists, statErr := w.repo.Disk.Exists(name.Path()); errors.Is(err, fs.ErrNotExist) && !exists && statErr == nil {
		return nil
	}
	return err
}

// readBackAgain refuses a pack that has been cut short since it was copied, as that passes for the start of the backup's.
func (w *writer) readBackAgain(ctx context.Context, name pack.Name) error {
	if err := w.giveParity(ctx, name); err != nil {
		return err
	}
	size, err := w.ensure(ctx, name)
	if err == nil && size != w.ledger.Packs[name].Size {
		return fmt.Errorf("%s %w", name.Path(), errNoSoundCopy)
	}
	return err
}

// replaceByOutline keeps gc away, which would not expect a pack to leave while it copies from it.
func (w *writer) replaceByOutline(settings link.Settings, name pack.Name, outline []byte, size int64) error {
	checked := time.Now()
	w.evicting.Lock()
	defer w.evicting.Unlock()
	unlock, err := w.lockAgainstGC()
	if err != nil {
		return err
	}
	defer unlock()
	if time.Since(checked) > readBackLasts {
		return errLater
	}
	d := w.repo.Disk
	if _, err := d.Stat(name.Path()); err != nil {
		return err
	}
	if err := w.repo.MakingRoom(func() error {
		if now, err := link.ReadSettings(d); err != nil || !reflect.DeepEqual(now, settings) {
			return cmp.Or(err, errLater)
		}
		if err := w.writeOutline(name, outline); err != nil {
			return err
		}
		return pack.Evict(d, name)
	}); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.result.Evicted += size
	return d.Remove(link.UsedDir + "/" + name.String())
}

func (w *writer) lockAgainstGC() (unlock func(), err error) {
	if !w.inBackground {
		return w.repo.LockToCollect()
	}
	unlock, err = lock.Briefly(func(ctx context.Context) (func(), error) { return w.repo.Until(ctx).LockToCollect() })
	if errors.Is(err, lock.ErrBusy) {
		return nil, errLater
	}
	return unlock, err
}

// writeOutline needs no staging directory, for which a full disk has no room. The commit lock guards its temporary name.
func (w *writer) writeOutline(name pack.Name, outline []byte) error {
	d := w.repo.Disk
	if err := pack.MakeDir(d, pack.OutlineDir); err != nil {
		return err
	}
	// Whoever made the directory may have failed to sync it.
	if err := cmp.Or(d.Sync("."), d.Remove(pack.NextOutline)); err != nil {
		return err
	}
	return d.WriteFile(name.OutlinePath(), pack.NextOutline, outline)
}
