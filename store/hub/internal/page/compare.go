package page

import (
	"context"
	"errors"
	"net/http"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store"
)

// mostNotFinite bounds the notice of a run that has diverged throughout.
const mostNotFinite = 5

type comparison struct {
	// From and To are as the visitor wrote them.
	From, To string
	// IsAsking is set until both name a model. Mistakes say why they do not.
	IsAsking bool
	Mistakes []Mistake
	Totals   []changeTotal
	// NotFinite has the first of the tensors in which a NaN or an infinity has come or gone.
	NotFinite paged[store.TensorChange]
	Layers    paged[*layer]
	Files     paged[store.FileChange]
}

type changeTotal struct {
	Change  store.Change
	Tensors int
	Bytes   int64
}

// comparisons runs one at a time, as each reads two models, and keeps the latest.
type comparisons struct {
	store  *store.Store
	turn   chan struct{}
	recent *lru.Cache[[2]store.ID, store.Difference]
}

func newComparisons(s *store.Store) *comparisons {
	recent, _ := lru.New[[2]store.ID, store.Difference](8) // it fails only for a size below 1
	return &comparisons{s, make(chan struct{}, 1), recent}
}

func (c *comparisons) of(ctx context.Context, from, to store.Version) (store.Difference, error) {
	key := [2]store.ID{from.Layout, to.Layout}
	if difference, known := c.recent.Get(key); known {
		return difference, nil
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return store.Difference{}, ctx.Err()
	}
	difference, err := c.store.Diff(ctx, from.Ref(), to.Ref())
	if err == nil {
		c.recent.Add(key, difference)
	}
	return difference, err
}

func (s *Site) sendComparison(w http.ResponseWriter, r *http.Request) error {
	c, err := s.compare(r)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if len(c.Mistakes) > 0 {
		status = c.Mistakes[0].Status
	}
	return render(w, status, "compare.html", c)
}

func (s *Site) compare(r *http.Request) (comparison, error) {
	query := r.URL.Query()
	c := comparison{From: query.Get("from"), To: query.Get("to")}
	var versions []store.Version
	for _, ref := range []string{c.From, c.To} {
		if ref == "" {
			continue
		}
		version, err := s.resolve(ref)
		if mistake, ok := errors.AsType[Mistake](err); ok {
			c.Mistakes = append(c.Mistakes, mistake)
		} else if err != nil {
			return c, err
		} else {
			versions = append(versions, version)
		}
	}
	if c.IsAsking = len(versions) < 2; c.IsAsking {
		return c, nil
	}
	difference, err := s.comparisons.of(r.Context(), versions[0], versions[1])
	if errors.Is(err, store.ErrUnreachable) {
		message := "A part of these models is only in the backup, which cannot be reached. On the server, this says why: tensorfs status " + s.place().Flag()
		return c, Mistake{Status: http.StatusServiceUnavailable, Message: message}
	} else if err != nil {
		return c, err
	}
	notFinite := slices.DeleteFunc(slices.Clone(difference.Tensors), func(t store.TensorChange) bool { return !isNotFinite(t) })
	c.Totals = totalsOf(difference.Tensors)
	c.NotFinite = paginate(notFinite, mostNotFinite, nil, "")
	c.Layers = paginate(layersOf(difference.Tensors), 200, query, "layers")
	c.Files = paginate(difference.Files, 50, query, "files")
	return c, nil
}

// totalsOf leaves out the changes that no tensor has.
func totalsOf(tensors []store.TensorChange) (totals []changeTotal) {
	for _, change := range []store.Change{store.ChangeChanged, store.ChangeShared, store.ChangeRenamed, store.ChangeAdded, store.ChangeRemoved} {
		total := changeTotal{Change: change}
		for _, t := range tensors {
			if t.Change == change {
				total.Tensors++
				total.Bytes += t.Bytes
			}
		}
		if total.Tensors > 0 {
			totals = append(totals, total)
		}
	}
	return totals
}
