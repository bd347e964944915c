//go:build linux

package adopt

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"unique"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/walk"
)

// scan compares the files in the folder with the store's items for it.
type scan struct {
	settings entry
	// isPartial is set if it has looked only at some paths, and so knows only the items of their stubs.
	isPartial bool
	// items has the folder's, by key.
	items map[string]*fileState
	// removed are the staged stubs that nothing uses any more.
	removed []backing.Entry
	// hasPending is set if others are staged that may yet come back.
	hasPending bool
	// outdated are the stubs that have no item here, or one with another path.
	outdated []backing.Entry
	// linked are the stubs that have several names, and escaped the links that only look like stubs.
	linked, escaped []backing.Entry
	// large are the plain files that are not too small to absorb.
	large []candidate
	// omitted is what no version has, by the settings or by its kind.
	omitted []Note
	// closed are the directories that could not be read. mayMissStubs is set if one could hold a stub.
	closed       []string
	mayMissStubs bool
	// files, bytes and room count the plain files.
	files       int
	bytes, room int64
}

// fileState is what a scan keeps of an item.
type fileState struct {
	layout             object.ID
	folder             unique.Handle[string]
	path               string
	size, room, shared int64
	// inFolder and staged say where its stub was found.
	inFolder, staged bool
}

type candidate struct {
	backing.Entry
	// obstacle says why the file must stay as it is, if it must.
	obstacle string
}

// scan starts again after a rename that could have hidden a stub from it. It needs f.scanning.
func (f *Folder) scan(ctx context.Context) (*scan, error) {
	moves := func() uint64 {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.moves
	}
	const triesWithoutBlocking = 3
	for range triesWithoutBlocking {
		before := moves()
		if s, err := f.scanOnce(ctx); err != nil || moves() == before {
			return s, err
		}
	}
	f.renaming.Lock()
	defer f.renaming.Unlock()
	return f.scanOnce(ctx)
}

// scanOnce looks where a stub can be in the order in which it gets there:
// it is staged before its item is committed, and staged again when it is removed.
func (f *Folder) scanOnce(ctx context.Context) (s *scan, err error) {
	s = &scan{}
	if s.settings, err = f.readSettings(); err != nil {
		return nil, err
	}
	if s.items, err = listItems(f.repo, f.id); err != nil {
		return nil, err
	}
	staged, err := f.noteStaged(s)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	s.removed = slices.DeleteFunc(staged, func(e backing.Entry) bool {
		n := f.byID[e.ID]
		return f.preparing[e.Path] || f.reading[e.ID] > 0 || n != nil && len(n.places) == 0
	})
	f.mu.Unlock()
	if err := f.walk(ctx, s, map[string]bool{".": true}); err != nil {
		return nil, err
	}
	_, err = f.noteStaged(s)
	return s, err
}

func (f *Folder) readSettings() (entry, error) {
	e, _, err := readEntry(f.repo.Latest, f.id)
	e.Path = cmp.Or(e.Path, f.path) // a full store has not recorded its release
	return e, err
}

func listItems(r *repo.Repo, folderID string) (map[string]*fileState, error) {
	items := map[string]*fileState{}
	for item, err := range r.Latest.Items(stub.FileKind, "") {
		if err != nil {
			return nil, err
		}
		meta, err := stub.Decode(item.Value)
		if err != nil {
			return nil, err
		}
		if meta.Owner() == folderID && !meta.Spare && len(item.Layouts) == 1 {
			items[strings.Clone(item.Key)] = stateOf(item.Layouts[0], meta)
		}
	}
	return items, nil
}

func stateOf(layout object.ID, meta *stub.Metadata) *fileState {
	return &fileState{
		layout: layout, folder: unique.Make(meta.Folder), path: string(meta.Path),
		size: meta.Size, room: roomOf(meta.Attr), shared: meta.Shared,
	}
}

// noteStaged returns the staged stubs that will not come back.
func (f *Folder) noteStaged(s *scan) (stubs []backing.Entry, err error) {
	// Not in the middle of a rename, which stages the stub that it replaces.
	f.names.RLock()
	defer f.names.RUnlock()
	staged, err := f.dir.Staged()
	for _, e := range staged {
		if _, isStub := e.Stub(); !isStub {
			continue
		}
		seen := s.items[f.keyOf(e)]
		if seen != nil {
			seen.staged = true
		}
		if f.mayComeBack(e, seen) {
			s.hasPending = true
		} else {
			stubs = append(stubs, e)
		}
	}
	return stubs, err
}

// walk looks at paths, and under those that are true.
func (f *Folder) walk(ctx context.Context, s *scan, paths map[string]bool) error {
	exclude, err := walk.ParsePatterns(s.settings.Exclude)
	if err != nil {
		return err
	}
	visit := func(e backing.Entry, err error) error {
		if errors.Is(err, fs.ErrPermission) {
			s.closed = append(s.closed, e.Path)
			s.mayMissStubs = s.mayMissStubs || int(e.UID) == os.Geteuid()
			return nil
		}
		return errors.Join(f.noteEntry(s, e, exclude), ctx.Err())
	}
	done := ""
	for _, name := range slices.SortedFunc(maps.Keys(paths), history.ComparePaths) {
		if done != "" && history.Within(done, name) {
			continue
		}
		e, err := f.dir.LookAt(name)
		if err == nil && !e.IsDir() {
			err = visit(e, nil)
		} else if err == nil && paths[name] {
			done, err = name, f.dir.Walk(name, visit)
		}
		if err != nil && (!s.isPartial || !backing.IsGone(err) && !errors.Is(err, fs.ErrPermission)) {
			return err
		}
	}
	return nil
}

func (f *Folder) noteEntry(s *scan, e backing.Entry, exclude walk.Patterns) error {
	omission := capture.Omission(f.dir, exclude, e)
	s.noteOmission(e, omission)
	switch _, isStub := e.Stub(); {
	case isStub && s.isPartial:
		seen, err := readItem(f.repo, f.keyOf(e))
		if seen != nil {
			s.items[f.keyOf(e)] = seen
		}
		s.noteStub(e, seen)
		return err
	case isStub:
		s.noteStub(e, s.items[f.keyOf(e)])
	case e.IsLink() && stub.Unescape(e.Target) != e.Target:
		s.escaped = append(s.escaped, e)
	case e.IsFile():
		s.files++
		s.bytes, s.room = s.bytes+e.Size, s.room+roomOf(e.Attr)
		if e.Size >= max(1, s.settings.MinSize) {
			s.large = append(s.large, candidate{e, cmp.Or(omission, exclusion(e, exclude), obstacle(e, f.root))})
		}
	}
	return nil
}

// noteOmission names a directory for all that is in it.
func (s *scan) noteOmission(e backing.Entry, reason string) {
	size := e.Size
	if !e.IsFile() {
		size = 0
	}
	if last := len(s.omitted) - 1; last >= 0 && history.Within(s.omitted[last].Path, e.Path) {
		s.omitted[last].Bytes += size
	} else if reason != "" {
		s.omitted = append(s.omitted, Note{e.Path, size, reason})
	}
}

// readItem returns nil if there is none.
func readItem(r *repo.Repo, key string) (*fileState, error) {
	item, err := r.Latest.Item(stub.FileKind, key)
	if err != nil || len(item.Layouts) != 1 {
		return nil, err
	}
	meta, err := stub.Decode(item.Value)
	if err != nil {
		return nil, err
	}
	return stateOf(item.Layouts[0], meta), nil
}

func (s *scan) noteStub(e backing.Entry, seen *fileState) {
	if seen != nil {
		seen.inFolder = true
	}
	if seen == nil || e.Nlink == 1 && (seen.path != e.Path || seen.folder.Value() != s.settings.Path) {
		s.outdated = append(s.outdated, e)
	}
	if e.Nlink > 1 {
		s.linked = append(s.linked, e)
	}
}

func exclusion(e backing.Entry, exclude walk.Patterns) string {
	if exclude.Cover(e.Path) {
		return capture.Excluded
	}
	return ""
}

// obstacle says why a file cannot be absorbed, or returns "".
func obstacle(e backing.Entry, root backing.Info) string {
	switch {
	case e.Nlink > 1:
		return "it has several hard links"
	case e.Mode&0o6000 != 0:
		return "it is setuid or setgid"
	case e.ID.Device != 0:
		return "it lies in another subvolume"
	case e.Size > 256<<20 && roomOf(e.Attr) < e.Size/100:
		// A file's ID is the hash of all its bytes, so storing and proving it would cost a hundred times its data.
		return "more than 99% of it is holes"
	}
	return whyPrivate(e, root)
}

// whyPrivate says why the store must not have even a copy of a file, or returns "".
func whyPrivate(e backing.Entry, root backing.Info) string {
	switch {
	case e.Encrypted && !root.Encrypted:
		return "it is encrypted, and the folder is not"
	case !isRoot() && int(e.UID) != os.Geteuid():
		return "it belongs to another user"
	}
	return ""
}

// isMissing reports whether an item's stub has vanished without the mount seeing it go.
func (s *scan) isMissing(seen *fileState) bool {
	return !s.isPartial && !seen.inFolder && !seen.staged && !s.mayMissStubs &&
		!slices.ContainsFunc(s.closed, func(dir string) bool { return contains(dir, seen.path) })
}
