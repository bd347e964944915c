package store

import (
	"context"
	"fmt"
	"iter"
	"time"

	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

type (
	// Item is an entry of a catalogue: a Kind, a Key, a Value, and the Layouts of
	// the trees that it holds. The store keeps it without knowing what it means.
	Item = tables.Item
	// Edit is an atomic change to catalogues: items to Remove, which need only Kind and Key, and then items to Set.
	Edit = batch.Edit
)

// Item returns one item of a catalogue.
func (s *Store) Item(kind, key string) (Item, error) {
	item, err := s.shown.Item(kind, key)
	if err == nil && item.Kind == "" {
		return Item{}, fmt.Errorf("%s %q is %w", kind, key, ErrNotFound)
	}
	return item, err
}

// Items yields the items of a catalogue whose keys start with prefix, in the order of keys.
func (s *Store) Items(kind, prefix string) iter.Seq2[Item, error] { return s.shown.Items(kind, prefix) }

// ItemsChanged returns when a catalogue last changed. Each change moves it
// forward by at least a second, and it survives Reindex.
func (s *Store) ItemsChanged(kind string) (time.Time, error) {
	seconds, err := s.shown.ItemsChanged(kind)
	return time.Unix(max(seconds, 1), 0), err // some tools take 0 for "unset"
}

// Remember returns what compute returns, and keeps it in the index so that no
// process need compute it again. The result must follow from key alone.
func (s *Store) Remember(key ID, compute func() ([]byte, error)) (value []byte, err error) {
	if value, err := s.repo.Indexed.Memo(key); value != nil || err != nil {
		return value, err
	}
	if value, err = compute(); err != nil {
		return nil, err
	}
	s.repo.SetMemo(key, value)
	return value, nil
}

// Batch stores trees for catalogue items, and commits them with the items in
// one step. GC waits until it is closed. It is for use by one goroutine. Once
// it has failed to store or commit something, it only fails.
type Batch struct {
	repo  *repo.Repo
	batch *batch.Batch
}

// Begin starts a batch, and creates the store if need be.
func (s *Store) Begin() (*Batch, error) {
	b, err := batch.Begin(s.repo)
	if err != nil {
		return nil, err
	}
	return &Batch{s.repo, b}, nil
}

// AddTree stores a directory, or one file, as plain bytes. The result has no
// name, and its Layout is for Item.Layouts. Links and exclude are as for Add.
func (b *Batch) AddTree(ctx context.Context, path string, exclude ...string) (Version, error) {
	return add.Plain(ctx, b.repo, b.batch, path, exclude)
}

// Commit makes the edit that plan returns, together with the batch's trees.
// While plan runs the store does not change, and plan must not change it.
func (b *Batch) Commit(plan func() (Edit, error)) error { return b.batch.CommitItems(plan) }

// Close drops what has not been committed.
func (b *Batch) Close() { b.batch.Close() }
