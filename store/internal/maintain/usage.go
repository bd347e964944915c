package maintain

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/catalog"
	"tensorfs/store/internal/codec"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/stub"
	"tensorfs/store/internal/tree"
)

// Usage says where a store's space goes. All figures are in bytes.
type Usage struct {
	Models  []ModelUsage  `json:"models"`
	Folders []FolderUsage `json:"folders"`
	// Logical is the size of every version, absorbed file and catalogue tree as plain files,
	// Unique what is left after deduplication, and Stored what that takes on
	// disk after compression and deltas.
	Logical int64 `json:"logical"`
	Unique  int64 `json:"unique"`
	Stored  int64 `json:"stored"`
	// Dead is what nothing holds any more.
	Dead int64 `json:"dead"`
	// Warm is the size of plain copies, and Index that of the index and the journal.
	Warm  int64 `json:"warm"`
	Index int64 `json:"index"`
	// Parity is what protects the packs against bad sectors.
	Parity int64 `json:"parity"`
	// Damage names the versions and items of which a part could not be counted.
	Damage []string `json:"damage"`
}

// ModelUsage is one name's part of a Usage.
type ModelUsage struct {
	Name     string `json:"name"`
	Versions int    `json:"versions"`
	// Size is that of the current version as plain files.
	Size int64 `json:"bytes"`
	// Exclusive is what removing it would free, which is in part an estimate if others
	// lean on it. Shared is the rest of the space that its versions and their bases take.
	Shared    int64 `json:"shared"`
	Exclusive int64 `json:"exclusive"`
}

// meter attributes each live object to the one model that needs it, if there is only one.
type meter struct {
	repo    *repo.Repo
	usage   Usage
	objects map[object.Key]metered
	bases   map[object.ID]leaning
}

type metered struct {
	// owner is the one model that needs it, and user the one whose files have it.
	// Each is an index into Models and then Folders, or noOwner.
	owner, user int32
	stored      uint32
	// size is 0 for a chunk that is only the base of deltas.
	size    uint32
	isDelta bool
}

// leaning describes the deltas on one base.
type leaning struct {
	count, stored uint32
	// wider is set if one of them has wider elements than the base, and narrower if narrower.
	wider, narrower bool
}

const noOwner = -1

// Measure reads no chunk.
func Measure(ctx context.Context, r *repo.Repo) (Usage, error) {
	m := &meter{r, Usage{Models: []ModelUsage{}, Folders: []FolderUsage{}, Damage: []string{}}, map[object.Key]metered{}, map[object.ID]leaning{}}
	err := r.WithoutGC(func() error {
		if err := m.measureModels(ctx); err != nil {
			return err
		}
		if err := m.measureFolders(ctx); err != nil {
			return err
		}
		if err := m.measureItems(); err != nil {
			return err
		}
		m.findExclusive()
		return m.measureFiles()
	})
	return m.usage, err
}

// newWalk returns a walk that adds to needed the space of what it finds.
func (m *meter) newWalk(owner int32, needed *int64) *blobs.Walk {
	w := m.repo.NewWalk()
	w.OnObject = func(entry pack.Entry) {
		known := m.objects[entry.Key]
		known.owner = noOwner
		if known.stored == 0 {
			known.owner = owner
			known.stored = uint32(entry.Size())
			known.isDelta = entry.IsDelta()
			m.usage.Stored += entry.Size()
			m.noteBases(entry)
		}
		m.objects[entry.Key] = known
		*needed += int64(known.stored)
	}
	w.OnChunk = func(chunk object.Piece) {
		key := object.ChunkKey(chunk.ID)
		known := m.objects[key]
		if known.size == 0 {
			known.size, known.user = uint32(chunk.Size), owner
			m.usage.Unique += chunk.Size
		} else if known.user != owner {
			known.user = noOwner
		}
		m.objects[key] = known
	}
	return w
}

func (m *meter) noteBases(entry pack.Entry) {
	for _, base := range blobs.BasesOf(entry.Delta) {
		deltas := m.bases[base.ID]
		deltas.count++
		deltas.stored += uint32(entry.Size())
		deltas.wider = deltas.wider || entry.Cast.Widens()
		deltas.narrower = deltas.narrower || entry.Cast != codec.NoCast && !entry.Cast.Widens()
		m.bases[base.ID] = deltas
	}
}

// gainWithout estimates what gc frees by taking the deltas off a base that no file needs.
func gainWithout(base metered, deltas leaning) int64 {
	stored, size := int64(base.stored), int64(base.size)
	switch {
	case deltas.wider: // they hold all that the base does
		return 0
	case deltas.narrower && stored > size/2 && deltas.count == 1: // the low half of each f32 is noise
		return size / 2
	case deltas.narrower:
		return 0
	}
	// One delta takes the place of the base. The others lean on that, which costs about half a bit in sixteen more.
	delta := int64(deltas.stored / max(deltas.count, 1))
	further := int64(deltas.count) - 1
	if base.isDelta {
		further++
	}
	return max(0, min(stored, delta)-further*min(delta, size/32))
}

// tolerate lets one model's damage leave the others be.
func (m *meter) tolerate(what string, err error) error {
	if !errors.Is(err, blobs.ErrDamaged) {
		return err
	}
	m.usage.Damage = append(m.usage.Damage, fmt.Sprintf("%s: %v", what, err))
	return nil
}

func (m *meter) measureModels(ctx context.Context) error {
	for h, err := range m.repo.Latest.Histories("") {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		usage := ModelUsage{Name: h.Name, Versions: len(h.Versions), Size: h.Current().Size}
		w := m.newWalk(int32(len(m.usage.Models)), &usage.Shared)
		for _, version := range catalog.Versions(h) {
			if err := m.tolerate(version.Ref(), w.Visit(object.LayoutKey(version.Layout))); err != nil {
				return err
			}
			m.usage.Logical += version.Size
		}
		m.usage.Models = append(m.usage.Models, usage)
	}
	return nil
}

func (m *meter) measureItems() error {
	w := m.newWalk(noOwner, new(int64))
	for hold, err := range m.repo.Indexed.Holds(nil) {
		if err != nil {
			return err
		}
		if kind, _ := hold.Item(); kind == "" || kind == stub.FileKind {
			continue
		}
		listing, err := tree.LoadListing(m.repo.Reader().Load, hold.Layout)
		if err == nil {
			m.usage.Logical += listing.Summary().Size
			err = w.Visit(object.LayoutKey(hold.Layout))
		}
		if err := m.tolerate(hold.String(), err); err != nil {
			return err
		}
	}
	return nil
}

// findExclusive moves from Shared to Exclusive what only one model has turned out to need.
func (m *meter) findExclusive() {
	for key, known := range m.objects {
		owner, freed := known.owner, int64(known.stored)
		if owner == noOwner && known.size > 0 && known.user != noOwner {
			owner, freed = known.user, gainWithout(known, m.bases[key.ID])
		}
		if i := int(owner) - len(m.usage.Models); i >= 0 {
			m.usage.Folders[i].Shared -= freed
			m.usage.Folders[i].Exclusive += freed
		} else if owner != noOwner {
			m.usage.Models[owner].Shared -= freed
			m.usage.Models[owner].Exclusive += freed
		}
	}
}

func (m *meter) measureFiles() error {
	sizes := map[string]int64{}
	for _, dir := range []string{".", journal.Dir, pack.Dir, pack.ParityDir, repo.WarmDir} {
		entries, err := m.repo.Disk.List(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
				sizes[dir] += info.Size()
			}
		}
	}
	m.usage.Warm = sizes[repo.WarmDir]
	m.usage.Parity = sizes[pack.ParityDir]
	m.usage.Index = sizes["."] + sizes[journal.Dir]
	m.usage.Dead = max(0, sizes[pack.Dir]-m.usage.Stored)
	return nil
}
