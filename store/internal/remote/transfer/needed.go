package transfer

import (
	"context"
	"maps"
	"slices"
	"sync"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/retry"
)

// A page of a listing has 1,000 packs, and costs about as much as ten reads.
const (
	packsPerProbe  = 100
	fewProbes      = 16
	parallelProbes = 8
)

// usableCopy returns the copy of key that a push may count on, or zero. It notes the packs behind that as needed.
func (p *pusher) usableCopy(key object.Key) (pack.Location, error) {
	choice, err := p.Choose(key)
	if err != nil || !choice.IsOffered() {
		return pack.Location{}, err
	}
	for _, name := range choice.Packs {
		p.needed[name] = true
	}
	return choice.Own, nil
}

func (p *pusher) isAnyWithdrawn() (bool, error) {
	for name := range p.needed {
		if known, err := p.Tables.RemotePack(name); known.Withdrawn != 0 || err != nil {
			return true, err
		}
	}
	return false, nil
}

// withdrawMissingPacks looks whether the needed packs exist, as one that a user
// deletes leaves no other trace. It tells all machines of those that do not.
func (p *pusher) withdrawMissingPacks(ctx context.Context) (anyMissing bool, err error) {
	unsure := func() []pack.Name {
		return slices.DeleteFunc(slices.Collect(maps.Keys(p.needed)), func(name pack.Name) bool { return p.present[name] })
	}
	if len(unsure()) == 0 {
		return false, nil
	}
	sizes, err := p.Tables.Seen(wire.Tables)
	if err != nil {
		return false, err
	}
	if len(unsure()) <= fewProbes+len(sizes)/packsPerProbe {
		p.probe(ctx, unsure(), sizes)
	}
	if len(unsure()) == 0 {
		return false, nil
	}
	listed, err := p.ListAll(ctx, wire.Packs)
	if err != nil {
		return false, err
	}
	for _, name := range unsure() {
		p.present[name] = listed[name.Path()].Size >= max(sizes[wire.TableOf(name)], 1)
	}
	missing := unsure()
	if len(missing) == 0 {
		return false, nil
	}
	if _, _, err := p.Publish(ctx, &wire.Record{Withdrawn: missing}); err != nil {
		return true, err
	}
	_, err = p.Sync(ctx)
	return true, err
}

// probe marks the packs as present whose last byte can be read. It leaves the
// others to a listing, since one that is archived cannot be read either.
func (p *pusher) probe(ctx context.Context, names []pack.Name, sizes map[string]int64) {
	var marking sync.Mutex
	_ = state.InParallel(ctx, parallelProbes, names, func(ctx context.Context, name pack.Name) error {
		last := max(sizes[wire.TableOf(name)]-1, 0)
		err := p.ReadPack(ctx, retry.Short, object.Key{}, name, make([]byte, 1), last)
		marking.Lock()
		defer marking.Unlock()
		p.present[name] = err == nil
		return err
	})
}
