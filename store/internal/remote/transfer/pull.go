package transfer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"time"

	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/remote/admin"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

type puller struct {
	*fetcher
	result Transferred
	// heal makes the pull also read what the store has already, and replace it if it is damaged.
	heal bool
	// allVersions is as in Options.
	allVersions bool
	// flawedPacks explain the first thing that cannot be pulled.
	flawedPacks []string
	origins     *holdings.Origins
}

// Pull fetches the versions and catalogue items that the store lacks.
func Pull(ctx context.Context, r *repo.Repo, remote state.Remote, options Options) (Transferred, error) {
	l, err := openLink(r, remote)
	if err != nil {
		return newTransferred(), err
	}
	p := &puller{fetcher: newFetcher(l, options.Progress), result: newTransferred(), heal: len(options.Names) > 0, origins: holdings.NewOrigins()}
	p.allVersions = options.AllVersions
	err = p.run(ctx, options.Names)
	p.result.Bytes = p.fetched
	return p.result, err
}

func (p *puller) run(ctx context.Context, names []string) error {
	found, err := p.SyncExisting(ctx)
	if err != nil {
		return err
	}
	for _, flaw := range found.Flaws {
		if wire.IsTable(flaw.Object) { // it matters only if something needs its pack
			p.flawedPacks = append(p.flawedPacks, p.Describe(flaw))
		} else {
			p.result.Problems = append(p.result.Problems, p.Describe(flaw))
		}
	}
	chosen, err := choose(p.Tables, orEverything(names), p.Remote.String())
	if err != nil {
		return err
	}
	if slices.Contains(names, admin.Unnamed) {
		models, versions, err := admin.NameUnnamed(ctx, p.Index)
		if err != nil {
			return err
		}
		chosen.models = append(chosen.models, models...)
		if chosen.folders, err = p.withUnnamed(chosen.folders, versions); err != nil {
			return err
		}
	}
	if p.batch, err = batch.Begin(p.local); err != nil {
		return err
	}
	defer p.batch.Close()
	if chosen.leftOut && len(chosen.folders) == 0 {
		slog.Info("adopted folders are left out: `tensorfs pull URL @folder` fetches them")
	}
	p.batch.CommitEvery(2 * time.Second)
	if err := p.pullChosen(ctx, chosen); err != nil {
		_ = p.batch.CommitPacks() // so that the next pull goes on from here
		return err
	}
	return p.batch.CommitPacks()
}

func (p *puller) pullChosen(ctx context.Context, chosen selection) error {
	for _, model := range p.dropConflictingNames(chosen.models) {
		if err := p.tolerate(model.Name, p.pullModel(ctx, model)); err != nil {
			return err
		}
	}
	if err := p.pullManyItems(ctx, chosen.items); err != nil {
		return err
	}
	return p.pullFolders(ctx, chosen.folders)
}

func (p *puller) pullManyItems(ctx context.Context, all []tables.Item) error {
	for items := range slices.Chunk(all, wire.MaxChanges) {
		err := p.pullItems(ctx, items)
		if errors.Is(err, chunks.ErrDamaged) {
			err = p.pullItemsSingly(ctx, items)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropConflictingNames drops, of two names of which one lies in the other, the one
// pushed first: it was probably removed to make room. models are in that order.
func (p *puller) dropConflictingNames(models []tables.History) []tables.History {
	position := map[string]int{}
	for i, model := range models {
		position[model.Name] = i
	}
	laterRival := map[string]string{}
	for i, model := range models {
		for parent := path.Dir(model.Name); parent != "."; parent = path.Dir(parent) {
			if j, named := position[parent]; named {
				laterRival[models[min(i, j)].Name] = models[max(i, j)].Name
			}
		}
	}
	return slices.DeleteFunc(models, func(model tables.History) bool {
		rival, conflicts := laterRival[model.Name]
		if !conflicts {
			return false
		}
		if ours, _ := p.local.Latest.History(model.Name); len(ours.Versions) > 0 {
			return false
		}
		p.result.Problems = append(p.result.Problems, fmt.Sprintf("%q and the later %q %v", model.Name, rival, tables.ErrNested))
		return true
	})
}

// tolerate turns damage into a problem in the result, so that the other models are still pulled.
func (p *puller) tolerate(what string, err error) error {
	if !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	problem := fmt.Sprintf("%s was not pulled: %v: run `tensorfs verify --remote URL` or delete any damaged pack there, and push again from a store that has it", what, err)
	p.result.Problems = slices.Concat(p.result.Problems, p.flawedPacks, []string{problem})
	p.flawedPacks = nil
	return nil
}

func (p *puller) pullModel(ctx context.Context, theirs tables.History) error {
	ours, err := p.local.Latest.HistoryToChange(theirs.Name)
	if errors.Is(err, tables.ErrNested) {
		p.result.Problems = append(p.result.Problems, err.Error())
		return nil
	} else if err != nil {
		return err
	}
	wanted := ours.Lacking(theirs.Versions)
	if p.heal {
		wanted = theirs.Versions
	}
	if len(wanted)+len(withNewRefs(ours, theirs)) == 0 {
		return nil
	}
	snapshots := map[object.ID]object.ID{}
	for _, version := range wanted {
		if other, twice := snapshots[version.Layout]; twice && other != version.Snapshot {
			return chunks.Damaged(object.LayoutKey(version.Layout), errOtherSnapshot)
		}
		snapshots[version.Layout] = version.Snapshot
	}
	if err := p.fetchTrees(ctx, snapshots); err != nil {
		return err
	}
	return p.commitVersions(theirs, wanted)
}

// withNewRefs returns those of our versions that gain refs from theirs, with
// them. A ref that has moved on to a newer version here does not come back.
func withNewRefs(ours, theirs tables.History) (changed []journal.Version) {
	var newer []string
	for _, version := range slices.Backward(ours.Versions) {
		if other, found := theirs.Find(version); found {
			other.Refs = slices.DeleteFunc(slices.Clone(other.Refs), func(ref string) bool { return slices.Contains(newer, ref) })
			if updated, isNew := tables.WithRefsOf(version, other); isNew {
				changed = append(changed, updated)
			}
		}
		newer = append(newer, version.Refs...)
	}
	return changed
}

func (p *puller) commitVersions(theirs tables.History, versions []journal.Version) error {
	name := theirs.Name
	var before, after tables.History
	edit := func(h tables.History) (journal.NameChange, error) {
		before = h
		return journal.NameChange{Add: append(h.Lacking(versions), withNewRefs(h, theirs)...)}, nil
	}
	if err := p.batch.Commit(func(record *journal.Record) (err error) {
		after, err = names.Plan(p.local, record, name, p.batch.Reader().Load, edit)
		return err
	}); err != nil {
		return err
	}
	p.result.Versions += len(after.Versions) - len(before.Versions)
	was, is := before.Current().Snapshot, after.Current().Snapshot
	if was.IsZero() {
		p.result.Changed = append(p.result.Changed, Superseded{name, nil, is})
	} else if was != is {
		p.result.Changed = append(p.result.Changed, Superseded{name, &was, is})
	}
	return nil
}

// pullItemsSingly finds out which of items are damaged.
func (p *puller) pullItemsSingly(ctx context.Context, items []tables.Item) error {
	for i, item := range items {
		if err := p.tolerate(holdings.Describe(item), p.pullItems(ctx, items[i:i+1])); err != nil {
			return err
		}
	}
	return nil
}

// wantedBy is the function of that name, but keeps what the store has itself set for an
// adopted folder: its mount goes by those items, whatever another machine has set since.
func (p *puller) wantedBy(index tables.Reader, theirs []tables.Item) (wanted []tables.Item, err error) {
	for _, item := range theirs {
		held, err := index.Item(item.Kind, item.Key)
		if err != nil {
			return nil, err
		}
		isKept := !tables.Supersedes(item, held)
		if !isKept && holdings.IsOfFolder(held) {
			if isKept, err = p.origins.IsOwn(index, held); err != nil {
				return nil, err
			}
		}
		if !isKept {
			wanted = append(wanted, item)
		}
	}
	return wanted, nil
}

func (p *puller) pullItems(ctx context.Context, theirs []tables.Item) error {
	wanted, err := p.wantedBy(p.local.Latest, theirs)
	if err != nil {
		return err
	}
	toRead := wanted
	if p.heal {
		toRead = theirs
	}
	if err := p.fetchItems(ctx, toRead); err != nil || len(wanted) == 0 {
		return err
	}
	if err := p.batch.Commit(func(record *journal.Record) (err error) {
		wanted, err = p.wantedBy(p.local.Indexed, wanted) // another process may have set some since
		record.Items = toJournalItems(wanted)
		return err
	}); err != nil {
		return err
	}
	p.result.Items += len(wanted)
	return nil
}
