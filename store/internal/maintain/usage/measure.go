package usage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// meter notes of each live object who needs it, and who has it in a file.
type meter struct {
	repo  *repo.Repo
	scope names.Scope
	// only, if set, is measured in the place of all versions of its name.
	only *names.Version

	result *Measurement
	list   *tables.ObjectList
	// objects is by their numbers in list.
	objects []metered
	// inFolder has the versions of folders' models that have been measured.
	inFolder map[modelKey]bool
	// hidesFolders is set if some folder is not in scope.
	hidesFolders bool
}

type modelKey struct {
	folder string
	layout object.ID
}

type metered struct {
	// The needers of a chunk are its users, and those of the deltas that depend on it.
	needers, users setID
	// size is 0 for a chunk that is only the base of deltas, and for all that is no chunk.
	size     uint32
	inTensor bool
}

// Measure reads no file's bytes, and leaves out the folders that are not in scope. After an error the result has no figures.
func Measure(ctx context.Context, r *repo.Repo, scope names.Scope) (*Measurement, error) {
	return newMeter(r, scope).measure(ctx)
}

func newMeter(r *repo.Repo, scope names.Scope) *meter {
	usage := Usage{Models: []ModelUsage{}, Folders: []FolderUsage{}, Damage: []string{}}
	return &meter{
		repo: r, scope: scope, result: &Measurement{Usage: usage, sets: newHolderSets()},
		inFolder: map[modelKey]bool{},
	}
}

func (m *meter) measure(ctx context.Context) (*Measurement, error) {
	return m.result, m.repo.WithoutGC(func() (err error) {
		if m.result.stamp, err = stampOf(m.repo); err != nil {
			return err
		}
		models, err := m.listModels()
		if err != nil {
			return err
		}
		folders, err := m.listFolders()
		if err != nil {
			return err
		}
		items, err := m.listCatalogues()
		if err != nil {
			return err
		}
		// The objects come last, so that the list has the copies that those were committed with.
		if m.list, err = m.repo.Indexed.ListObjects(ctx); err != nil {
			return err
		}
		m.objects = make([]metered, m.list.Len())
		if err := m.measureHolders(ctx, models, folders, items); err != nil {
			return err
		}
		var sizes map[string]int64
		var listing sync.WaitGroup
		listing.Go(func() { sizes, err = m.sizeDirs() })
		m.sumObjects()
		m.noteSpaces(folders)
		listing.Wait()
		m.noteDirs(sizes)
		return err
	})
}

func (m *meter) measureHolders(ctx context.Context, models []model, folders []*folder, items []tables.Hold) error {
	if err := m.measureModels(ctx, models); err != nil {
		return err
	}
	for _, f := range folders {
		if err := m.measureFolder(ctx, f); err != nil {
			return err
		}
	}
	if err := m.measureCatalogues(items); err != nil {
		return err
	}
	counted := map[int]bool{}
	for i, f := range folders {
		if err := m.measureOld(ctx, f, &m.result.Folders[i], counted); err != nil {
			return err
		}
	}
	return nil
}

func (m *meter) newWalk() *chunks.Walk {
	w := m.repo.NewWalk()
	w.Locate = m.list.Locate
	return w
}

// note gives findings to the next holder.
func (m *meter) note(findings []finding) {
	holder, sets := int32(len(m.result.Names)+len(m.result.Folders)), &m.result.sets
	for _, f := range findings {
		known := m.object(int(f.number))
		if f.needs || known.needers != noHolders { // a walk may have found it before it was followed
			known.needers = sets.with(known.needers, holder)
		}
		if f.uses {
			known.users = sets.with(known.users, holder)
		}
		known.size, known.inTensor = max(known.size, f.size), known.inTensor || f.inTensor
	}
}

// object returns what is known of the one with a number, which the list may have given only just now.
func (m *meter) object(number int) *metered {
	for number >= len(m.objects) {
		m.objects = append(m.objects, metered{})
	}
	return &m.objects[number]
}

// tolerate lets one model's damage leave the others be.
func (m *meter) tolerate(what string, err error) error {
	if !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	m.result.Damage = append(m.result.Damage, fmt.Sprintf("%s: %v", what, err))
	return nil
}

// listCatalogues returns the holds of all items but those of folders.
func (m *meter) listCatalogues() (items []tables.Hold, _ error) {
	for hold, err := range m.repo.Indexed.Holds(nil) {
		if err != nil {
			return nil, err
		}
		if kind, _ := hold.Item(); kind != "" && !strings.HasPrefix(kind, stub.Kinds) {
			items = append(items, hold)
		}
	}
	return items, nil
}

func (m *meter) measureCatalogues(items []tables.Hold) error {
	finder := m.follow(m.newWalk())
	for _, hold := range items {
		listing, err := read.LoadListing(m.repo.Reader().Load, hold.Layout)
		if err == nil {
			m.result.Logical += listing.Summary().Size
			err = finder.visit(hold.Layout)
		}
		if err := m.tolerate(hold.String(), err); err != nil {
			return err
		}
	}
	m.note(finder.found)
	return nil
}

func (m *meter) noteSpaces(folders []*folder) {
	c := m.result
	spaces := c.spaces()
	// A released folder may have the path of one that is adopted, but it has no models.
	folderAt := map[string]int{}
	for i, f := range folders {
		if len(f.models) > 0 {
			folderAt[f.path] = i
		}
	}
	partOf := slices.Repeat([]int{-1}, len(spaces))
	for i := range c.Folders {
		c.Folders[i].Models, partOf[len(c.Names)+i] = []ModelUsage{}, i
	}
	for i := range c.Names {
		model := &c.Names[i]
		model.Portion, model.Shared, model.Exclusive = spaces[i].Portion, spaces[i].Shared, spaces[i].Exclusive
		if at, found := folderAt[model.Folder]; found {
			c.Folders[at].Models, partOf[i] = append(c.Folders[at].Models, *model), at
		} else if model.Folder == "" {
			c.Models = append(c.Models, *model)
		}
	}
	for i := range c.Folders {
		c.Folders[i].Space = c.together(func(holder int) bool { return partOf[holder] == i })
	}
	for holder, at := range partOf {
		if at >= 0 {
			c.Folders[at].Portion += spaces[holder].Portion
		}
	}
	c.Catalogues = spaces[len(spaces)-1]
}
