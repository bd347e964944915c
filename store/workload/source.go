package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/format"
)

const (
	itemKind    = "workload"
	minIDPrefix = 8
)

// Source is an imported file or directory.
type Source struct {
	// ID is a file's BLAKE3, or the snapshot ID of a directory.
	ID     store.ID `json:"id"`
	Name   string   `json:"name"`
	Format Format   `json:"format"`
	// Records counts lines or CK shapes, and Workloads the unique ones among them.
	Records   int `json:"records"`
	Workloads int `json:"workloads"`
	// Imported decides which tune log wins, the same way in every store that has the logs.
	Imported time.Time `json:"imported"`
	// Layout identifies the stored files of the source.
	Layout store.ID `json:"-"`

	item store.Item
}

// Sources is what a store has imported, as of one moment.
type Sources struct {
	// List is in the order of import.
	List []Source

	store   *store.Store
	changed time.Time
}

// List returns the sources of a store. It reads none of them.
func List(s *store.Store) (*Sources, error) {
	// The time is read first, so that whatever the list misses comes later.
	changed, err := s.ItemsChanged(itemKind)
	if err != nil {
		return nil, err
	}
	sources := &Sources{List: []Source{}, store: s, changed: changed}
	for item, err := range s.Items(itemKind, "") {
		if err != nil {
			return nil, err
		}
		if source := (Source{item: item}); len(item.Layouts) == 1 {
			err, source.Layout = json.Unmarshal(item.Value, &source), item.Layouts[0]
			sources.List = append(sources.List, source)
		}
		if err != nil {
			return nil, fmt.Errorf("the workload source %s is %w: %w", item.Key, store.ErrDamaged, err)
		}
	}
	slices.SortStableFunc(sources.List, func(a, b Source) int { return a.Imported.Compare(b.Imported) })
	return sources, nil
}

// Changed returns when the sources last changed. Each change moves it forward by a second or more.
func (s *Sources) Changed() time.Time { return s.changed }

// Find returns the source with a name, or with an ID that starts with 8 or more digits.
func (s *Sources) Find(ref string) (Source, error) {
	var found []Source
	for _, source := range s.List {
		if source.Name == ref || len(ref) >= minIDPrefix && strings.HasPrefix(source.ID.String(), ref) {
			found = append(found, source)
		}
	}
	switch len(found) {
	case 0:
		return Source{}, fmt.Errorf("the source %q is %w: `tensorfs workload sources` lists the names and IDs", ref, store.ErrNotFound)
	case 1:
		return found[0], nil
	}
	return Source{}, fmt.Errorf("%d sources match %q: name one by its ID, which `tensorfs workload sources` lists", len(found), ref)
}

// Load reads the sources and merges them. If gc has taken one since, it loads the store's present ones.
func (s *Sources) Load(ctx context.Context) (*Catalogue, error) {
	b, err := s.loadLatest(ctx)
	if err != nil {
		return nil, err
	}
	return b.finish(), nil
}

// Select is Load and then Catalogue.Select. It makes one workload at a time, and so needs far less memory.
func (s *Sources) Select(ctx context.Context, filter Filter) (iter.Seq[*Workload], error) {
	b, err := s.loadLatest(ctx)
	if err != nil {
		return nil, err
	}
	if filter.Model, err = (&Catalogue{Models: b.models()}).model(filter); err != nil {
		return nil, err
	}
	return func(yield func(*Workload) bool) {
		for w := range b.workloads() {
			if w.passes(filter) && !yield(w) {
				return
			}
		}
	}, nil
}

func (s *Sources) loadLatest(ctx context.Context) (*builder, error) {
	b, err := s.load(ctx)
	if err != nil && ctx.Err() == nil {
		if now, err := List(s.store); err == nil && now.Changed().After(s.Changed()) {
			return now.loadLatest(ctx)
		}
	}
	return b, err
}

func (s *Sources) load(ctx context.Context) (*builder, error) {
	b := newBuilder()
	for i, source := range s.List {
		r := &reader{emit: func(found record) { b.add(i, found) }}
		if err := s.read(ctx, source, r); errors.Is(err, store.ErrDamaged) {
			return nil, fmt.Errorf("%w: import it again, or run `tensorfs workload rm %s`", err, source.ID.Short())
		} else if err != nil {
			return nil, err
		}
		b.foreign = append(b.foreign, r.skipped(source.Name)...)
	}
	return b, nil
}

func (s *Sources) read(ctx context.Context, source Source, r *reader) error {
	tree, err := s.store.Tree(source.Layout)
	if err != nil {
		return fmt.Errorf("%s: %w", source.Name, err)
	}
	var files []string
	for _, entry := range tree.Entries() {
		files = append(files, entry.Path)
	}
	return r.source(ctx, source.Name, files, func(path string) (format.File, error) { return tree.Open(path) })
}

// source reads a tree, on disk or in the store, that is a CK entry or has one file.
func (r *reader) source(ctx context.Context, name string, files []string, open func(string) (format.File, error)) error {
	with := func(path string, read func(io.Reader) error) error {
		file, err := open(path)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		defer file.Close()
		return read(interruptible{ctx, io.NewSectionReader(file, 0, file.Size())})
	}
	if !slices.Contains(files, ckMetaPath) {
		if len(files) != 1 {
			return fmt.Errorf("%s is neither one file nor a CK entry: %w", name, fs.ErrInvalid)
		}
		return with(files[0], func(content io.Reader) error { return r.file(name, content) })
	}
	return with(ckMetaPath, func(meta io.Reader) error {
		return r.ckEntry(strings.TrimSuffix(name, "/")+"/"+ckMetaPath, decoded(meta), func(sidecar string, value any) error {
			return with(sidecar, func(content io.Reader) error { return readJSON(sidecar, decoded(content), value) })
		})
	})
}

func (r *reader) skipped(source string) []Skipped {
	skipped := []Skipped{}
	for _, task := range slices.Sorted(maps.Keys(r.foreign)) {
		skipped = append(skipped, foreignRecords(source, task, r.foreign[task]))
	}
	return skipped
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

// Remove removes the sources that Find finds, all or none.
// Workloads and results that no other source has leave the catalogue.
func Remove(s *store.Store, refs ...string) (removed []Source, err error) {
	plan := func() (edit store.Edit, err error) {
		sources, err := List(s)
		if err != nil {
			return edit, err
		}
		removed = nil
		for _, ref := range refs {
			source, err := sources.Find(ref)
			if err != nil {
				return edit, err
			}
			if !slices.ContainsFunc(removed, func(other Source) bool { return other.ID == source.ID }) {
				removed, edit.Remove = append(removed, source), append(edit.Remove, source.item)
			}
		}
		return edit, nil
	}
	// A mistyped name must not create a store.
	if _, err := plan(); err != nil || len(refs) == 0 {
		return nil, err
	}
	batch, err := s.Begin()
	if err != nil {
		return nil, err
	}
	defer batch.Close()
	if err := batch.Commit(plan); err != nil {
		return nil, err
	}
	return removed, nil
}
