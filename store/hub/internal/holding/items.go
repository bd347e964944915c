package holding

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/storage/journal"
)

// The catalogues. Each key starts with COMMIT/NAME.
const (
	listingKind = "hub/commit"
	accessKind  = "hub/access"
	imageKind   = "hub/ollama"
)

func keyOf(name, commit string) string { return commit + "/" + name }

// Listing returns the commit with that ID, without its Access, or nil.
func (s *Store) Listing(name, id string) (*upstream.Commit, error) {
	key := keyOf(name, id)
	if commit, ok := s.listings.Get(key); ok {
		return commit, nil
	}
	item, err := s.own.Item(listingKind, key)
	if err != nil || item.Kind == "" {
		return nil, err
	}
	commit, err := upstream.DecodeCommit(name, id, item.Value)
	if err != nil {
		return nil, nil // the next fetch replaces it
	}
	s.listings.Add(key, commit)
	return commit, nil
}

// planListing has a record keep commit, unless the store has its entries. The description's counts change all the time.
func (s *Store) planListing(record *journal.Record, commit *upstream.Commit) error {
	key := keyOf(commit.Name, commit.ID)
	item, err := s.repo.Indexed.Item(listingKind, key)
	if err != nil {
		return err
	}
	if known, err := upstream.DecodeCommit(commit.Name, commit.ID, item.Value); err == nil && reflect.DeepEqual(known.Entries, commit.Entries) {
		return nil
	}
	s.listings.Remove(key)
	text, err := json.Marshal(commit)
	record.Items = append(record.Items, journal.Item{Kind: listingKind, Key: key, Value: text})
	return err
}

// Images returns what the upstream has given Ollama of a commit, by tag.
func (s *Store) Images(commit *upstream.Commit) (map[string]upstream.Image, error) {
	images, prefix := map[string]upstream.Image{}, keyOf(commit.Name, commit.ID)+"@"
	for item, err := range s.own.Items(imageKind, prefix) {
		if err != nil {
			return nil, err
		}
		if image := (upstream.Image{}); json.Unmarshal(item.Value, &image) == nil {
			images[strings.TrimPrefix(item.Key, prefix)] = image
		}
	}
	return images, nil
}

// KeepImage adds to what Images returns.
func (s *Store) KeepImage(commit *upstream.Commit, tag string, image upstream.Image) error {
	return s.repo.Commit(func(record *journal.Record) error {
		text, err := json.Marshal(image)
		record.Items = []journal.Item{{Kind: imageKind, Key: keyOf(commit.Name, commit.ID) + "@" + tag, Value: text}}
		return err
	})
}

// prune removes the listings and images of commits that no name has any more. What says
// who may read stays, as the files can be opened by their IDs until gc has taken them.
func (s *Store) prune() error {
	return s.repo.Commit(func(record *journal.Record) error {
		unused := map[string][]journal.Item{}
		for _, kind := range []string{listingKind, imageKind} {
			for item, err := range s.repo.Indexed.Items(kind, "") {
				if err != nil {
					return err
				}
				if kind == imageKind && time.Since(item.Time) < 24*time.Hour {
					continue // its model may still be on its way
				}
				commit, _, _ := strings.Cut(item.Key, "/")
				unused[commit] = append(unused[commit], journal.Item{Kind: kind, Key: item.Key})
			}
		}
		if len(unused) == 0 {
			return nil
		}
		for h, err := range s.repo.Indexed.Histories("") {
			if err != nil {
				return err
			}
			for _, version := range h.Versions {
				delete(unused, version.Commit)
			}
		}
		for _, items := range unused {
			record.Removed = append(record.Removed, items...)
		}
		return nil
	})
}
