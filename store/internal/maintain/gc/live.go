package gc

import (
	"context"
	"errors"
	"slices"

	"tensorfs/store/internal/maintain/derive"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// liveSet is what a store must keep.
type liveSet struct {
	*chunks.Walk
	repo *repo.Repo
	// seen is the last record whose effect the set has, and newPacks are of the records since the walk began.
	seen     uint64
	newPacks map[pack.Name]bool
	// broken lists the holds whose objects the walk could not all find, and blame has found them.
	broken []brokenHold
	blame  *blame
	// copies has the live files that may have been made from others.
	copies derive.Copies
}

// findLive walks all that is held or pinned, except the versions of folders
// with the given keys. Holds must be read before pins: see Repo.checkSafe.
func findLive(ctx context.Context, r *repo.Repo, except map[itemName]bool) (*liveSet, error) {
	state, err := r.Refresh()
	if err != nil {
		return nil, err
	}
	live := &liveSet{Walk: r.NewWalk(), repo: r, seen: state.Applied, newPacks: map[pack.Name]bool{}, blame: newBlame(ctx, r)}
	live.Err, live.OnLayout = ctx.Err, live.copies.Note
	var holds []tables.Hold
	var layouts []object.Key
	for hold, err := range r.Indexed.Holds(nil) {
		if err != nil {
			return nil, err
		}
		if kind, key := hold.Item(); !except[itemName{kind, key}] {
			holds, layouts = append(holds, hold), append(layouts, object.LayoutKey(hold.Layout))
		}
	}
	err = live.addHeld(layouts...)
	if errors.Is(err, chunks.ErrDamaged) {
		live.broken, err = live.blame.brokenOf(holds)
	}
	if err != nil {
		return nil, err
	}
	return live, live.addPinned()
}

// addHeld adds trees that ought to be whole.
func (l *liveSet) addHeld(layouts ...object.Key) error {
	l.OnUnreadable = l.blame.expect
	defer func() { l.OnUnreadable = nil }()
	return l.Visit(layouts...)
}

func (l *liveSet) addPinned() error {
	pinned, err := l.repo.PinnedKeys()
	if err != nil {
		return err
	}
	return l.addRemains(pinned...) // a holder may be waiting to learn that its tree is not whole
}

// addRemains adds trees that gc may have taken a part of.
func (l *liveSet) addRemains(keys ...object.Key) error {
	if err := l.Visit(keys...); !chunks.IsLost(err) {
		return err
	}
	return nil
}

// withoutSuspects returns those of packs that cannot hold anything of a broken
// hold's: they came after it, and brought only objects that the store had never had.
func (l *liveSet) withoutSuspects(packs []pack.Name) ([]pack.Name, error) {
	if len(l.broken) == 0 {
		return packs, nil
	}
	unrelated, err := l.packsSinceDamage()
	if err != nil {
		return nil, err
	}
	for _, name := range packs {
		if unrelated[name] {
			continue
		}
		if err := l.addBasesOf(name); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(packs, func(name pack.Name) bool { return !unrelated[name] }), nil
}

func (l *liveSet) packsSinceDamage() (map[pack.Name]bool, error) {
	var layouts []object.ID
	for _, hold := range l.broken {
		layouts = append(layouts, hold.Layout)
	}
	return l.repo.NewPacksSince(layouts)
}

func (l *liveSet) addBasesOf(name pack.Name) error {
	contents, err := pack.Read(l.repo.Disk, name)
	if err != nil {
		return err
	}
	var bases []object.Key
	for _, entry := range contents.Entries {
		bases = append(bases, chunks.BasesOf(entry.Delta)...)
	}
	return l.addRemains(bases...)
}

// Needed returns a test of whether the store may need an object.
func Needed(ctx context.Context, r *repo.Repo) (func(object.Key) bool, error) {
	live, err := findLive(ctx, r, nil)
	if err == nil {
		err = live.keepSkipped()
	}
	// A broken hold may need any object.
	return func(key object.Key) bool { return live.Has(key) || len(live.broken) > 0 }, err
}
