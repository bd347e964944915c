package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Push sends a remote the versions and catalogue items that it lacks.
func Push(ctx context.Context, r *repo.Repo, remote state.Remote, options Options) (Transferred, error) {
	if err := r.MustExist(); err != nil {
		return newTransferred(), err
	}
	l, err := openLink(r, remote)
	if err != nil {
		return newTransferred(), err
	}
	return l.push(ctx, options, true)
}

// maxRounds is how often a push starts again because packs that it counted on have gone.
const maxRounds = 8

type pusher struct {
	link
	options Options
	chosen  selection
	result  Transferred

	// made has the layouts that are in no pack of the store: see addFolderModel.
	made map[object.Key]*object.Layout

	// otherLayouts has the chosen versions that the remote has with another layout, and the objects of its trees.
	otherLayouts map[versionKey][]object.Key
	// unrepaired has those of them whose trees lack objects there.
	unrepaired []versionKey

	// needed has the remote's packs that the chosen trees lie in, and present those that are known to exist.
	needed, present map[pack.Name]bool
	// lost holds the damage that sending has found in the store.
	lost map[object.Key]error

	// What the push has written: how many packs, and which records.
	uploaded int
	records  []string
	// layouts has those that it has uploaded, and those that the chosen trees keep.
	layouts map[object.ID]bool
}

// push, if thorough, also checks that the remote has every chunk of the items that it lists already.
func (l link) push(ctx context.Context, options Options, thorough bool) (Transferred, error) {
	p := &pusher{link: l, options: options, result: newTransferred(), present: map[pack.Name]bool{}, lost: map[object.Key]error{}, layouts: map[object.ID]bool{}}
	p.made = map[object.Key]*object.Layout{}
	err := l.local.WithoutGC(func() error { return p.run(ctx, thorough) })
	p.reportUnrepaired()
	return p.result, err
}

func (p *pusher) run(ctx context.Context, thorough bool) error {
	folderModels, others, err := p.splitFolderModels(orEverything(p.options.Names))
	if err != nil {
		return err
	}
	if p.chosen, err = choose(p.local.Latest, others, p.local.Dir()); err != nil {
		return err
	}
	if p.chosen.leftOut && len(p.options.Names) == 0 && !p.options.NoFolders {
		p.result.Problems = append(p.result.Problems, "adopted folders are left out: `tensorfs push URL DIR` backs one up whole, "+
			"`tensorfs push URL @folder` all of them, and --no-folders leaves them out on purpose")
	}
	p.addItemsOfFolders()
	// What is damaged there counts as missing, and so is sent again.
	found, err := p.Sync(ctx)
	if err == nil && !p.Exists() {
		err = p.Raise(ctx)
	}
	if err != nil {
		return err
	}
	unmerged := len(found.Unmerged())
	for _, model := range folderModels {
		if err := p.addFolderModel(model); err != nil {
			return err
		}
	}
	if err := p.leaveOutUnwanted(thorough); err != nil {
		return err
	}
	if err := p.findOtherLayouts(ctx); err != nil {
		return err
	}
	if err := p.deliver(ctx); err != nil {
		return err
	}
	if err := p.redeliverWithdrawn(ctx); err != nil {
		return err
	}
	if err := p.publish(ctx); err != nil {
		return err
	}
	// A gc that withdraws a pack from now on will read the records before it deletes
	// it. One that has done so since the last check, however long ago that was, may not have.
	if len(p.records) > 0 {
		if err := p.redeliverWithdrawn(ctx); err != nil {
			return err
		}
	}
	if err := p.finishFolders(ctx); err != nil {
		return err
	}
	if unmerged+p.uploaded+len(p.records) >= state.LooseLimit {
		p.merge(ctx)
	}
	return nil
}

// merge saves other machines requests. If it fails, another push or a gc does it.
func (p *pusher) merge(ctx context.Context) {
	if !p.CanDelete(ctx) {
		return
	}
	if found, err := p.Sync(ctx); err == nil && len(found.Unmerged()) >= state.LooseLimit {
		_ = p.Merge(ctx, found, nil)
	}
}

// deliver sends what the remote lacks of the chosen trees.
func (p *pusher) deliver(ctx context.Context) error {
	for range maxRounds {
		plan, err := p.planUpload()
		if err != nil {
			return err
		}
		anyMissing, err := p.withdrawMissingPacks(ctx)
		if err != nil {
			return err
		}
		if anyMissing {
			continue
		}
		if err := p.send(ctx, plan); err != nil || len(p.lost) == 0 {
			return err
		}
		return p.dropIncomplete(ctx)
	}
	return p.Failure(errors.New("its packs keep vanishing: push again once nothing deletes them"))
}

// dropIncomplete drops the chosen trees that lack an object at the remote, or its base, as the store has lost that.
func (p *pusher) dropIncomplete(ctx context.Context) error {
	if _, err := p.Sync(ctx); err != nil { // for the tables of this push
		return err
	}
	return p.visitChosen(func(key object.Key) error {
		if there, err := p.usableCopy(key); !there.IsZero() || err != nil {
			return err
		}
		return cmp.Or(p.lost[key], chunks.Damaged(key, errors.New("its base cannot be read")))
	})
}

// redeliverWithdrawn looks for new records, and delivers again if a pack that is needed has been withdrawn.
func (p *pusher) redeliverWithdrawn(ctx context.Context) error {
	for range maxRounds {
		if err := p.Recheck(ctx, p.records); err != nil {
			return err
		}
		if withdrawn, err := p.isAnyWithdrawn(); !withdrawn || err != nil {
			return err
		}
		if _, err := p.Sync(ctx); err != nil { // for the tables of this push
			return err
		}
		if err := p.deliver(ctx); err != nil {
			return err
		}
	}
	return p.Failure(errors.New("gc keeps withdrawing what this push sends: give gc a longer --grace, and push again"))
}

// planUpload returns what the remote lacks of the chosen trees, and notes which of its packs have the rest.
func (p *pusher) planUpload() (*uploadPlan, error) {
	p.needed = map[pack.Name]bool{}
	c := newUploadPlan(p.local.Indexed, p.made, p.usableCopy)
	if err := p.visitChosen(func(key object.Key) error {
		if c.has(key) {
			return nil
		}
		there, err := p.usableCopy(key)
		if there.IsZero() {
			c.add(key)
		}
		return err
	}); err != nil {
		return nil, err
	}
	if err := p.findUnrepaired(c); err != nil {
		return nil, err
	}
	return c, c.planAll()
}

// visitor is given each object of a tree.
type visitor func(key object.Key) error

// visitChosen visits the objects of what is chosen. It drops each version or
// item that turns out to be damaged, so that the rest is still backed up.
func (p *pusher) visitChosen(visit visitor) (failure error) {
	visited := map[object.ID]bool{}
	isDamaged := func(what string, layouts ...object.ID) bool {
		for i := 0; i < len(layouts) && failure == nil; i++ {
			err := p.visitTree(layouts[i], visit, visited)
			if errors.Is(err, chunks.ErrDamaged) {
				p.noteDamaged(what, err)
				return true
			}
			failure = err
		}
		return false
	}
	for i, h := range p.chosen.models {
		p.chosen.models[i].Versions = slices.DeleteFunc(h.Versions, func(v journal.Version) bool {
			return p.sendsTree(h.Name, v) && isDamaged(names.NewVersion(h.Name, v).Ref(), v.Layout)
		})
	}
	// The versions of folders go first, as one walk then covers all their absorbed files.
	for _, isVersion := range []bool{true, false} {
		p.chosen.items = slices.DeleteFunc(p.chosen.items, func(item tables.Item) bool {
			return (item.Kind == stub.VersionKind) == isVersion && isDamaged(holdings.Describe(item), item.Layouts...)
		})
	}
	return failure
}

func (p *pusher) noteDamaged(what string, damage error) {
	p.result.Problems = append(p.result.Problems, fmt.Sprintf("%s was not pushed: %v: run `tensorfs verify`", what, damage))
}

// visitTree leaves out the chunks that are only bases. It skips a tree in visited, and adds those that are sound.
func (p *pusher) visitTree(layout object.ID, visit visitor, visited map[object.ID]bool) error {
	if visited[layout] {
		return nil
	}
	var chunks, outline, layouts []object.Key
	w := p.local.NewWalk()
	w.OnChunk = func(chunk object.Piece) { chunks = append(chunks, object.ChunkKey(chunk.ID)) }
	w.OnObject = func(entry pack.Entry) {
		switch entry.Key.Kind {
		case object.KindChunk:
		case object.KindLayout:
			layouts = append(layouts, entry.Key)
		default:
			outline = append(outline, entry.Key)
		}
	}
	tops := []object.Key{object.LayoutKey(layout)}
	if made := p.made[tops[0]]; made != nil {
		layouts, tops = tops, made.Children()
	}
	if err := w.Visit(tops...); err != nil {
		return err
	}
	slices.Reverse(layouts) // so that a folder's version is whole once its root is there
	for _, key := range slices.Concat(outline, layouts, chunks) {
		if err := visit(key); err != nil {
			return err
		}
	}
	for _, key := range layouts {
		if visited[key.ID] = true; key.ID != layout {
			p.layouts[key.ID] = true
		}
	}
	return nil
}
