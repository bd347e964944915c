package usage

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
)

// Relation is what a model has to do with another model, or with the files of an adopted folder that are in no model.
type Relation struct {
	// Name is the other's name, or its path if it is a Folder. It is empty for the bases
	// that nothing in the measurement has, such as those of a removed model.
	Name   string `json:"name"`
	Folder bool   `json:"folder,omitempty"`
	// Shares is the plain size of the tensors, and parts of tensors, that both have.
	Shares int64 `json:"shares"`
	// LeansOn is the plain size of what the model stores as deltas against the
	// other's tensors, and BaseFor that of what the other stores against the model's.
	LeansOn int64 `json:"leans_on"`
	BaseFor int64 `json:"base_for"`
	// Common is the space on disk that both need.
	Common int64 `json:"common"`
}

// Closeness is the sum of the plain sizes.
func (r Relation) Closeness() int64 { return r.Shares + r.LeansOn + r.BaseFor }

// Related returns the relations of all versions of a name, the closest first.
func (c *Measurement) Related(name string) []Relation {
	relations := []Relation{}
	holder, found := c.find(name)
	if !found {
		return relations
	}
	has, _ := c.sets.match(func(other int) bool { return other == holder })
	shares, leansOn, baseFor, common := c.sets.tally(), c.sets.tally(), c.sets.tally(), c.sets.tally()
	var nameless Relation
	for _, g := range c.groups {
		if has[g.users] {
			shares[g.users] += float64(g.tensors)
		}
		if has[g.needers] {
			common[g.needers] += float64(g.stored)
		}
		if has[g.needers] && g.users == noHolders {
			nameless.Common += g.stored
		}
	}
	for _, l := range c.dependencies {
		if has[l.deltas] && l.bases == noHolders {
			nameless.LeansOn += l.size
		} else if has[l.deltas] {
			leansOn[l.bases] += float64(l.size)
		}
		if has[l.bases] {
			baseFor[l.deltas] += float64(l.size)
		}
	}
	n := c.holders()
	sharesOf, leansOnOf := c.sets.spread(shares, n), c.sets.spread(leansOn, n)
	baseForOf, commonOf := c.sets.spread(baseFor, n), c.sets.spread(common, n)
	for other := range len(c.Names) + len(c.Folders) {
		r := Relation{Shares: sharesOf[other], LeansOn: leansOnOf[other], BaseFor: baseForOf[other], Common: commonOf[other]}
		if other == holder || r.Closeness() == 0 {
			continue
		}
		if r.Folder = other >= len(c.Names); r.Folder {
			r.Name = c.Folders[other-len(c.Names)].Path
		} else {
			r.Name = c.Names[other].Name
		}
		relations = append(relations, r)
	}
	if nameless.LeansOn > 0 {
		relations = append(relations, nameless)
	}
	slices.SortStableFunc(relations, func(a, b Relation) int { return cmp.Compare(b.Closeness(), a.Closeness()) })
	return relations
}

// Related returns the relations of all versions of NAME, or of the one that NAME@ID or ID means.
func Related(ctx context.Context, r *repo.Repo, scope names.Scope, ref string) ([]Relation, error) {
	version, err := names.Local(r).WithFolders(r, scope).Resolve(ref)
	if err != nil {
		return nil, err
	}
	m := newMeter(r, scope)
	if version.Name != ref {
		m.only = &version
	}
	result, err := m.measure(ctx)
	if err == nil && len(result.Damage) > 0 {
		err = fmt.Errorf("the store is %w, so relations may be missing (%s): run `tensorfs verify`", chunks.ErrDamaged, result.Damage[0])
	}
	return result.Related(version.Name), err
}
