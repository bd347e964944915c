package usage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// meter notes of each live object who needs it, and who has it in a file.
type meter struct {
	repo  *repo.Repo
	scope names.Scope
	// only, if set, is measured in the place of all versions of its name.
	only *names.Version

	result  *Measurement
	objects []metered
	at      map[shortID]int32
	bases   map[int32]deltasOnBase
	// inFolder has the versions of folders' models that have been measured.
	inFolder map[modelKey]bool
	// hidesFolders is set if some folder is not in scope.
	hidesFolders bool
}

type modelKey struct {
	folder string
	layout object.ID
}

// shortID is the start of an object's ID. It tells objects apart well enough for figures, in far less memory.
type shortID [12]byte

type metered struct {
	// The needers of a chunk are its users, and those of the deltas that depend on it.
	needers, users setID
	stored         uint32
	// size is 0 for a chunk that is only the base of deltas, and for all that is no chunk.
	size uint32
	// base is an index into objects, if isDelta.
	base                       int32
	isChunk, isDelta, inTensor bool
}

// deltasOnBase describes the deltas on one base.
type deltasOnBase struct {
	count, stored uint32
	// wider is set if one of them has wider elements than the base, and narrower if narrower.
	wider, narrower bool
}

// Measure reads no file's bytes, and leaves out the folders that are not in scope. After an error the result has no figures.
func Measure(ctx context.Context, r *repo.Repo, scope names.Scope) (*Measurement, error) {
	return newMeter(r, scope).measure(ctx)
}

func newMeter(r *repo.Repo, scope names.Scope) *meter {
	usage := Usage{Models: []ModelUsage{}, Folders: []FolderUsage{}, Damage: []string{}}
	return &meter{
		repo: r, scope: scope, result: &Measurement{Usage: usage, sets: newHolderSets()},
		at: map[shortID]int32{}, bases: map[int32]deltasOnBase{}, inFolder: map[modelKey]bool{},
	}
}

func (m *meter) measure(ctx context.Context) (*Measurement, error) {
	return m.result, m.repo.WithoutGC(func() error {
		if err := m.measureModels(ctx); err != nil {
			return err
		}
		folders, err := m.listFolders()
		if err != nil {
			return err
		}
		for _, f := range folders {
			if err := m.measureFolder(ctx, f); err != nil {
				return err
			}
		}
		if err := m.measureCatalogues(); err != nil {
			return err
		}
		counted := map[shortID]bool{}
		for i, f := range folders {
			if err := m.measureOld(ctx, f, &m.result.Folders[i], counted); err != nil {
				return err
			}
		}
		m.sumObjects()
		m.noteSpaces(folders)
		return m.measureFiles()
	})
}

// indexOf returns the place of an object in objects, which it may be the first to ask for.
func (m *meter) indexOf(key object.Key) int32 {
	id := shortID(key.ID[:])
	i, known := m.at[id]
	if !known {
		i = int32(len(m.objects))
		m.at[id] = i
		m.objects = append(m.objects, metered{isChunk: key.Kind == object.KindChunk})
	}
	return i
}

// newWalk returns a walk for the next holder.
func (m *meter) newWalk() *chunks.Walk {
	w := m.repo.NewWalk()
	m.follow(w, func(object.ID) bool { return false })
	return w
}

// follow gives the next holder what w finds from now on. A layout that isPage has the store's own lists, and no user's file.
func (m *meter) follow(w *chunks.Walk, isPage func(layout object.ID) bool) {
	holder, sets := int32(len(m.result.Names)+len(m.result.Folders)), &m.result.sets
	tensorSpans, pageSpans := map[object.ID]bool{}, map[object.ID]bool{}
	// last is the layout or span whose content comes next.
	var last object.ID
	w.OnLayout = func(layout *object.Layout) {
		noteTensorSpans(layout, tensorSpans)
		if isPage(last) && len(layout.Files) == 1 {
			for _, span := range layout.Files[0].Spans {
				pageSpans[span.ID] = true
			}
		}
	}
	w.OnObject = func(entry pack.Entry) {
		i := m.indexOf(entry.Key)
		if m.objects[i].stored == 0 {
			m.noteNew(i, entry)
		}
		known := &m.objects[i]
		if known.needers = sets.with(known.needers, holder); !known.isChunk {
			known.users = known.needers
			last = entry.Key.ID
		}
	}
	w.OnChunk = func(chunk object.Piece) {
		i := m.indexOf(object.ChunkKey(chunk.ID))
		known := &m.objects[i]
		if !pageSpans[last] {
			known.size = uint32(chunk.Size)
		}
		if known.stored > 0 { // the walk may have found it before it was followed
			known.needers = sets.with(known.needers, holder)
		}
		known.users = sets.with(known.users, holder)
		known.inTensor = known.inTensor || tensorSpans[last]
	}
}

// noteTensorSpans tells weights from headers, tokenizers and licences, which unrelated models share too.
func noteTensorSpans(layout *object.Layout, spans map[object.ID]bool) {
	for _, file := range layout.Files {
		for _, t := range tensor.Describe("", file.Tensors, file.Spans) {
			if t.ID != nil {
				spans[*t.ID] = true
			}
		}
	}
}

func (m *meter) noteNew(i int32, entry pack.Entry) {
	m.objects[i].stored = uint32(entry.Size())
	for _, key := range slices.Backward(chunks.BasesOf(entry.Delta)) {
		base := m.indexOf(key)
		m.objects[i].isDelta, m.objects[i].base = true, base
		deltas := m.bases[base]
		deltas.count++
		deltas.stored += uint32(entry.Size())
		deltas.wider = deltas.wider || entry.Derivation.Widens()
		deltas.narrower = deltas.narrower || entry.Derivation.Narrows()
		m.bases[base] = deltas
	}
}

// gainWithout estimates what gc frees by taking the deltas off a base that no file needs.
func gainWithout(base metered, deltas deltasOnBase) int64 {
	stored, size := int64(base.stored), int64(base.size)
	switch {
	case deltas.wider: // they hold all that the base does
		return 0
	case deltas.narrower && stored > size/2 && deltas.count == 1: // the low half of each f32 is noise
		return size / 2
	case deltas.narrower:
		return 0
	}
	// One delta takes the place of the base. The others depend on that, which costs about half a bit in sixteen more.
	delta := int64(deltas.stored / max(deltas.count, 1))
	further := int64(deltas.count) - 1
	if base.isDelta {
		further++
	}
	return max(0, min(stored, delta)-further*min(delta, size/32))
}

// tolerate lets one model's damage leave the others be.
func (m *meter) tolerate(what string, err error) error {
	if !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	m.result.Damage = append(m.result.Damage, fmt.Sprintf("%s: %v", what, err))
	return nil
}

func (m *meter) measureModels(ctx context.Context) error {
	if m.only != nil && m.only.Name == "" { // it has been removed, and sorts first
		if err := m.measureModel([]names.Version{*m.only}); err != nil {
			return err
		}
	}
	shown := names.Local(m.repo).WithFolders(m.repo, m.scope)
	for h, err := range shown.Histories("") {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		versions := shown.Versions(h)
		if m.only != nil && m.only.Name == h.Name {
			versions = []names.Version{*m.only}
		}
		if err := m.measureModel(versions); err != nil {
			return err
		}
	}
	return nil
}

func (m *meter) measureModel(versions []names.Version) error {
	w := m.newWalk()
	for _, version := range versions {
		if err := m.tolerate(version.Ref(), w.Visit(object.LayoutKey(version.Layout))); err != nil {
			return err
		}
		if version.Folder == "" {
			m.result.Logical += version.Size
		} else { // it counts with its folder
			m.inFolder[modelKey{version.Folder, version.Layout}] = true
		}
	}
	current := versions[len(versions)-1]
	m.result.Names = append(m.result.Names, ModelUsage{Name: current.Name, Folder: current.Folder, Versions: len(versions), Size: current.Size, Time: current.Time})
	return nil
}

func (m *meter) measureCatalogues() error {
	w := m.newWalk()
	for hold, err := range m.repo.Indexed.Holds(nil) {
		if err != nil {
			return err
		}
		if kind, _ := hold.Item(); kind == "" || strings.HasPrefix(kind, stub.Kinds) {
			continue
		}
		listing, err := read.LoadListing(m.repo.Reader().Load, hold.Layout)
		if err == nil {
			m.result.Logical += listing.Summary().Size
			err = w.Visit(object.LayoutKey(hold.Layout))
		}
		if err := m.tolerate(hold.String(), err); err != nil {
			return err
		}
	}
	return nil
}

// sumObjects adds up the objects, which the result does not keep.
func (m *meter) sumObjects() {
	c := m.result
	groups, dependencies := map[[2]setID]group{}, map[[2]setID]dependency{}
	for i, known := range m.objects {
		stored, size := int64(known.stored), int64(known.size)
		c.Stored += stored
		c.Unique += size
		if known.isDelta || known.isChunk && known.users == noHolders {
			c.Saved.Deltas += size - stored
		}
		if known.needers == noHolders { // it is lost
			continue
		}
		key := [2]setID{known.needers, known.users}
		g := groups[key]
		g.needers, g.users = known.needers, known.users
		g.stored += stored
		if known.inTensor {
			g.tensors += size
		}
		if size > 0 && known.users != known.needers {
			g.gain += gainWithout(known, m.bases[int32(i)])
		}
		groups[key] = g
		if known.isDelta {
			key := [2]setID{known.users, m.objects[known.base].users}
			dependencies[key] = dependency{key[0], key[1], dependencies[key].size + size}
		}
	}
	c.groups, c.dependencies = slices.Collect(maps.Values(groups)), slices.Collect(maps.Values(dependencies))
	c.Saved.Dedup = c.Logical - c.Unique
	c.Saved.Coding = c.Unique - c.Stored - c.Saved.Deltas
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
	c := m.result
	if m.hidesFolders { // the store's files would tell of them
		c.OnDisk = c.Stored
		return nil
	}
	c.Warm = sizes[repo.WarmDir]
	c.Parity = sizes[pack.ParityDir]
	c.Index = sizes["."] + sizes[journal.Dir]
	c.Dead = max(0, sizes[pack.Dir]-c.Stored)
	c.OnDisk = c.Stored + c.Dead + c.Warm + c.Index + c.Parity
	return nil
}
