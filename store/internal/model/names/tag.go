package names

import (
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// Tag makes name show the version that ref means.
func Tag(r *repo.Repo, ref, name string) (tagged Version, err error) {
	if err := CheckValid(name); err != nil {
		return tagged, err
	}
	own := Shown(r)
	if _, err := own.Resolve(ref); err != nil { // before a store is created for nothing
		return tagged, err
	}
	unlock, err := r.LockToWrite()
	if err != nil {
		return tagged, err
	}
	defer unlock()
	from, err := own.Resolve(ref)
	if err != nil {
		return tagged, err
	}
	version := journal.Version{
		Snapshot: from.Snapshot, Layout: from.Layout, Commit: from.Commit, HFTree: from.HFTree,
		Size: from.Size, Files: from.Files, Tensors: from.Tensors,
	}
	public, err := PublicOf(r, from)
	if err != nil {
		return tagged, err
	}
	commit := r.Commit
	if from.Name == "" || from.Folder != "" {
		// Its layout may be Private, which no name's is.
		tree, err := own.Tree(from.Layout)
		if err != nil {
			return tagged, err
		}
		b, err := batch.BeginLocked(r)
		if err != nil {
			return tagged, err
		}
		defer b.Close()
		if version.Layout, err = b.PutObject(object.KindLayout, tree.Ordinary().Encode(), nil); err != nil {
			return tagged, err
		}
		commit = b.Commit
	}
	err = commit(func(record *journal.Record) error {
		after, err := Plan(r, record, name, r.Reader().Load, Show(version).WithPublic(from.Snapshot, public))
		tagged = NewVersion(name, after.Current())
		return err
	})
	return tagged, err
}
