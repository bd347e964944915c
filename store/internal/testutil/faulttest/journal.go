package faulttest

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
)

func compact(r *repo.Repo) error {
	done, err := r.LockToCollect()
	if err != nil {
		return err
	}
	defer done()
	return r.CompactJournal()
}

// churn commits records that set one item over and over, as a folder's daemon does.
func churn(r *repo.Repo, count string) error {
	n, err := strconv.Atoi(count)
	if err == nil {
		err = r.Prepare()
	}
	for ; n > 0 && err == nil; n-- {
		err = r.Commit(func(record *journal.Record) error {
			record.Items = []journal.Item{{Kind: "churn", Key: "k", Value: fmt.Append(nil, record.Number)}}
			return nil
		})
	}
	return err
}

func (w World) ageJournal() error {
	then := time.Now().Add(-24 * time.Hour)
	for _, path := range w.JournalFiles() {
		if err := os.Chtimes(w.Path(path), then, then); err != nil {
			return err
		}
	}
	return nil
}

// JournalFiles lists the paths in journal/, in order.
func (w World) JournalFiles() (paths []string) {
	w.T.Helper()
	entries, err := w.Disk().List(journal.Dir)
	NoError(w.T, err)
	for _, entry := range entries {
		paths = append(paths, journal.Dir+"/"+entry.Name())
	}
	return paths
}
