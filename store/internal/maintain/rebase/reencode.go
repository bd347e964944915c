package rebase

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
)

// window is how many orphans are compared with each other, and so bounds memory.
const window = 6

// ErrLarger means that a cluster takes less room with its dead bases than without.
// That is so for a model with many fine-tunes, which are closer to it than to each other.
var ErrLarger = errors.New("it would grow")

// Put takes a chunk's new encoding. A base comes before the deltas on it.
type Put func(header pack.Header, encoded []byte) error

// Reencode gives put a new copy of each orphan, none of which needs a dead base.
// If it fails with ErrLarger it has given none.
func (c Cluster) Reencode(reader chunks.Reader, put Put) error {
	depthOf := func(key object.Key) (uint8, error) {
		at, err := reader.Locate(key)
		return at.Depth, err
	}
	e := &encoder{Cluster: c, source: Source{reader.LoadInto, reader.LoadChecked, depthOf}, put: put}
	return e.run()
}

// Source gives the chunks of a cluster and its live bases.
type Source struct {
	Load, LoadBase chunks.BaseLoader
	// DepthOf is at least the depth that a live base has where the new copies go.
	DepthOf func(object.Key) (uint8, error)
}

// Detach is Reencode whatever that costs, for bases that must not stay. If it meets damage, the
// orphans that are left stand alone, and lost is told of those that cannot be read.
func (c Cluster) Detach(source Source, put Put, lost func(object.Key, error) error) error {
	e := &encoder{Cluster: c, source: source, put: put, decided: true}
	if err := e.run(); !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	for _, orphan := range c.Orphans {
		if _, isPlaced := e.depths[orphan.Key.ID]; isPlaced {
			continue
		}
		header, encoded, err := Alone(source.Load, orphan.Header)
		if err == nil {
			err = put(header, encoded)
		} else if errors.Is(err, chunks.ErrDamaged) {
			err = lost(orphan.Key, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Alone encodes an object without a base.
func Alone(load chunks.BaseLoader, old pack.Header) (pack.Header, []byte, error) {
	raw, err := load(nil, old.Key)
	if err != nil {
		return pack.Header{}, nil, err
	}
	return chunks.Known(old.Key, raw, old.Delta).Alone(nil)
}

func (e *encoder) run() error {
	e.depths, e.heirs = map[object.ID]uint8{}, map[object.ID]object.ID{}
	maps.Copy(e.heirs, e.Cluster.heirs)
	defer e.dropPlaced(0)
	// Among equals the shallowest has the least choice.
	orphans := slices.Clone(e.Orphans)
	slices.SortStableFunc(orphans, func(a, b pack.Entry) int { return cmp.Compare(a.Depth, b.Depth) })
	var groups [turnCount][]pack.Entry
	for _, entry := range orphans {
		groups[e.turnOf(entry)] = append(groups[e.turnOf(entry)], entry)
	}
	for _, group := range groups {
		for entries := range slices.Chunk(group, window) {
			if err := e.placeAll(entries); err != nil {
				return err
			}
		}
	}
	return e.decide()
}

type encoder struct {
	Cluster
	source Source
	put    Put

	// placed has the latest orphans that are encoded, and depths the new depth of them all.
	placed []*member
	depths map[object.ID]uint8
	// heirs maps a dead base to the first orphan of its type that was placed.
	heirs map[object.ID]object.ID

	// heldBack has the first results, until they show whether the work pays.
	heldBack []result
	decided  bool
}

type result struct {
	header  pack.Header
	encoded []byte
}

// member is an orphan that has been read, and the best base that it has been offered.
type member struct {
	chunks.Chunk
	old   pack.Entry
	space *[]byte

	best pack.Delta
	cost int
}

// offer makes d the member's best delta if it is. d has its depth.
func (m *member) offer(d pack.Delta, base codec.Base) {
	if d.Depth > m.old.Depth || !base.Fits(len(m.Raw)) {
		return
	}
	cost := codec.Estimate(m.Raw, m.Hint, base)
	cost += cost * int(d.Depth) / 32 // of two that are about as good, the shallower reads faster
	if cost < m.cost {
		m.best, m.cost = d, cost
	}
}

func (e *encoder) offerPlaced(base, to *member) {
	if len(base.Raw) == len(to.Raw) {
		to.offer(pack.Delta{Base: base.Key.ID, Depth: e.depths[base.Key.ID] + 1}, codec.Base{Source: base.Raw})
	}
}

// placeAll encodes entries one by one, each time the one that is closest to what has been placed.
func (e *encoder) placeAll(entries []pack.Entry) error {
	var waiting []*member
	for _, entry := range entries {
		m, err := e.read(entry)
		if err != nil {
			return err
		}
		waiting = append(waiting, m)
	}
	for len(waiting) > 0 {
		next := slices.MinFunc(waiting, func(a, b *member) int {
			return cmp.Or(cmp.Compare(a.old.Depth, b.old.Depth), cmp.Compare(a.cost, b.cost))
		})
		waiting = slices.DeleteFunc(waiting, func(m *member) bool { return m == next })
		if err := e.place(next); err != nil {
			return err
		}
		for _, m := range waiting {
			e.offerPlaced(next, m)
		}
	}
	e.dropPlaced(window)
	return nil
}

// dropPlaced keeps the first orphan, on which any may depend, and the latest. They are keep in all.
func (e *encoder) dropPlaced(keep int) {
	for len(e.placed) > keep {
		i := min(1, len(e.placed)-1)
		bufpool.Return(e.placed[i].space)
		e.placed = slices.Delete(e.placed, i, i+1)
	}
}

func (e *encoder) read(entry pack.Entry) (*member, error) {
	m := &member{old: entry, space: bufpool.Borrow(0), cost: math.MaxInt}
	raw, err := e.source.Load(*m.space, entry.Key)
	if err != nil {
		return nil, err
	}
	m.Chunk = chunks.Known(entry.Key, raw, entry.Delta)
	for _, base := range e.placed {
		e.offerPlaced(base, m)
	}
	var tried []pack.Delta
	for _, link := range e.leadsOf(entry) {
		d, err := e.withLiveBases(link)
		if err != nil {
			return nil, err
		}
		if !d.IsDelta() || slices.Contains(tried, d) {
			continue
		}
		tried = append(tried, d)
		source, err := chunks.LoadSource(d, len(raw), e.source.LoadBase)
		if err != nil {
			return nil, err
		}
		m.offer(d, source.Base)
		source.Close()
	}
	return m, nil
}

// withLiveBases returns d with a stand-in for each dead base, or nothing if one has none.
func (e *encoder) withLiveBases(d pack.Delta) (pack.Delta, error) {
	bases := d.Bases()
	d.Depth = 0
	for i := range bases {
		if bases[i] = e.standIn(bases[i]); bases[i].IsZero() {
			return pack.Delta{}, nil
		}
		depth, isNew := e.depths[bases[i]]
		if !isNew {
			var err error
			if depth, err = e.source.DepthOf(object.ChunkKey(bases[i])); err != nil {
				return pack.Delta{}, err
			}
		}
		d.Depth = max(d.Depth, depth+1)
	}
	return d.WithBases(bases...), nil
}

// standIn returns id if that is live, or else its heir, or else its twin or the stand-in of its base.
func (e *encoder) standIn(id object.ID) object.ID {
	for range chunks.MaxDepth + 1 {
		entry, isDead := e.Dead[id]
		if !isDead {
			return id
		}
		if heir, ok := e.heirs[id]; ok {
			return heir
		}
		if entry.IsDerived() {
			return e.twins[id]
		}
		id = entry.Base
	}
	return object.ID{}
}

func (e *encoder) place(m *member) error {
	header, encoded, err := e.encode(m)
	if err != nil {
		return err
	}
	e.placed = append(e.placed, m)
	e.depths[m.Key.ID] = header.Depth
	for _, link := range e.linksOf(m.old) {
		if _, taken := e.heirs[link.Base]; !taken && !link.IsDerived() {
			e.heirs[link.Base] = m.Key.ID
		}
	}
	if e.decided {
		return e.put(header, encoded)
	}
	if e.heldBack = append(e.heldBack, result{header, encoded}); len(e.heldBack) < window {
		return nil
	}
	return e.decide()
}

func (e *encoder) encode(m *member) (pack.Header, []byte, error) {
	if !m.best.IsDelta() {
		return m.Alone(nil)
	}
	i := slices.IndexFunc(e.placed, func(base *member) bool { return base.Key.ID == m.best.Base })
	if i >= 0 && !m.best.IsDerived() {
		return m.Against(nil, m.best, codec.Base{Source: e.placed[i].Raw})
	}
	source, err := chunks.LoadSource(m.best, len(m.Raw), e.source.LoadBase)
	if err != nil {
		return pack.Header{}, nil, err
	}
	defer source.Close()
	return m.Against(nil, m.best, source.Base)
}

// decide lets the first results go, if they promise that the cluster will not grow.
func (e *encoder) decide() error {
	if e.decided || len(e.heldBack) == 0 {
		return nil
	}
	var size, last int64
	for _, r := range e.heldBack {
		last = pack.Entry{Header: r.header, Location: pack.Location{Length: int64(len(r.encoded))}}.Size()
		size += last
	}
	size += last * int64(len(e.Orphans)-len(e.heldBack))
	// At about the same size, it is better that removed data leaves the store.
	if old := e.Size(); size > old+old/100 {
		return ErrLarger
	}
	e.decided = true
	for _, r := range e.heldBack {
		if err := e.put(r.header, r.encoded); err != nil {
			return err
		}
	}
	e.heldBack = nil
	return nil
}
