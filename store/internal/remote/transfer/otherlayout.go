package transfer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"tensorfs/store/internal/remote/admin"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// An earlier tensorfs may have cut the same snapshot into other chunks. A remote keeps the layout
// that it has, so a store with another can add refs, but may lack what a repair needs.

type versionKey struct {
	name     string
	counter  uint64
	snapshot object.ID
}

func keyOf(name string, v journal.Version) versionKey { return versionKey{name, v.Counter, v.Snapshot} }

// findOtherLayouts fills p.otherLayouts.
func (p *pusher) findOtherLayouts(ctx context.Context) error {
	p.otherLayouts = map[versionKey][]object.Key{}
	for _, ours := range p.chosen.models {
		theirs, err := p.Tables.History(ours.Name)
		if err != nil {
			return err
		}
		for _, version := range ours.Versions {
			held, found := theirs.Find(version)
			if !found || held.Layout == version.Layout {
				continue
			}
			objects, err := admin.ObjectsOf(ctx, p.Index, held.Layout)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil { // a push must work even where packs are archived
				slog.Warn("cannot tell whether the remote has all of a version", "name", ours.Name, "error", err)
			}
			p.otherLayouts[keyOf(ours.Name, version)] = objects
		}
	}
	return nil
}

// sendsTree reports whether a version's objects travel. If the remote has another layout they
// do only by name: they repair what the two share, but gc would delete the rest after each push.
func (p *pusher) sendsTree(name string, v journal.Version) bool {
	_, hasOtherLayout := p.otherLayouts[keyOf(name, v)]
	return !hasOtherLayout || p.isNamed(name)
}

// findUnrepaired notes the versions of p.otherLayouts that will lack objects even once c has arrived.
func (p *pusher) findUnrepaired(c *uploadPlan) error {
	p.unrepaired = nil
	for version, objects := range p.otherLayouts {
		for _, key := range slices.DeleteFunc(slices.Clone(objects), c.has) {
			there, err := p.usableCopy(key)
			if err != nil {
				return err
			}
			if there.IsZero() {
				p.unrepaired = append(p.unrepaired, version)
				break
			}
		}
	}
	return nil
}

func (p *pusher) reportUnrepaired() {
	var problems []string
	for _, version := range p.unrepaired {
		ref := version.name + "@" + version.snapshot.Short()
		problems = append(problems, fmt.Sprintf("%s was not repaired, as this store has cut its files in another way than %v: "+
			"push from the store that first pushed it, or run `tensorfs rm --remote URL %s` and then `tensorfs push URL %s`",
			ref, p.Remote, ref, version.name))
	}
	slices.Sort(problems)
	p.result.Problems = append(p.result.Problems, slices.Compact(problems)...)
}
