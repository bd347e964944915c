package store

import (
	"context"

	"tensorfs/store/internal/maintain/usage"
	"tensorfs/store/internal/storage/repo"
)

type (
	// Usage says where a store's space goes. All figures are in bytes.
	Usage = usage.Usage
	// Saved is what Dedup, Coding and Deltas have each saved.
	Saved = usage.Saved
	// ModelUsage is one name's part of a Usage.
	ModelUsage = usage.ModelUsage
	// FolderUsage is one adopted folder's part of a Usage.
	FolderUsage = usage.FolderUsage
	// PrefixUsage is the part of a Usage that all names with one prefix have together.
	PrefixUsage = usage.PrefixUsage
	// Space is what something takes: its Portion, what is Shared and what Exclusive.
	Space = usage.Space

	// Measurement is a Usage that can also total the names Under a prefix, and list
	// the models that are Related to one, without reading the store again.
	Measurement = usage.Measurement
	// Relation is what a model Shares with another, LeansOn and is a BaseFor.
	Relation = usage.Relation
)

// Measure finds where the store's space goes. It reads no chunk.
// Like Models, it outlasts damage to the index or the journal.
func (s *Store) Measure(ctx context.Context) (*Measurement, error) {
	r := s.repo.Until(ctx)
	measured, err := usage.Measure(ctx, r, s.shown.Scope())
	if !repo.NeedsReindex(err) {
		return measured, err
	}
	if r, err = r.Salvage(err); err != nil {
		return nil, err
	}
	return usage.Measure(ctx, r, s.shown.Scope())
}

// HaveFilesChanged reports whether the store has got or lost files since it was measured.
// Unlike Revision it also tells of gc and of warm copies. It costs a few stats.
func (s *Store) HaveFilesChanged(since *Measurement) (bool, error) {
	return usage.HaveFilesChanged(s.repo, since)
}

// Usage is Measure for a caller that needs only the figures.
func (s *Store) Usage(ctx context.Context) (Usage, error) {
	measured, err := s.Measure(ctx)
	if err != nil {
		return Usage{}, err
	}
	return measured.Usage, nil
}

// Related lists the models and adopted folders that have tensors in common with
// ref, the closest first. A NAME stands for all of its versions. It takes as long as Measure.
func (s *Store) Related(ctx context.Context, ref string) ([]Relation, error) {
	return usage.Related(ctx, s.repo.Until(ctx), s.shown.Scope(), ref)
}
