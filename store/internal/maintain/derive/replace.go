package derive

import (
	"errors"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// mayReplace reports whether every chain stays sound if a copy of key with the delta d takes the place of the one in the index.
func (r *Round) mayReplace(key object.Key, d pack.Delta) (bool, error) {
	below, err := r.chainsUnder(d)
	if errors.Is(err, chunks.ErrDamaged) || slices.Contains(below, key) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	old, err := r.Repo.Reader().Locate(key)
	if err != nil || !r.Live.AllowsDepth(old.Location, d.Depth) {
		return false, err
	}
	// The index also knows the deltas that nothing needs now, which a tag may bring back.
	dependents, err := chunks.Dependents(r.Repo.Indexed, key, 0)
	return !slices.ContainsFunc(dependents, func(dependent pack.Entry) bool { return dependent.Depth <= d.Depth }), err
}

// chainsUnder returns all that it takes to decode the bases of d.
func (r *Round) chainsUnder(d pack.Delta) (keys []object.Key, err error) {
	for _, base := range chunks.BasesOf(d) {
		chain, err := r.Repo.Reader().Locate.Below(d.Depth).Chain(base)
		if err != nil {
			return nil, err
		}
		for _, link := range chain {
			keys = append(keys, link.Key)
		}
	}
	return keys, nil
}

// claim fails for a new copy that rests on another of this round, or on which one rests. Each is judged by the index as it is.
func (r *Round) claim(header pack.Header) (bool, error) {
	below, err := r.chainsUnder(header.Delta)
	isWritten := func(key object.Key) bool { return r.written[key].IsDelta() }
	if err != nil || r.bases[header.Key] || isWritten(header.Key) || slices.ContainsFunc(below, isWritten) {
		return false, err
	}
	for _, key := range below {
		r.bases[key] = true
	}
	r.written[header.Key] = header.Delta
	return true, nil
}

// Count returns how many chunks the round has written.
func (r *Round) Count() int { return len(r.written) }

// MayCommit fails if a writer has meanwhile taken an old copy for a base. The
// caller keeps writers away until it has committed, and has brought Live up to date.
func (r *Round) MayCommit() (bool, error) {
	for key, d := range r.written {
		if isSafe, err := r.mayReplace(key, d); !isSafe || err != nil {
			return false, err
		}
	}
	return true, nil
}
