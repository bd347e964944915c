package names

import (
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
)

// Tag makes name show the version that ref means.
func Tag(r *repo.Repo, ref, name string) (tagged Version, err error) {
	if err := CheckValid(name); err != nil {
		return tagged, err
	}
	own := Local(r)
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
	err = r.Commit(func(record *journal.Record) error {
		public, err := PublicOf(r.Indexed, from)
		if err != nil {
			return err
		}
		after, err := Plan(r, record, name, r.Reader().Load, Show(version).WithPublic(from.Snapshot, public))
		tagged = NewVersion(name, after.Current())
		return err
	})
	return tagged, err
}
