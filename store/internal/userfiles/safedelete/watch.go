// Package safedelete watches a user's files while they are compared with the
// store, and deletes them so that no write to them is lost.
//
// A file's times do not show a write through a shared mapping, nor always one
// that follows another closely. So a file counts as unchanged only if a lease
// on it has held since before it was read, or if it reads the same under a new one.
package safedelete

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/internal/userfiles/walk"
)

// Tree is a directory, or one file, under watch.
type Tree struct {
	*walk.Tree

	walk  func() (*walk.Tree, error)
	files map[string]*file
	// routes has each entry that is no directory on disk, followed by all that it leads to.
	routes map[string][]Name
}

// Watcher watches trees. A file that is in several is leased and read once.
type Watcher struct {
	store  string
	extent *volume.Extent
	files  map[string]*file // by real path
}

// NewWatcher refuses whatever is of the store in dir, whose extent is given.
func NewWatcher(dir string, extent *volume.Extent) *Watcher {
	return &Watcher{dir, extent, map[string]*file{}}
}

// Close ends all watches.
func (w *Watcher) Close() {
	for _, f := range w.files {
		f.close()
	}
}

// Watch walks path as walk.Dir does, and starts to watch what it finds.
func (w *Watcher) Watch(ctx context.Context, path string, options walk.Options) (*Tree, error) {
	options.Store = w.store
	t := &Tree{files: map[string]*file{}, routes: map[string][]Name{}}
	t.walk = func() (*walk.Tree, error) { return walk.Dir(path, options) }
	var err error
	if t.Tree, err = t.walk(); err != nil {
		return nil, err
	}
	if t.IsDir {
		if err := w.extent.CheckApart(ctx, t.Dir()); err != nil {
			return nil, err
		}
	}
	// Leases may run out, and the largest files cost most to read again.
	entries := slices.Clone(t.Entries)
	slices.SortStableFunc(entries, func(a, b object.Entry) int { return cmp.Compare(b.Size, a.Size) })
	for _, entry := range entries {
		if err := w.watch(ctx, t, entry); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (w *Watcher) watch(ctx context.Context, t *Tree, entry object.Entry) error {
	path := t.Place(entry.Path)
	if t.IsFollowed(entry.Path) {
		route, err := Follow(path)
		if err == nil && !route[0].IsLink() {
			return walk.Changed(entry.Path)
		}
		t.routes[entry.Path] = route
		return err
	}
	if entry.Type == object.Directory {
		return nil
	}
	if entry.Type == object.Link {
		name, err := NameOf(path)
		if err == nil && !name.IsLink() {
			return walk.Changed(entry.Path)
		}
		t.routes[entry.Path] = []Name{name}
		return err
	}
	route, err := Follow(path)
	if err != nil {
		return err
	}
	end := &route[len(route)-1]
	if end.stamp != t.Stamp(entry.Path) {
		return walk.Changed(entry.Path)
	}
	if end.file, err = w.fileAt(ctx, end.Path, end.stamp); err != nil {
		return err
	}
	t.files[entry.Path], t.routes[entry.Path] = end.file, route
	return nil
}

func (w *Watcher) fileAt(ctx context.Context, path string, stamp walk.Stamp) (*file, error) {
	if f := w.files[path]; f != nil && f.stamp == stamp {
		return f, nil
	} else if f != nil {
		return nil, walk.Changed(path)
	}
	if err := w.extent.CheckApart(ctx, path); err != nil {
		return nil, err
	}
	f, err := watchFile(path, stamp)
	if err == nil {
		w.files[path] = f
	}
	return f, err
}

// Hash reads a file from its device, and returns its ID.
func (t *Tree) Hash(ctx context.Context, path string) (object.ID, error) {
	id, err := t.files[path].hash(ctx)
	if errors.Is(err, errChanged) {
		return id, walk.Changed(path)
	}
	return id, err
}

// HasWriter reports whether a file was open for writing when the watch began.
func (t *Tree) HasWriter(path string) bool { return t.files[path] != nil && t.files[path].written }

// Recheck fails if anything has changed, come or gone since the watch began,
// or has been opened for writing.
func (t *Tree) Recheck() error {
	now, err := t.walk()
	if err != nil {
		return err
	}
	if changes := t.Changes(now); len(changes) > 0 {
		return changes[0]
	}
	if now.Dir() != t.Dir() || !slices.Equal(now.Entries, t.Entries) || !slices.Equal(now.Skipped, t.Skipped) {
		return walk.Changed(t.Dir())
	}
	t.Excluded = now.Excluded
	for _, entry := range t.Entries {
		for _, name := range t.routes[entry.Path] {
			// The walk has compared what is in a directory, but for what is excluded and may change.
			if stamp, _ := lstat(name.Path); stamp != name.stamp && !name.isDirectory() {
				return walk.Changed(entry.Path)
			}
		}
		if f := t.files[entry.Path]; f != nil && f.hasNewWriter() {
			return OpenedForWriting(entry.Path)
		}
	}
	return nil
}

// OpenedForWriting is the error for a file whose lease was broken.
func OpenedForWriting(path string) error {
	return fmt.Errorf("%s was opened for writing meanwhile: wait until nothing writes to it", path)
}

// Doubts says for which files writers cannot be ruled out, in one line for each cause.
func (t *Tree) Doubts() []string {
	byCause := map[string][]string{}
	for _, path := range t.Paths() {
		if cause := string(t.files[path].unknown); cause != "" {
			byCause[cause] = append(byCause[cause], path)
		}
	}
	var doubts []string
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		paths, more := byCause[cause], ""
		if len(paths) > 1 {
			more = fmt.Sprintf(" (and %d more)", len(paths)-1)
		}
		doubts = append(doubts, fmt.Sprintf("a writer of %s%s cannot be ruled out, as %s", paths[0], more, cause))
	}
	return doubts
}

// Attributes gives the names of the extended attributes, which no store keeps, for each path that has any.
func (t *Tree) Attributes() (map[string][]string, error) {
	entries := t.Entries
	if t.IsDir {
		entries = append(object.Snapshot{{Path: "."}}, entries...)
	}
	byPath := map[string][]string{}
	for _, entry := range entries {
		if entry.Type == object.Link {
			continue
		}
		names, err := volume.Attributes(filepath.Join(t.Dir(), entry.Path))
		if err != nil {
			return nil, err
		}
		if len(names) > 0 {
			byPath[entry.Path] = names
		}
	}
	return byPath, nil
}

// Names returns the files and links under the root, and apart from them what the links lead to.
func (t *Tree) Names() (own, targets []Name) {
	for _, entry := range t.Entries {
		if route := t.routes[entry.Path]; route != nil && !t.IsBeyond(entry.Path) {
			own, targets = append(own, route[0]), append(targets, route[1:]...)
		}
	}
	return own, targets
}

// Directories returns the paths of the directories under the root, with the root if that is one.
func (t *Tree) Directories() []string {
	var dirs []string
	if t.IsDir {
		dirs = append(dirs, t.Dir())
	}
	for _, entry := range t.Entries {
		if entry.Type == object.Directory && !t.IsFollowed(entry.Path) && !t.IsBeyond(entry.Path) {
			dirs = append(dirs, filepath.Join(t.Dir(), entry.Path))
		}
	}
	return dirs
}
