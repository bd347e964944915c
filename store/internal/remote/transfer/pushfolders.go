package transfer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"

	"github.com/dustin/go-humanize/english"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/remote/admin"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/tables"
)

// lackingNamed is how many of the entries that a version lacks are named.
const lackingNamed = 20

// addItemsOfFolders puts a version after its folder's other items, so that it is published only once they are.
func (p *pusher) addItemsOfFolders() {
	for _, f := range p.chosen.folders {
		files := f.FilesToBackUp()
		if left := len(f.Files) - len(files); left > 0 {
			slog.Warn(fmt.Sprintf("left out of %s, as excluded or as credentials: %s, of which a copy of the stubs is no backup", f.Path, english.Plural(left, "absorbed file", "")))
		}
		p.chosen.items = slices.Concat(p.chosen.items, f.RootItems(), holdings.FileItems(files), holdings.VersionItems(f.Newest()))
	}
}

// finishFolders follows the records of the push.
func (p *pusher) finishFolders(ctx context.Context) error {
	if len(p.chosen.folders) == 0 {
		return nil
	}
	theirs, err := holdings.List(p.Tables)
	if err != nil {
		return err
	}
	// What is damaged has not arrived, and is among the problems.
	arrived := map[string]bool{}
	for _, item := range p.chosen.items {
		arrived[item.Key] = holdings.IsOfFolder(item)
	}
	for _, f := range p.chosen.folders {
		if len(f.Versions) == 0 || !arrived[f.Versions[0].Item.Key] {
			continue
		}
		current := f.Versions[0]
		p.result.addFolder(current)
		if there := holdings.WithID(theirs, f.ID); there != nil && len(there.Versions) > 0 && there.Versions[0].Time.After(current.Time) {
			slog.Warn("the remote has a newer version of " + f.Path + ", from a copy of this store or the one that it was pulled from: a pull fetches that")
		}
		if err := p.noteLacking(f, current.Version); err != nil {
			return err
		}
		if err := p.supersedeFormat2(ctx, f, theirs, arrived); err != nil {
			return err
		}
	}
	return nil
}

func (p *pusher) noteLacking(f *holdings.Folder, v history.Version) error {
	if v.Lacking == 0 {
		return nil
	}
	tree, err := history.NewPages().Open(p.local.Reader().Load, v)
	if err != nil {
		return err
	}
	named := 0
	for e, err := range tree.Entries(history.Top) {
		if err != nil && !errors.Is(err, chunks.ErrDamaged) {
			return err
		}
		if err != nil || e.Lacks == "" {
			continue
		}
		has := "lacks"
		if e.HasContent() {
			has = "has only an earlier state of"
		}
		p.result.Problems = append(p.result.Problems, fmt.Sprintf("the backup %s %s: %s", has, path.Join(f.Path, e.Path), e.Lacks))
		if named++; named == min(lackingNamed, v.Lacking) {
			break
		}
	}
	if named < v.Lacking {
		p.result.Problems = append(p.result.Problems, fmt.Sprintf("the backup of %s lacks %d more: `tensorfs status` names them", f.Path, v.Lacking-named))
	}
	return nil
}

// supersedeFormat2 moves f's files out of the backup that it had under its path, before it was migrated.
// Those that have left f since become its own, so that only rm lets go of them.
func (p *pusher) supersedeFormat2(ctx context.Context, f *holdings.Folder, theirs []*holdings.Folder, arrived map[string]bool) error {
	old := holdings.WithID(theirs, f.Path)
	if old == nil || old.ID == f.ID || holdings.WithID(p.chosen.folders, old.ID) != nil {
		return nil
	}
	ours, err := holdings.NewOrigins().PartOf(p.local.Indexed, f, old)
	if err != nil || len(ours) == 0 && len(old.Files) > 0 {
		return err
	}
	var moved []tables.Item
	present := f.FilesByStub()
	for _, file := range ours {
		if arrived[present[file.Stub()].Item.Key] {
			continue
		}
		item, err := file.Into(f)
		if err != nil {
			return err
		}
		moved = append(moved, item)
	}
	for some := range slices.Chunk(toJournalItems(moved), wire.MaxChanges) {
		if _, _, err := p.Publish(ctx, &wire.Record{Items: some}); err != nil {
			return err
		}
	}
	if rest := len(old.Files) - len(ours); rest > 0 {
		slog.Info(fmt.Sprintf("an earlier tensorfs has pushed %s of %s that may be another machine's: `tensorfs rm --remote URL %s` removes them",
			english.Plural(rest, "more file", ""), f.Path, old.Ref()))
	}
	return admin.PublishRemoval(ctx, p.Index, old.Only(ours).Items())
}
