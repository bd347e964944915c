package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// brokenHold is a hold, and a part of it that is damaged.
type brokenHold struct {
	tables.Hold
	// part is the hold's layout, or a layout or span that this keeps.
	part  object.Key
	cause error
}

// blame finds out which holds a walk's damage belongs to. It looks at each part
// once, as thousands of a folder's versions may have the same damaged file.
type blame struct {
	ctx  context.Context
	repo *repo.Repo
	// probe has met no damage, so all that it has found is whole.
	probe *chunks.Walk
	// parts has those looked at, each with its damage apart from that of what it keeps.
	parts map[object.Key]error
	// unreadable has what the walk or a probe has failed to read. It is true once a probe has.
	unreadable map[object.Key]bool
}

func newBlame(ctx context.Context, r *repo.Repo) *blame {
	return &blame{ctx: ctx, repo: r, parts: map[object.Key]error{}, unreadable: map[object.Key]bool{}}
}

// expect notes an object that the walk has failed to read.
func (b *blame) expect(key object.Key) {
	if !b.unreadable[key] {
		b.unreadable[key] = false
	}
}

// checkExpected fails if a read has failed only for the walk, which then lacks something that no broken hold stands for.
func (b *blame) checkExpected() error {
	for key, isBlamed := range b.unreadable {
		if !isBlamed {
			return fmt.Errorf("%v could be read only at the second try: run `tensorfs verify`", key)
		}
	}
	return nil
}

// brokenOf blames a part that folders' versions keep on only one hold: an
// absorbed file's, or else the oldest version's, before which gc suspects the fewest packs.
func (b *blame) brokenOf(holds []tables.Hold) (broken []brokenHold, err error) {
	versionOf := func(hold tables.Hold) string {
		if kind, key := hold.Item(); kind == stub.VersionKind {
			return key
		}
		return "\xff"
	}
	slices.SortStableFunc(holds, func(x, y tables.Hold) int { return cmp.Compare(versionOf(y), versionOf(x)) })
	for _, hold := range holds {
		layout := object.LayoutKey(hold.Layout)
		parts := []object.Key{layout}
		if b.parts[layout] == nil {
			if parts, err = b.newlyDamaged(layout); err != nil {
				return nil, err
			}
		}
		for _, part := range parts {
			broken = append(broken, brokenHold{hold, part, b.parts[part]})
		}
	}
	return broken, b.checkExpected()
}

// checkKnown fails if a layout has other damage than brokenOf has found.
func (b *blame) checkKnown(layout object.ID) error {
	parts, err := b.newlyDamaged(object.LayoutKey(layout))
	if len(parts) > 0 {
		return b.parts[parts[0]]
	}
	return cmp.Or(err, b.checkExpected())
}

// newlyDamaged returns the damaged ones among the parts of key that have not been looked at.
func (b *blame) newlyDamaged(key object.Key) (damaged []object.Key, err error) {
	if _, isKnown := b.parts[key]; isKnown {
		return nil, nil
	}
	own, keeps, err := b.split(key)
	if err != nil {
		return nil, err
	}
	if b.parts[key] = b.visit(own); errors.Is(b.parts[key], chunks.ErrDamaged) {
		damaged = append(damaged, key)
	} else if b.parts[key] != nil {
		return nil, b.parts[key]
	}
	// Spans are many and mostly whole, which one visit of them all shows.
	isSpan := func(key object.Key) bool { return key.Kind == object.KindSpan }
	spans := slices.DeleteFunc(slices.Clone(keeps), func(key object.Key) bool { return !isSpan(key) || b.parts[key] != nil })
	if b.visit(spans) == nil {
		keeps = slices.DeleteFunc(keeps, isSpan)
	}
	for _, kept := range keeps {
		below, err := b.newlyDamaged(kept)
		if err != nil {
			return nil, err
		}
		damaged = append(damaged, below...)
	}
	return damaged, b.ctx.Err()
}

// split returns what a part consists of, and the parts that it keeps.
func (b *blame) split(key object.Key) (own, keeps []object.Key, err error) {
	if key.Kind != object.KindLayout {
		return []object.Key{key}, nil, nil
	}
	layout, err := chunks.Loader(b.repo.Reader().Load).Layout(key.ID)
	if errors.Is(err, chunks.ErrDamaged) {
		return []object.Key{key}, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	keeps, layout.Keeps = layout.Keeps, nil
	return layout.Children(), keeps, nil
}

func (b *blame) visit(keys []object.Key) error {
	if b.probe == nil {
		b.probe = b.repo.NewWalk()
		b.probe.OnUnreadable = func(key object.Key) { b.unreadable[key] = true }
	}
	err := b.probe.Visit(keys...)
	if err != nil {
		b.probe = nil
	}
	return err
}
