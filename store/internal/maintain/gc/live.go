package gc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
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
	// broken lists the holds whose objects the walk could not all find.
	broken []brokenHold
}

type brokenHold struct {
	tables.Hold
	cause error
}

// findLive walks all that is held or pinned. Holds must be read before pins: see Repo.checkSafe.
func findLive(ctx context.Context, r *repo.Repo) (*liveSet, error) {
	state, err := r.Refresh()
	if err != nil {
		return nil, err
	}
	live := &liveSet{Walk: r.NewWalk(), repo: r, seen: state.Applied, newPacks: map[pack.Name]bool{}}
	for hold, err := range r.Indexed.Holds(nil) {
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := live.addHold(hold); err != nil {
			return nil, err
		}
	}
	return live, live.addPinned()
}

func (l *liveSet) addPinned() error {
	pinned, err := l.repo.PinnedKeys()
	if err != nil {
		return err
	}
	return l.addRemains(pinned...) // a holder may be waiting to learn that its tree is not whole
}

func (l *liveSet) addHold(hold tables.Hold) error {
	key := object.LayoutKey(hold.Layout)
	err := l.Visit(key)
	if err == nil && len(l.broken) > 0 {
		// It may share the damaged object, which a walk meets only once.
		err = l.repo.NewWalk().Visit(key)
	}
	if !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	l.broken = append(l.broken, brokenHold{hold, err})
	return nil
}

// addRemains adds trees that gc may have taken a part of.
func (l *liveSet) addRemains(keys ...object.Key) error {
	if err := l.Visit(keys...); !chunks.IsLost(err) {
		return err
	}
	return nil
}

// addRemoved adds the trees that nothing holds, except the private ones.
func (l *liveSet) addRemoved() error {
	for entry, err := range l.repo.Indexed.Objects(object.KindLayout, nil) {
		if err != nil {
			return err
		}
		if l.HasCopy(entry.Location) {
			continue
		}
		listing, err := read.LoadListing(l.repo.Reader().Load, entry.Key.ID)
		if chunks.IsLost(err) || err == nil && !listing.Private {
			err = l.addRemains(entry.Key)
		}
		if err != nil {
			return err
		}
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
	state, err := l.repo.Indexed.State()
	if err != nil {
		return nil, err
	}
	packs := map[pack.Name]bool{}
	for number := state.Applied; number > 0; number-- {
		record, _, err := journal.Read(l.repo.Disk, number)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(l.broken, func(hold brokenHold) bool { return slices.Contains(record.Layouts(), hold.Layout) }) {
			return packs, nil
		}
		for _, name := range record.Packs {
			packs[name] = record.AllNew
		}
	}
	return nil, nil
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

// brokenError says which holds have kept gc from freeing all that it might, and what to do.
func (l *liveSet) brokenError() error {
	var errs []error
	for _, hold := range l.broken {
		if errors.Is(hold.cause, ErrSkipped) {
			errs = append(errs, fmt.Errorf("%v: %w; whatever it may need was kept: %s", hold.Hold, hold.cause, CureForSkipped))
			continue
		}
		holder, removal := hold.String(), l.removalOf(hold.Hold)
		if file := stub.HeldBy(l.repo.Indexed, hold.Hold); file != nil {
			holder, removal = file.FullPath(), "remove that file"
		}
		errs = append(errs, fmt.Errorf("%v: %w; whatever it may need was kept: run `tensorfs verify --repair`, or to give it up, %s", holder, hold.cause, removal))
	}
	return errors.Join(errs...)
}

func (l *liveSet) removalOf(hold tables.Hold) string {
	h, _ := l.repo.Indexed.History(hold.String())
	for _, version := range names.Versions(h) {
		if version.Layout == hold.Layout {
			return "`tensorfs rm " + version.Ref() + "`"
		}
	}
	kind, _, _ := strings.Cut(hold.String(), " ")
	return "remove that entry of the catalogue " + kind
}

// Needed returns a test of whether the store may need an object.
func Needed(ctx context.Context, r *repo.Repo) (func(object.Key) bool, error) {
	live, err := findLive(ctx, r)
	if err == nil {
		err = live.keepSkipped()
	}
	// A broken hold may need any object.
	return func(key object.Key) bool { return live.Has(key) || len(live.broken) > 0 }, err
}
