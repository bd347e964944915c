package gc

import (
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// leftFiles lists the absorbed files that have left the folders which the store has
// only pulled. No mount sees those go, so a standby store would grow for ever.
func (c *collector) leftFiles() (left []journal.Item, err error) {
	index, origins := c.repo.Latest, holdings.NewOrigins()
	var folders []*holdings.Folder
	for root, err := range index.Items(stub.FolderKind, "") {
		if err != nil {
			return nil, err
		}
		if isOwn, err := origins.IsOwn(index, root); err != nil {
			return nil, err
		} else if isOwn {
			continue
		}
		if folders == nil {
			if folders, err = holdings.List(index); err != nil {
				return nil, err
			}
		}
		f := holdings.WithID(folders, root.Key)
		if f == nil || len(f.Versions) == 0 {
			continue
		}
		kept, err := c.treesOf(f.Versions[0].Version)
		if err != nil {
			return nil, err
		}
		for _, file := range f.Files {
			if isOwn, err := origins.IsOwn(index, file.Item); err != nil {
				return nil, err
			} else if !isOwn && kept != nil && !kept[file.Item.Layouts[0]] {
				left = append(left, journal.Item{Kind: stub.FileKind, Key: file.Item.Key})
			}
		}
	}
	return left, nil
}

// treesOf returns those of a version's files, or nil if it is not whole.
func (c *collector) treesOf(v history.Version) (map[object.ID]bool, error) {
	if isWhole, err := chunks.NewWholeness(c.repo.Disk, c.repo.Indexed).Of(v.Layout); !isWhole || err != nil {
		return nil, err
	}
	tree, err := history.NewPages().Open(c.repo.NewCached().Load, v)
	if err != nil {
		return nil, unlessLost(err)
	}
	trees := map[object.ID]bool{}
	for e, err := range tree.Entries(history.Top) {
		if err != nil {
			return nil, unlessLost(err)
		}
		trees[e.Tree] = true
	}
	return trees, nil
}

// unlessLost leaves damage to the walk, which reports it.
func unlessLost(err error) error {
	if chunks.IsLost(err) {
		return nil
	}
	return err
}
