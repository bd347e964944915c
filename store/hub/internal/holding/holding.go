// Package holding keeps an upstream's models in a store. A commit is a version
// like any other, which has those of its files that have been fetched, and an
// item that lists them all.
package holding

import (
	"context"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/hfcache"
)

// Scheme starts the Source of a version that was fetched, and the model's name at the upstream follows.
const Scheme = "hf://"

// Main is the branch that clients ask for by default.
const Main = "main"

// Store is a store that fetched models go to. Its methods may be called concurrently.
type Store struct {
	repo     *repo.Repo
	own      names.Source
	keepFree int64
	// staging has the scratch files.
	staging repo.Staging

	listings *lru.Cache[string, *upstream.Commit]
	etags    *lru.Cache[object.ID, string]
	hashing  singleflight.Group
}

// Open opens the store in dir, and creates it if need be. Fetching leaves keepFree bytes of its disk, or by default some.
func Open(ctx context.Context, dir string, keepFree int64) (*Store, error) {
	r, err := repo.Open(dir, nil)
	if err != nil {
		return nil, err
	}
	// These fail only for a size below 1.
	listings, _ := lru.New[string, *upstream.Commit](128)
	etags, _ := lru.New[object.ID, string](50_000)
	s := &Store{repo: r.Until(ctx), own: names.Local(r), keepFree: keepFree, staging: repo.Staging{Close: func() {}}, listings: listings, etags: etags}
	if err := s.repo.Prepare(); err != nil {
		r.Close()
		return nil, err
	}
	_ = s.prune() // on a full disk, what is held must still be served
	return s, nil
}

// Close lets gc have what any open files still keep.
func (s *Store) Close() {
	s.staging.Close()
	s.repo.Close()
}

// CameFrom reports whether a version with that source was fetched as the upstream's model name, or imported from a cache's copy of it.
func CameFrom(source, name string) bool {
	dir, _ := hfcache.DirName(name)
	return source == Scheme+name || hfcache.CommitOf(source) != "" && strings.Contains(source, "/"+dir+"/snapshots/")
}

// Commit returns what a revision led to when it was last fetched, or nil.
func (s *Store) Commit(name, revision string) (*upstream.Commit, error) {
	h, err := s.own.History(name)
	if err != nil {
		return nil, err
	}
	for i, version := range slices.Backward(h.Versions) {
		// A whole model is of more use than the few files of a newer one.
		isKept := revision == Main && i == len(h.Versions)-1 && slices.Contains(version.Refs, hfcache.KeptRef)
		if !isKept && version.Commit != revision && !slices.Contains(version.Refs, revision) {
			continue
		}
		listed, err := s.Listing(name, version.Commit)
		if listed == nil {
			return nil, err
		}
		commit := *listed
		commit.IsRecalled = true
		commit.Access, err = AccessOf(s.own, names.Versions(h))
		return &commit, err
	}
	return nil, nil
}

// Versions returns those of a name, oldest first.
func (s *Store) Versions(name string) ([]journal.Version, error) {
	h, err := s.own.History(name)
	return h.Versions, err
}

// CheckName reports why the store cannot take a model of that name, or nil.
func (s *Store) CheckName(name string) error {
	if err := names.CheckValid(name); err != nil {
		return err
	}
	_, err := s.repo.Latest.HistoryToChange(name)
	return err
}
