package page

import (
	"cmp"
	"slices"

	"tensorfs/store"
)

const (
	mostRelatives = 16
	// Unrelated models share a few small tensors, such as all ones. Relatives have at least this fraction in common.
	leastInCommon = 0.01
)

// family is a model's closest relatives as trees: each hangs under the earlier one that it is closest to.
type family struct {
	Roots []*relative
	// IsCut is set if it has more members than are shown.
	IsCut bool
}

type relative struct {
	store.ModelUsage
	IsSubject bool
	// Tie is its relation to the one that it hangs under.
	Tie      *kin
	Children []*relative
	// Scale is the size that fills a bar.
	Scale int64

	kin []kin
}

// kin is a relation with the model at its other end.
type kin struct {
	store.Relation
	other store.ModelUsage
}

func (k kin) isBase() bool { return k.LeansOn > k.BaseFor }

// compareRelations puts the closer first, and steps that are equally close in their order.
func compareRelations(a, b store.Relation) int {
	return cmp.Or(cmp.Compare(b.Closeness(), a.Closeness()), compareNames(a.Name, b.Name))
}

func newRelative(usage *store.Measurement, model store.ModelUsage) *relative {
	relations := usage.Related(model.Name)
	m := &relative{ModelUsage: model, kin: make([]kin, 0, len(relations))}
	for _, r := range relations {
		other, isModel := usage.Model(r.Name)
		if isModel && float64(r.Closeness()) >= leastInCommon*float64(min(m.Size, other.Size)) {
			m.kin = append(m.kin, kin{r, other})
		}
	}
	return m
}

func familyOf(usage *store.Measurement, model store.ModelUsage) (f family) {
	var members []*relative
	if members, f.IsCut = gatherFamily(usage, model); len(members) < 2 {
		return family{}
	}
	members[0].IsSubject = true
	var scale int64
	for _, member := range members {
		scale = max(scale, member.Size, member.Portion)
	}
	members = basesFirst(members)
	for i, member := range members {
		member.Scale = scale
		if parent := member.tieToClosest(members[:i]); parent != nil {
			parent.Children = append(parent.Children, member)
		} else {
			f.Roots = append(f.Roots, member)
		}
	}
	return f
}

// gatherFamily takes a model, the line of those that it comes from, and then the closest relatives of these.
func gatherFamily(usage *store.Measurement, model store.ModelUsage) (members []*relative, isCut bool) {
	seen := map[string]bool{}
	take := func(m store.ModelUsage) bool {
		if seen[m.Name] {
			return false
		}
		if isCut = len(members) == mostRelatives; !isCut {
			members, seen[m.Name] = append(members, newRelative(usage, m)), true
		}
		return !isCut
	}
	for take(model) {
		model = members[len(members)-1].origin()
	}
	for i := 0; i < len(members) && !isCut; i++ {
		slices.SortFunc(members[i].kin, func(a, b kin) int { return compareRelations(a.Relation, b.Relation) })
		for _, k := range members[i].kin {
			take(k.other)
		}
	}
	return members, isCut
}

// origin returns the base that it leans on most. Without one it is the oldest of its kin and itself.
func (m *relative) origin() store.ModelUsage {
	origin, leansOn := m.ModelUsage, int64(0)
	for _, k := range m.kin {
		if (k.isBase() || k.BaseFor == 0) && cmp.Or(cmp.Compare(leansOn, k.LeansOn), compareAges(k.other, origin)) < 0 {
			origin, leansOn = k.other, k.LeansOn
		}
	}
	return origin
}

func compareAges(a, b store.ModelUsage) int {
	return cmp.Or(a.Since().Compare(b.Since()), cmp.Compare(a.Recency(), b.Recency()), compareNames(a.Name, b.Name))
}

// basesFirst orders by age, but puts a base before its deltas, since its name may be newer than its tensors.
func basesFirst(members []*relative) (ordered []*relative) {
	slices.SortFunc(members, func(a, b *relative) int { return compareAges(a.ModelUsage, b.ModelUsage) })
	seen := map[*relative]bool{}
	var put func(*relative)
	put = func(m *relative) {
		if seen[m] {
			return
		}
		seen[m] = true
		for _, other := range members {
			if k := m.kinOf(other); k != nil && k.isBase() {
				put(other)
			}
		}
		ordered = append(ordered, m)
	}
	for _, m := range members {
		put(m)
	}
	return ordered
}

func (m *relative) kinOf(other *relative) *kin {
	for i := range m.kin {
		if m.kin[i].Name == other.Name {
			return &m.kin[i]
		}
	}
	return nil
}

// tieToClosest sets Tie and returns the other end of it: the first of the closest among earlier, or nil.
func (m *relative) tieToClosest(earlier []*relative) (parent *relative) {
	for _, candidate := range earlier {
		if k := m.kinOf(candidate); k != nil && (m.Tie == nil || k.Closeness() > m.Tie.Closeness()) {
			m.Tie, parent = k, candidate
		}
	}
	return parent
}
