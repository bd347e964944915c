package repo

import (
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
)

// Prepare readies the store for a write. It creates whatever is missing, which
// after a restore from backup can be an empty file or directory.
func (r *Repo) Prepare() error {
	if r.isRebuilt {
		return errIsRebuilt
	}
	exists, err := r.Exists()
	if err != nil {
		return err
	}
	if !exists {
		return r.create()
	}
	if err := r.Disk.Touch(lockFile); err != nil {
		return err
	}
	return r.makeDirs()
}

// makeRoot makes all of an empty store but its format file.
func (r *Repo) makeRoot() error {
	if err := r.Disk.MakeRoot(); err != nil {
		return err
	}
	if err := r.Disk.Touch(lockFile); err != nil {
		return err
	}
	// Without the lock file, the rest would look like someone else's.
	if err := r.Disk.Sync("."); err != nil {
		return err
	}
	return r.makeDirs()
}

func (r *Repo) create() error {
	if err := r.makeRoot(); err != nil {
		return err
	}
	unlock, err := r.lockToCommit()
	if err != nil {
		return err
	}
	defer unlock()
	if exists, err := r.Exists(); exists || err != nil {
		return err
	}
	return r.writeFormat()
}

func (r *Repo) makeDirs() error {
	for _, dir := range []string{journal.Dir, pack.Dir, stagingDir} {
		if err := r.Disk.Mkdir(dir); err != nil {
			return err
		}
	}
	// Whoever made them may have died before syncing them.
	return r.Disk.Sync(".")
}

// writeFile writes a file at the top of the store. The caller holds the commit lock.
func (r *Repo) writeFile(name string, data []byte) error {
	staging, err := r.NewStaging()
	if err != nil {
		return err
	}
	defer staging.Close()
	return r.Disk.WriteFile(name, staging.Dir+"/"+name, data)
}
