package state

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"tensorfs/store/internal/remote/wire"
)

const (
	// LooseLimit is how many tables and records must be outside bundles before a push merges them.
	LooseLimit = 32
	// bundleSize is where a bundle ends. One of half that size is left as it is.
	bundleSize = 8 << 20
)

// Unmerged returns the sound tables and records that a merge has yet to deal with.
func (s *SyncResult) Unmerged() (names []string) {
	for name := range s.loose {
		if !s.isFlawed(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// merger copies tables and records into new bundles, and deletes an object
// only once all its members are in one. So concurrent merges can duplicate a member, but not lose it.
type merger struct {
	*Index
	found *SyncResult
	// done has the members that are not to be copied, or not again.
	done map[string]bool

	building wire.Bundle
	// spent is what can go once building is written.
	spent             []string
	hasDeletedRecords bool
}

// Merge moves what s has found loose into bundles, and drops the given tables.
func (idx *Index) Merge(ctx context.Context, s *SyncResult, dropped []string) error {
	g := &merger{Index: idx, found: s, done: map[string]bool{}}
	for _, name := range dropped {
		g.done[name] = true
	}
	if err := g.run(ctx, dropped); !errors.Is(err, errChanging) { // or else another machine is doing it
		return err
	}
	return nil
}

func (g *merger) run(ctx context.Context, dropped []string) error {
	loose := g.found.Unmerged()
	if err := g.getAll(ctx, g.chooseBundles(loose), g.found.bundles, func(name string, data []byte) error {
		return g.copyBundle(ctx, name, data)
	}); err != nil {
		return err
	}
	var unread []string
	for _, name := range slices.Concat(loose, dropped) {
		if _, isLoose := g.found.loose[name]; isLoose && g.done[name] {
			g.spent = append(g.spent, name)
		} else if isLoose {
			unread = append(unread, name)
		}
	}
	if err := g.getAll(ctx, unread, g.found.loose, func(name string, data []byte) error {
		if !isSoundMember(name, data) {
			return nil
		}
		g.building.Add(name, data)
		g.spent = append(g.spent, name)
		return g.flushIfFull(ctx)
	}); err != nil {
		return err
	}
	return g.flush(ctx)
}

// chooseBundles takes those that have to change, and small ones that the new
// bundle would match in size. So a member is copied only a few times in its life.
func (g *merger) chooseBundles(loose []string) (chosen []string) {
	s := g.found
	var gathered int64
	for _, name := range loose {
		gathered += s.loose[name]
	}
	// A bundle is read again before a loose copy of one of its members is deleted.
	isConcerned := func(member string) bool {
		_, isLoose := s.loose[member]
		return g.done[member] || isLoose
	}
	bySize := func(a, b string) int { return cmp.Or(cmp.Compare(s.bundles[a], s.bundles[b]), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(s.bundles), bySize) {
		isSmall := s.bundles[name] < min(2*gathered, bundleSize/2)
		if !s.isFlawed(name) && (isSmall || slices.ContainsFunc(s.members[name], isConcerned)) {
			chosen = append(chosen, name)
			gathered += s.bundles[name]
		}
	}
	return chosen
}

func (g *merger) copyBundle(ctx context.Context, name string, data []byte) error {
	members, isSound := wire.ParseBundle(name, data)
	if !isSound { // it has changed since the sync read it: let the next sync report it
		writer := g.index().Writer()
		if err := writer.ForgetBundle(name); err != nil {
			return err
		}
		return writer.Flush()
	}
	var leftovers []string
	for _, member := range members {
		if _, isLoose := g.found.loose[member.Name]; isLoose {
			leftovers = append(leftovers, member.Name)
			delete(g.found.loose, member.Name)
		}
		if !g.done[member.Name] {
			g.done[member.Name] = true
			g.building.Add(member.Name, member.Content)
		}
	}
	g.hasDeletedRecords = g.hasDeletedRecords || slices.ContainsFunc(leftovers, wire.IsRecord)
	// If what an earlier merge has left still cannot be deleted, as under a
	// retention policy, another bundle would only be one more copy that stays.
	if err := g.Delete(ctx, leftovers); err != nil {
		return err
	}
	g.spent = append(g.spent, name)
	return g.flushIfFull(ctx)
}

func (g *merger) flushIfFull(ctx context.Context) error {
	if g.building.Size() < bundleSize {
		return nil
	}
	return g.flush(ctx)
}

func (g *merger) flush(ctx context.Context) error {
	if g.building.Size() > 0 {
		name, data := g.building.Encode()
		if err := g.write(ctx, name, data); err != nil {
			return err
		}
		// Mounts watch only the loose records, and may not have seen those that go.
		if g.hasDeletedRecords || slices.ContainsFunc(g.spent, wire.IsRecord) {
			if _, _, err := g.Publish(ctx, &wire.Record{Bundle: name}); err != nil {
				return err
			}
		}
	}
	spent := g.spent
	g.building, g.spent = wire.Bundle{}, nil
	return g.Delete(ctx, spent)
}

// Salvage copies the sound members of a damaged bundle into a new one.
func (idx *Index) Salvage(ctx context.Context, s *SyncResult, damaged string) error {
	data, err := idx.get(ctx, damaged, s.bundles[damaged])
	if err != nil {
		return err
	}
	members, _ := soundMembers(damaged, data)
	if len(members) == 0 {
		return nil
	}
	var bundle wire.Bundle
	for _, member := range members {
		bundle.Add(member.Name, member.Content)
	}
	name, data := bundle.Encode()
	return idx.write(ctx, name, data)
}

// KeepCopy writes a record that has been published into a bundle too, and returns the bundle's name.
func (idx *Index) KeepCopy(ctx context.Context, record *wire.Record) (string, error) {
	member, content, err := record.Encode()
	if err != nil {
		return "", err
	}
	var bundle wire.Bundle
	bundle.Add(member, content)
	name, data := bundle.Encode()
	return name, idx.write(ctx, name, data)
}
