package maintain

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/catalog"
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
	// Shared is the disk space that its versions need and others need too,
	// the bases of deltas included. Exclusive is what removing it would free.
	Shared    int64 `json:"shared"`
	Exclusive int64 `json:"exclusive"`
}

// meter attributes each live object to the one model that needs it, if there is only one.
type meter struct {
	repo    *repo.Repo
	usage   Usage
	objects map[object.Key]metered
}

type metered struct {
	owner  int32 // an index into Models and then Folders, or noOwner
	stored uint32
	inFile bool // and not only the base of a delta
}

const noOwner = -1

// Measure reads no chunk.
func Measure(ctx context.Context, r *repo.Repo) (Usage, error) {
	m := &meter{r, Usage{Models: []ModelUsage{}, Folders: []FolderUsage{}, Damage: []string{}}, map[object.Key]metered{}}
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
			m.usage.Stored += entry.Size()
		}
		m.objects[entry.Key] = known
		*needed += int64(known.stored)
	}
	w.OnChunk = func(chunk object.Piece) {
		key := object.ChunkKey(chunk.ID)
		if known := m.objects[key]; !known.inFile {
			known.inFile = true
			m.objects[key] = known
			m.usage.Unique += chunk.Size
		}
	}
	return w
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
	for _, known := range m.objects {
		if i := int(known.owner) - len(m.usage.Models); i >= 0 {
			m.usage.Folders[i].Shared -= int64(known.stored)
			m.usage.Folders[i].Exclusive += int64(known.stored)
		} else if known.owner != noOwner {
			model := &m.usage.Models[known.owner]
			model.Shared -= int64(known.stored)
			model.Exclusive += int64(known.stored)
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
