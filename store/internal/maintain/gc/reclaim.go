package gc

import (
	"context"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
)

// ReclaimOptions adjusts Reclaim.
type ReclaimOptions struct {
	// Room is how many bytes the packs that wait to be deleted may take. With 0, none waits.
	// Reclaim also works harder once the waste in the other packs exceeds it.
	Room int64
}

// Reclaim frees what only the private trees that nothing holds have needed.
// Any other tree that has been removed can still be brought back.
//
// Unlike Run it writes only in proportion to what that frees, and has packs wait some
// hours before it deletes them. So the result's Freed may be negative.
func Reclaim(ctx context.Context, r *repo.Repo, options ReclaimOptions) (Collected, error) {
	return (&collector{repo: r, isReclaim: true, room: max(options.Room, 0)}).run(ctx)
}

func (c *collector) reclaim(ctx context.Context) (err error) {
	if c.waiting, err = readWaiting(c.repo); err != nil {
		return err
	}
	if c.hasLateSource, err = c.repo.HasLateSource(); err != nil {
		return err
	} else if c.hasLateSource {
		c.repo.SetLateSource(false) // before the walk, as another may come meanwhile
		defer func() {
			if err != nil && !disk.IsFull(err) {
				c.repo.SetLateSource(true)
			}
		}()
	}
	if err = c.collect(ctx); disk.IsFull(err) && c.room > 0 {
		c.room = 0
		return c.collect(ctx)
	}
	return err
}

// pays reports whether Reclaim writes some bytes to free others: no more than
// those while there is room for the waste, and otherwise up to tightFactor times as many.
func (c *collector) pays(written, freed, tightFactor int64) bool {
	return written <= freed || c.isTight && written <= tightFactor*freed
}

// paysToRewrite holds on a tight disk for a pack that is a tenth dead, as it does for Run.
func (c *collector) paysToRewrite(use packUse) bool {
	return c.pays(use.live()+parity.BlockSize, use.dead, 9)
}

// paysToReencode asks for more, as encoding costs more than copying.
func (c *collector) paysToReencode(cluster rebase.Cluster) bool {
	saving := cluster.Saving()
	return c.pays(cluster.Size()-saving, saving, 4)
}

// addRemoved adds the trees that nothing holds, except the private ones.
func (l *liveSet) addRemoved() error {
	reader := l.repo.Reader()
	reader.Files = l.repo.Disk.OpenFiles()
	defer reader.Files.Close()
	var public []object.Key
	for entry, err := range l.repo.Indexed.Objects(object.KindLayout, nil) {
		if err != nil {
			return err
		}
		if l.HasCopy(entry.Location) {
			continue
		}
		isPrivate, err := isPrivate(reader.Preferring(entry).Load, entry.Key.ID)
		switch {
		case chunks.IsLost(err): // nothing can bring it back
		case err != nil:
			return err
		case !isPrivate:
			public = append(public, entry.Key)
		}
	}
	return l.addRemains(public...)
}

// isPrivate is read.Listing's Private, but reads the snapshot only if that decides.
func isPrivate(load chunks.Loader, id object.ID) (bool, error) {
	layout, err := load.Layout(id)
	if err != nil {
		return false, err
	}
	if layout.Private || len(layout.Files) != 1 {
		return layout.Private, nil
	}
	snapshot, err := load.Snapshot(layout.Snapshot)
	return stub.IsContent(snapshot), err
}
