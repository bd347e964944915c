package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// catalogueOf sums up some items of a folder. own has the folders of this store.
func catalogueOf(f *holdings.Folder, items []tables.Item, own []*holdings.Folder) Catalogue {
	c := Catalogue{Name: f.Name(), ID: f.ID, Own: holdings.WithID(own, f.ID) != nil}
	c.add(items...)
	return c
}

func listFolders(r *repo.Repo, idx *state.Index) (catalogues []Catalogue, err error) {
	folders, err := holdings.List(idx.Tables)
	if len(folders) == 0 || err != nil {
		return nil, err
	}
	own, err := holdings.NewOrigins().OwnFolders(r.Latest)
	for _, f := range folders {
		catalogues = append(catalogues, catalogueOf(f, f.Items(), own))
	}
	return catalogues, err
}

// ChooseFolders returns all folders for @folder, and otherwise the one that ref means in the place called where.
func ChooseFolders(folders []*holdings.Folder, ref, where string) ([]*holdings.Folder, error) {
	folders = holdings.Matching(folders, ref)
	switch {
	case holdings.IsAll(ref) || len(folders) == 1:
		return folders, nil
	case len(folders) == 0:
		return nil, noCatalogue(ref, where)
	}
	return nil, fmt.Errorf("%s has %d folders of the path %s: %s", where, len(folders), folders[0].Path, byID(folders))
}

func byID(folders []*holdings.Folder) string {
	var refs []string
	for _, f := range folders {
		refs = append(refs, fmt.Sprintf("%s (changed %s)", f.Ref(), catalogueOf(f, f.Items(), nil).Time.Format(time.DateTime)))
	}
	return "name one by its ID, as " + strings.Join(refs, " or ")
}

// planFolderRemoval returns the items that pick chooses of each folder that ref means for the store r, and sums them up.
func planFolderRemoval(r *repo.Repo, idx *state.Index, ref string, pick func(*holdings.Folder) ([]tables.Item, error)) (summed []Catalogue, all []tables.Item, err error) {
	origins := holdings.NewOrigins()
	own, err := origins.OwnFolders(r.Latest)
	if err != nil {
		return nil, nil, err
	}
	folders, err := holdings.List(idx.Tables)
	if err != nil {
		return nil, nil, err
	}
	if ours := holdings.Matching(own, ref); len(ours) > 0 && strings.HasPrefix(ref, holdings.All+"/") && !holdings.IsAll(ref) {
		if folders, err = backupsOf(r, origins, ours, folders, idx.Remote.String()); err != nil {
			return nil, nil, err
		}
	} else if folders, err = ChooseFolders(folders, ref, idx.Remote.String()); err != nil {
		return nil, nil, err
	}
	if len(folders) == 0 {
		return nil, nil, noCatalogue(ref, idx.Remote.String())
	}
	for _, f := range folders {
		items, err := pick(f)
		if err != nil {
			return nil, nil, err
		}
		if len(items) > 0 {
			summed, all = append(summed, catalogueOf(f, items, own)), append(all, items...)
		}
	}
	return summed, all, nil
}

// backupsOf returns what a remote has of ours, which are this store's folders of one path.
// Of a backup of format 2 it returns only the part that is known to be this store's.
func backupsOf(r *repo.Repo, origins *holdings.Origins, ours, theirs []*holdings.Folder, where string) (backups []*holdings.Folder, err error) {
	for _, f := range ours {
		if backup := holdings.WithID(theirs, f.ID); backup != nil && !backup.IsOfFormat2() {
			backups = append(backups, backup)
		}
	}
	path := ours[0].Path
	if len(backups) > 1 {
		return nil, fmt.Errorf("this store has pushed %d folders of the path %s: %s", len(backups), path, byID(backups))
	}
	if old := holdings.WithID(theirs, path); old != nil {
		files, err := origins.PartOf(r.Latest, ours[0], old)
		if err != nil {
			return nil, err
		}
		if len(files) > 0 || len(old.Files) == 0 {
			backups = append(backups, old.Only(files))
		}
	}
	if others := holdings.Matching(theirs, ours[0].Name()); len(backups) == 0 && len(others) > 0 {
		return nil, fmt.Errorf("%s does not have this store's folder %s, but only another of that path: to remove that, %s", where, path, byID(others))
	}
	return backups, nil
}

// PruneFolders removes from a remote all but the last keep versions of the folders that ref means,
// and the absorbed files that none of those has. A folder without versions stays as it is.
func PruneFolders(ctx context.Context, r *repo.Repo, remote state.Remote, ref string, keep int, dryRun bool) ([]Catalogue, error) {
	if keep < 1 || !holdings.IsRef(ref) {
		return nil, errors.New("of the catalogues only a folder has versions, and at least one must stay: without --keep-last, rm removes it all")
	}
	idx, found, err := openSynced(ctx, r, remote)
	if err == nil {
		err = checkRecords(idx, found) // the newest version may be in one that is damaged
	}
	if err != nil {
		return nil, err
	}
	o := newOutlines(idx)
	removed, items, err := planFolderRemoval(r, idx, ref, func(f *holdings.Folder) ([]tables.Item, error) { return o.allButLast(ctx, f, keep) })
	if err == nil && !dryRun {
		err = PublishRemoval(ctx, idx, items)
	}
	return removed, err
}

func (o *outlines) allButLast(ctx context.Context, f *holdings.Folder, keep int) ([]tables.Item, error) {
	if keep = min(keep, len(f.Versions)); keep == 0 {
		return nil, nil
	}
	staying := holdersOfItems(holdings.VersionItems(f.Versions[:keep]))
	kept, err := o.loadLayouts(ctx, staying)
	if err != nil {
		return nil, err
	}
	if err := o.load(ctx, staying); err != nil {
		return nil, err
	}
	if _, err := o.account(ctx, staying, nil); errors.Is(err, chunks.ErrDamaged) {
		return nil, fmt.Errorf("%w: nothing was removed: run `tensorfs verify --remote URL`", err)
	} else if err != nil {
		return nil, err
	}
	files := slices.DeleteFunc(holdings.FileItems(f.Files), func(item tables.Item) bool { return kept[object.LayoutKey(item.Layouts[0])] })
	return append(files, holdings.VersionItems(f.Versions[keep:])...), nil
}
