package state

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"tensorfs/store/internal/remote/wire"
)

var errChanging = errors.New("other machines keep merging its tables: try again")

// SyncResult is what a sync has found at a remote.
type SyncResult struct {
	// Flaws are the objects that the sync has passed over, or partly so.
	Flaws []Flaw

	// applied is what the index had before: see tables.Reader.Seen.
	applied map[string]int64
	// loose has the sizes of the tables and records that are objects of their own, and bundles of the bundles.
	loose, bundles map[string]int64
	// members has the names in each bundle.
	members map[string][]string
}

// Flaw is a damaged table, record or bundle.
type Flaw struct{ Object, Cause string }

// CureOfLostRecords is the advice for when records are lost and their content is unknown.
const CureOfLostRecords = "push again from every store, and repeat `tensorfs rm --remote` for anything that has come back"

// Cure says what a user can do about the flaw.
func (f Flaw) Cure() string {
	if wire.IsBundle(f.Object) {
		return "run `tensorfs verify --remote URL`, which saves what is sound in it, then delete it, " + CureOfLostRecords
	}
	if wire.IsRecord(f.Object) {
		return "delete it, and push again from the store that wrote it, or repeat the `tensorfs rm --remote` that did"
	}
	return "delete it, and push again from the store that wrote it"
}

// Describe returns a flaw as a message.
func (c Client) Describe(f Flaw) string {
	return fmt.Sprintf("%v: %s is damaged (%s): %s", c.Remote, f.Object, f.Cause, f.Cure())
}

func (s *SyncResult) isFlawed(name string) bool {
	return slices.ContainsFunc(s.Flaws, func(f Flaw) bool { return f.Object == name })
}

// listRemote reads what is applied before it lists, so that whatever another
// process applies meanwhile does not look lost.
func (idx *Index) listRemote(ctx context.Context) (s *SyncResult, err error) {
	s = new(SyncResult)
	if s.applied, err = idx.index().Seen(""); err != nil {
		return nil, err
	}
	if s.members, err = idx.index().Bundles(); err != nil {
		return nil, err
	}
	bundlesBefore, err := idx.list(ctx, wire.Bundles)
	if err != nil {
		return nil, err
	}
	// Records are listed before tables, since a push writes them after.
	if s.loose, err = idx.list(ctx, wire.Records); err != nil {
		return nil, err
	}
	tables, err := idx.list(ctx, wire.Tables)
	if err != nil {
		return nil, err
	}
	maps.Copy(s.loose, tables)
	if s.bundles, err = idx.list(ctx, wire.Bundles); err != nil {
		return nil, err
	}
	format, err := idx.ReadFormat(ctx)
	if err != nil {
		return nil, err
	}
	idx.format.Store(int64(format))
	// A listing is not atomic, and may miss what a merge moves while it runs.
	if !maps.Equal(bundlesBefore, s.bundles) {
		return nil, idx.Failure(errChanging)
	}
	return s, nil
}

// bundled returns the members of all the remote's bundles.
func (s *SyncResult) bundled() map[string]bool {
	names := map[string]bool{}
	for bundle := range s.bundles {
		for _, name := range s.members[bundle] {
			names[name] = true
		}
	}
	return names
}

// lost returns the tables and records that the index has, and the remote no longer does.
func (s *SyncResult) lost() (names []string) {
	bundled := s.bundled()
	for name := range s.applied {
		if _, isLoose := s.loose[name]; !isLoose && !bundled[name] {
			names = append(names, name)
		}
	}
	return names
}
