package page

import (
	"cmp"
	"slices"
	"time"

	"tensorfs/store"
)

const (
	mostRelatives = 16
	// Unrelated models share a few small tensors, such as all ones. Relatives have at least this fraction in common.
	leastInCommon = 0.01
)

// family is a model's closest relatives as trees: each hangs under the older one that it is closest to.
type family struct {
	Roots []*relative
	// IsCut is set if it has more members than are shown.
	IsCut bool
}

type relative struct {
	store.ModelUsage
	IsSubject bool
	// Tie is its relation to the one that it hangs under.
	Tie      *store.Relation
	Children []*relative
	// Scale is the size that fills a bar.
	Scale int64

	created   time.Time
	relations []store.Relation
}

// relatedModels leaves out adopted folders, as a relation tells what is in one.
func relatedModels(usage *store.Measurement, name string) []store.Relation {
	return slices.DeleteFunc(usage.Related(name), func(r store.Relation) bool { return r.Folder })
}

func (s *Site) familyOf(usage *store.Measurement, name string) (f family) {
	var members []*relative
	if members, f.IsCut = s.gatherFamily(usage, name); len(members) < 2 {
		return family{}
	}
	members[0].IsSubject = true
	var scale int64
	for _, member := range members {
		scale = max(scale, member.Size, member.Portion)
	}
	slices.SortFunc(members, compareAges)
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

// gatherFamily goes outward from name, to the closest relatives first.
func (s *Site) gatherFamily(usage *store.Measurement, name string) (members []*relative, isCut bool) {
	queue, seen := []string{name}, map[string]bool{name: true}
	for ; len(queue) > 0 && len(members) < mostRelatives; queue = queue[1:] {
		member := &relative{}
		member.ModelUsage, _ = usage.Model(queue[0])
		member.created = member.Time
		if model, err := s.store.Model(queue[0]); err == nil { // or it has been removed since the measurement
			member.created = model.Versions[0].Time
		}
		for _, r := range relatedModels(usage, queue[0]) {
			other, _ := usage.Model(r.Name)
			if float64(r.Closeness()) < leastInCommon*float64(min(member.Size, other.Size)) {
				continue
			}
			if member.relations = append(member.relations, r); !seen[r.Name] {
				seen[r.Name] = true
				queue = append(queue, r.Name)
			}
		}
		members = append(members, member)
	}
	return members, len(queue) > 0
}

// compareAges puts the older first. Times are in seconds, and a tie goes to the one that depends less on others.
func compareAges(a, b *relative) int {
	return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.mostAsDeltas(), b.mostAsDeltas()), compareNames(a.Name, b.Name))
}

func (m *relative) mostAsDeltas() (most int64) {
	for _, r := range m.relations {
		most = max(most, r.LeansOn)
	}
	return most
}

// tieToClosest sets Tie and returns the other end of it: the first of the closest among older, or nil.
func (m *relative) tieToClosest(older []*relative) (parent *relative) {
	for _, candidate := range older {
		i := slices.IndexFunc(m.relations, func(r store.Relation) bool { return r.Name == candidate.Name })
		if i >= 0 && (m.Tie == nil || m.relations[i].Closeness() > m.Tie.Closeness()) {
			m.Tie, parent = &m.relations[i], candidate
		}
	}
	return parent
}
