package transfer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/tables"
)

func (p *puller) pullFolders(ctx context.Context, folders []*holdings.Folder) error {
	if len(folders) == 0 {
		return nil
	}
	own, err := p.origins.OwnFolders(p.local.Latest)
	if err != nil {
		return err
	}
	for _, theirs := range folders {
		clear(p.whole) // so that it tells what this folder's version has
		if ours := holdings.WithID(own, theirs.ID); ours != nil {
			err = p.mendOwnFolder(ctx, ours, theirs)
		} else {
			err = p.pullFolder(ctx, theirs)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pullFolder fetches the newest version and its absorbed files. Older ones, which may
// be far larger than the folder, follow on request, or if the newest is damaged.
func (p *puller) pullFolder(ctx context.Context, f *holdings.Folder) error {
	root, newest := rootFor(f), holdings.VersionItems(f.Newest())
	files, older := holdings.FileItems(f.Files), holdings.VersionItems(f.Versions[len(newest):])
	if len(newest) == 0 {
		return p.pullManyItems(ctx, slices.Concat(root, files))
	}
	if held, err := history.Current(p.local.Latest, f.ID); err != nil || held.Time.After(f.Versions[0].Time) && !p.allVersions {
		return err // it would only be trash here
	}
	if damage := p.pullItems(ctx, slices.Concat(root, newest)); damage != nil {
		if err := p.tolerate(holdings.Describe(newest[0]), damage); err != nil {
			return err
		}
		return p.pullManyItems(ctx, slices.Concat(root, older, files))
	}
	p.result.addFolder(f.Versions[0])
	if p.allVersions {
		return p.pullManyItems(ctx, slices.Concat(files, older))
	}
	files = slices.DeleteFunc(files, func(item tables.Item) bool { return !p.whole[item.Layouts[0]] })
	if len(older) > 0 || len(files) < len(f.Files) {
		slog.Info("the remote also has what " + f.Path + " held earlier: --all-versions fetches that")
	}
	return p.pullManyItems(ctx, files)
}

// rootFor returns the item by which a store knows the folder. If its record is lost it makes one up, which any other supersedes.
func rootFor(f *holdings.Folder) []tables.Item {
	if root := f.RootItems(); len(root) > 0 || len(f.Versions) == 0 {
		return root
	}
	return []tables.Item{{Kind: stub.FolderKind, Key: f.ID, Value: stub.MadeUpFolder(f.ID, f.Path), Time: time.Unix(1, 0)}}
}

// mendOwnFolder replaces what is damaged of a folder that was adopted with this store, and
// sets nothing: its items follow its directory alone, and its old versions expire for good.
func (p *puller) mendOwnFolder(ctx context.Context, ours, theirs *holdings.Folder) error {
	held := map[string]bool{}
	for _, item := range slices.Concat(holdings.VersionItems(ours.Versions), holdings.FileItems(ours.Files)) {
		held[item.Key] = true
	}
	leftOut := 0
	for _, item := range slices.Concat(holdings.VersionItems(theirs.Versions), holdings.FileItems(theirs.Files)) {
		if !held[item.Key] {
			leftOut++
		} else if err := p.tolerate(holdings.Describe(item), p.fetchItems(ctx, []tables.Item{item})); err != nil {
			return err
		}
	}
	if leftOut == 0 {
		return nil
	}
	notice := fmt.Sprintf("%s is a folder of this store, so a pull only repairs it: `tensorfs --store OTHER pull URL %s --all-versions` fetches what else the remote has",
		ours.Path, theirs.Ref())
	isBehind := len(theirs.Versions) > 0 && (len(ours.Versions) == 0 || theirs.Versions[0].Time.After(ours.Versions[0].Time))
	if isBehind || p.allVersions {
		p.result.Problems = append(p.result.Problems, notice)
	} else {
		slog.Info(notice)
	}
	return nil
}

// withUnnamed adds to the chosen folders the versions whose records are lost.
func (p *puller) withUnnamed(chosen []*holdings.Folder, versions []history.Version) ([]*holdings.Folder, error) {
	known, err := holdings.List(p.Tables)
	if err != nil {
		return nil, err
	}
	for _, v := range versions {
		f := holdings.WithID(chosen, v.Folder)
		if f == nil {
			f = &holdings.Folder{ID: v.Folder, Path: v.Path}
			if there := holdings.WithID(known, v.Folder); there != nil {
				f.Root = there.Root
			}
			chosen = append(chosen, f)
		}
		item := v.Item()
		f.Versions = append(f.Versions, holdings.Version{Version: v, Item: tables.Item{Kind: item.Kind, Key: item.Key, Value: item.Value, Layouts: item.Layouts, Time: v.Time}})
		slices.SortFunc(f.Versions, func(a, b holdings.Version) int { return b.Time.Compare(a.Time) })
	}
	return chosen, nil
}
