package gc

import (
	"time"

	"tensorfs/store/internal/storage/repo"
)

// Pass has some time go by for the packs that wait.
func Pass(r *repo.Repo, d time.Duration) error {
	list, err := readWaiting(r)
	if err != nil {
		return err
	}
	for i := range list {
		list[i].Since = list[i].Since.Add(-d)
	}
	return list.write(r)
}
