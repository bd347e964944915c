package names

import (
	"iter"

	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Salvaging is Histories for the Source of the store r.
// At damage to the index or the journal, it goes on with what can still be read.
func (c Source) Salvaging(r *repo.Repo, prefix string) iter.Seq2[tables.History, error] {
	return func(yield func(tables.History, error) bool) {
		last := ""
		for h, err := range c.Histories(prefix) {
			if repo.NeedsReindex(err) {
				salvageRest(r, err, prefix, last, yield)
				return
			}
			if !yield(h, err) {
				return
			}
			last = h.Name
		}
	}
}

func salvageRest(r *repo.Repo, damage error, prefix, after string, yield func(tables.History, error) bool) {
	salvaged, err := r.Salvage(damage)
	if err != nil {
		yield(tables.History{}, err)
		return
	}
	for h, err := range salvaged.Indexed.Histories(prefix) {
		if (err != nil || h.Name > after) && !yield(h, err) {
			return
		}
	}
}
