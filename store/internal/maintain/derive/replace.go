package derive

import (
	"errors"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// mayReplace reports whether every chain stays sound if a copy of key with the delta d takes the place of the one in the index.
func mayReplace(r *repo.Repo, key object.Key, d pack.Delta) (bool, error) {
	for _, base := range chunks.BasesOf(d) {
		chain, err := r.Reader().Locate.Below(d.Depth).Chain(base)
		if errors.Is(err, chunks.ErrDamaged) {
			return false, nil
		} else if err != nil || slices.ContainsFunc(chain, func(link pack.Entry) bool { return link.Key == key }) {
			return false, err
		}
	}
	dependents, err := chunks.Dependents(r.Indexed, key, 0)
	return !slices.ContainsFunc(dependents, func(dependent pack.Entry) bool { return dependent.Depth <= d.Depth }), err
}

// Adopt has the index name the new copies, and returns how many. The caller keeps writers away,
// as one of those may have taken an old copy for a base. That copy then stays.
func (r *Round) Adopt() (int, error) {
	var adopted []pack.Entry
	// All are adopted at once, so none may rest on another.
	replaced, bases := map[object.Key]bool{}, map[object.Key]bool{}
	for _, entry := range r.written {
		chain, err := r.Repo.Reader().Locate.Preferring(entry).Chain(entry.Key)
		if errors.Is(err, chunks.ErrDamaged) || bases[entry.Key] || slices.ContainsFunc(chain, func(link pack.Entry) bool { return replaced[link.Key] }) {
			continue
		} else if err != nil {
			return 0, err
		}
		if isSafe, err := mayReplace(r.Repo, entry.Key, entry.Delta); err != nil {
			return 0, err
		} else if !isSafe {
			continue
		}
		for _, link := range chain {
			bases[link.Key] = true
		}
		adopted, replaced[entry.Key] = append(adopted, entry), true
	}
	return len(adopted), r.Repo.Index().UseCopies(adopted...)
}
