package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/catalog"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/shipment"
	"tensorfs/store/internal/stub"
	"tensorfs/store/internal/tables"
)

// Push sends a remote the versions and catalogue items that it lacks.
func Push(ctx context.Context, r *repo.Repo, remote Remote, options Options) (Transferred, error) {
	if err := r.MustExist(); err != nil {
		return newTransferred(), err
	}
	m, err := openMirror(r, remote)
	if err != nil {
		return newTransferred(), err
	}
	return m.push(ctx, options, true)
}

type pusher struct {
	*mirror
	chosen selection
	result Transferred

	// lost holds the damage that sending has found in the store.
	lost map[object.Key]error
}

// push, if thorough, also checks that the remote has every chunk of the items that it lists already.
func (m *mirror) push(ctx context.Context, options Options, thorough bool) (Transferred, error) {
	p := &pusher{mirror: m, result: newTransferred(), lost: map[object.Key]error{}}
	err := m.local.WithoutGC(func() error { return p.run(ctx, options, thorough) })
	return p.result, err
}

func (p *pusher) run(ctx context.Context, options Options, thorough bool) (err error) {
	if p.chosen, err = choose(p.local.Latest, options.Names, p.local.Dir()); err != nil {
		return err
	}
	p.chosen.noteLeftOut("push")
	// What is damaged there counts as missing, and so is sent again.
	if _, err := p.sync(ctx, true); err != nil {
		return err
	}
	if !thorough {
		if p.chosen.items, err = wantedBy(p.theirs, p.chosen.items); err != nil {
			return err
		}
	}
	format := shipment.FormatOfNewRemotes
	if p.chosen.hasAdopted() {
		format = stub.Format
		if p.remoteExists() && p.format.Load() < stub.Format {
			return fmt.Errorf("older versions of tensorfs would show absorbed files from %v to everyone: run `tensorfs upgrade %[1]v`, or push to a new remote", p.remote)
		}
	}
	cargo, err := p.findCargo()
	if err != nil {
		return err
	}
	if !p.remoteExists() {
		if err := p.put(ctx, shipment.FormatFile, shipment.Format(format)); err != nil {
			return err
		}
	}
	if err := p.send(ctx, cargo, options.Progress); err != nil {
		return err
	}
	if len(p.lost) > 0 {
		if err := p.visitChosen(func(key object.Key, _ int64) error { return p.lost[key] }); err != nil {
			return err
		}
	}
	return p.publish(ctx)
}

// findCargo returns what the remote lacks of the chosen trees.
func (p *pusher) findCargo() (*cargo, error) {
	c := newCargo(p.local.Indexed, p.locate.Bases())
	if err := p.visitChosen(func(key object.Key, size int64) error {
		if c.has(key) {
			return nil
		}
		there, err := p.locate.Has(key)
		if !there {
			c.add(key, size)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return c, c.loadAll()
}

// visitor is given an object, and its raw size if it is a chunk.
type visitor func(key object.Key, size int64) error

// visitChosen visits the objects of what is chosen. It drops each version or
// item that turns out to be damaged, so that the rest is still backed up.
func (p *pusher) visitChosen(visit visitor) (failure error) {
	isDamaged := func(what string, layouts ...object.ID) bool {
		for i := 0; i < len(layouts) && failure == nil; i++ {
			err := p.visitTree(layouts[i], visit)
			if errors.Is(err, blobs.ErrDamaged) {
				p.result.Problems = append(p.result.Problems, fmt.Sprintf("%s was not pushed: %v: run `tensorfs verify`", what, err))
				return true
			}
			failure = err
		}
		return false
	}
	for i, h := range p.chosen.models {
		p.chosen.models[i].Versions = slices.DeleteFunc(h.Versions, func(v journal.Version) bool {
			return isDamaged(catalog.NewVersion(h.Name, v).Ref(), v.Layout)
		})
	}
	p.chosen.items = slices.DeleteFunc(p.chosen.items, func(item tables.Item) bool {
		return isDamaged(item.Kind+" "+item.Key, item.Layouts...)
	})
	return failure
}

// visitTree leaves out the chunks that are only bases.
func (p *pusher) visitTree(layout object.ID, visit visitor) error {
	var chunks []object.Piece
	var outline []object.Key
	w := p.local.NewWalk()
	w.OnChunk = func(chunk object.Piece) { chunks = append(chunks, chunk) }
	w.OnObject = func(entry pack.Entry) {
		if entry.Key.Kind != object.KindChunk {
			outline = append(outline, entry.Key)
		}
	}
	if err := w.Visit(object.LayoutKey(layout)); err != nil {
		return err
	}
	for _, key := range outline {
		if err := visit(key, 0); err != nil {
			return err
		}
	}
	for _, chunk := range chunks {
		if err := visit(object.ChunkKey(chunk.ID), chunk.Size); err != nil {
			return err
		}
	}
	return nil
}

// publish writes the records of what the remote lacks.
func (p *pusher) publish(ctx context.Context) error {
	names, err := p.lackingNames()
	if err != nil {
		return err
	}
	wanted, err := wantedBy(p.theirs, p.chosen.items)
	if err != nil {
		return err
	}
	items := toJournalItems(wanted)
	p.result.Items = len(items)
	for now := time.Now().UnixNano(); len(names)+len(items) > 0; now++ {
		record := &shipment.Record{Time: now, Names: names[:min(len(names), changesPerRecord)]}
		record.Items = items[:min(len(items), changesPerRecord-len(record.Names))]
		names, items = names[len(record.Names):], items[len(record.Items):]
		name, data, err := record.Encode()
		if err != nil {
			return err
		}
		if err := p.put(ctx, name, data); err != nil {
			return err
		}
		p.result.Bytes += int64(len(data))
	}
	return nil
}

// lackingNames returns the chosen versions that the remote lacks, and notes where it is ahead.
func (p *pusher) lackingNames() (names []shipment.Name, err error) {
	for _, ours := range p.chosen.models {
		theirs, err := p.theirs.History(ours.Name)
		if err != nil {
			return nil, err
		}
		if lacking := theirs.Lacking(ours.Versions); len(lacking) > 0 {
			names = append(names, shipment.Name{Name: ours.Name, Versions: lacking})
			p.result.Versions += len(lacking)
		}
		here, there := ours.Current(), theirs.Current()
		if here.Counter > 0 && tables.CompareVersions(there, here) > 0 && there.Snapshot != here.Snapshot {
			p.result.Behind = append(p.result.Behind, Superseded{ours.Name, &here.Snapshot, there.Snapshot})
		}
	}
	return names, nil
}
