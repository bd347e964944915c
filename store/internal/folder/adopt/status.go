//go:build linux

package adopt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/realpath"
)

// Status is the state of a folder. Its paths are relative to the folder.
type Status struct {
	Adopted
	Mounted bool `json:"mounted"`
	// PID is the process that serves it, or 0.
	PID int `json:"pid"`
	// Silent is set if its mount has died or does not answer. The figures are then those of the store.
	Silent bool `json:"silent"`
	// Absent is set if the directory is not at Path, and Foreign if it then is
	// another store's: this one has pulled the folder, or is a copy.
	Absent  bool `json:"absent"`
	Foreign bool `json:"foreign"`
	// Beneath has the processes that the mount has not reached. Nothing is absorbed until they have ended.
	Beneath []Process `json:"beneath"`
	// Files and Plain count all regular files, as they look through the mount.
	Files int   `json:"files"`
	Plain int64 `json:"plain"`
	// Holes is the part of Plain that takes no room in plain files either, and so is no saving.
	Holes int64 `json:"holes"`
	// Stored is what they take now: those that are plain, and in the store all that the current version and the absorbed files need.
	Stored int64 `json:"stored"`
	// Version is the current one, or nil. OldVersions counts the others, and OldBytes is what they hold beyond Stored.
	Version     *Version `json:"version"`
	OldVersions int      `json:"old_versions"`
	OldBytes    int64    `json:"old_bytes"`
	// Evicted is the part of what the absorbed files need that only the backup has.
	Evicted int64 `json:"evicted"`
	// NotStored is what the current version lacks, and so would a restore.
	NotStored []Note `json:"not_stored"`
	// Absorbed and AbsorbedBytes count the files that are in the store.
	Absorbed      int   `json:"absorbed"`
	AbsorbedBytes int64 `json:"absorbed_bytes"`
	// Shared is how much of their originals a snapshot or a reflink held too. The disk gains that only once those go.
	Shared int64 `json:"shared_originals"`
	// NeedsRoom is how much to free on the store's disk for the files that did not fit.
	NeedsRoom int64 `json:"needs_room"`
	// Waiting files are yet to be absorbed. Those that are LeftAlone will not be, as things stand.
	Waiting   []Note `json:"waiting"`
	LeftAlone []Note `json:"left_alone"`
	// Missing files have lost their stubs while the folder was not mounted. Their content is kept.
	Missing []Missing `json:"missing"`
	// Damage has what is known without reading every byte, as Verify does.
	Damage []Note `json:"damage"`
}

// Note says something of one path.
type Note struct {
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	Reason string `json:"reason"`
}

// Missing is an absorbed file that has no stub.
type Missing struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	// ID is that of a snapshot that holds it alone, for export.
	ID object.ID `json:"id"`
	// Record names it to Drop.
	Record string `json:"record"`
}

// Status scans the folder.
func (f *Folder) Status(ctx context.Context) (Status, error) {
	f.retryForRoom(false)
	_ = f.followMove() // the next round meets any error again
	f.scanning.Lock()
	s, err := f.scan(ctx)
	f.scanning.Unlock()
	if err != nil {
		return Status{}, err
	}
	status, err := f.statusOf(ctx, s)
	if err != nil {
		return status, err
	}
	status.PID = os.Getpid()
	// New settings, a file made beneath the mount, and a process that has left have told nobody.
	status.Beneath, err = f.processesBeneath()
	if f.versions.Wake(); len(status.Waiting) > 0 {
		f.rescan()
	}
	return status, err
}

// NewStatus returns the Status of a folder of which nothing is known.
func NewStatus(adopted Adopted) Status {
	return Status{
		Adopted: adopted, Beneath: []Process{},
		Waiting: []Note{}, LeftAlone: []Note{}, Missing: []Missing{}, Damage: []Note{}, NotStored: []Note{},
	}
}

func (f *Folder) statusOf(ctx context.Context, s *scan) (Status, error) {
	status := NewStatus(s.settings.Adopted)
	status.Files, status.Plain, status.Holes, status.Stored = s.files, s.bytes, s.bytes-s.room, s.room
	if !s.settings.Released {
		f.notePlain(&status, s)
	}
	if err := f.noteCopies(&status, s); err != nil {
		return status, err
	}
	for _, key := range s.replacedByEquals() {
		delete(s.items, key)
	}
	if _, err := f.repo.Refresh(); err != nil {
		return status, err
	}
	// No lock keeps gc away, as status must answer while that runs. What is held stays readable.
	evicted, err := evictedOf(f.repo, f.id)
	if err != nil {
		return status, err
	}
	status.Evicted = evicted.Evicted
	walk := f.repo.NewWalk()
	walk.OnObject = func(entry pack.Entry) { status.Stored += entry.Size() }
	for key, seen := range s.items {
		if err := ctx.Err(); err != nil {
			return status, err
		}
		if err := f.noteFile(&status, s, key, seen, walk); err != nil {
			return status, err
		}
	}
	if err := f.noteVersions(&status, s, walk); err != nil {
		return status, err
	}
	for _, notes := range [][]Note{status.Waiting, status.LeftAlone, status.Damage, status.NotStored} {
		slices.SortFunc(notes, func(a, b Note) int { return cmp.Compare(a.Path, b.Path) })
	}
	slices.SortFunc(status.Missing, func(a, b Missing) int { return cmp.Compare(a.Path, b.Path) })
	return status, nil
}

func (f *Folder) notePlain(status *Status, s *scan) {
	var didNotFit []int64
	for _, c := range s.large {
		if f.staysPlain(c, s.settings.Settings) {
			continue
		}
		if c.obstacle != "" {
			status.LeftAlone = append(status.LeftAlone, Note{c.Path, c.Size, c.obstacle})
		} else if _, cause := f.dueAt(c, 0); isTransient(cause) {
			status.Waiting = append(status.Waiting, Note{c.Path, c.Size, cause.Error()})
		} else {
			status.LeftAlone = append(status.LeftAlone, Note{c.Path, c.Size, cause.Error()})
			if errors.Is(cause, errNoRoom) {
				didNotFit = append(didNotFit, c.Size)
			}
		}
	}
	status.NeedsRoom = f.roomNeeded(didNotFit)
	for _, dir := range s.closed {
		reason := "the directory cannot be read"
		if s.mayMissStubs {
			reason += ", so no space comes back: a stub in it might need that"
		}
		status.LeftAlone = append(status.LeftAlone, Note{Path: dir, Reason: reason})
	}
}

// noteCopies counts the copies of stubs, which get their items only with the next sweep.
func (f *Folder) noteCopies(status *Status, s *scan) error {
	for _, e := range s.outdated {
		a, copyOf, err := f.describe(f.repo.Latest, e)
		if err != nil {
			return err
		}
		if a == nil {
			status.Damage = append(status.Damage, Note{Path: e.Path, Reason: f.adviceOnUnknown(e)})
			continue
		}
		seen := stateOf(a.stub.Layout, a.Metadata)
		seen.path, seen.inFolder, s.items[a.key()] = e.Path, true, seen
		if original := s.items[copyOf]; original != nil && !original.inFolder {
			delete(s.items, copyOf)
		}
	}
	return nil
}

// adviceOnUnknown says what to do about a stub that has no item.
func (f *Folder) adviceOnUnknown(e backing.Entry) string {
	s, _ := e.Stub()
	if listing, err := read.LoadListing(f.repo.Reader().Load, s.Layout); err == nil {
		return "its record is lost: `tensorfs export " + listing.Snapshot.Short() + " DIR` gives its bytes, to put in its place"
	}
	return "it is a stub that this store does not know: restore the store that absorbed it, or remove it"
}

func (f *Folder) noteFile(status *Status, s *scan, key string, seen *fileState, walk *chunks.Walk) error {
	if s.isMissing(seen) {
		missing := Missing{Path: seen.path, Bytes: seen.size, Record: key}
		if listing, err := read.LoadListing(f.repo.Reader().Load, seen.layout); err == nil {
			missing.ID = listing.Snapshot
		}
		status.Missing = append(status.Missing, missing)
	}
	if !seen.inFolder {
		return nil
	}
	status.Files, status.Plain = status.Files+1, status.Plain+seen.size
	status.Absorbed, status.AbsorbedBytes = status.Absorbed+1, status.AbsorbedBytes+seen.size
	status.Holes, status.Shared = status.Holes+seen.size-seen.room, status.Shared+seen.shared
	f.mu.Lock()
	cause := f.unreadable[key]
	f.mu.Unlock()
	if err := walk.Visit(object.LayoutKey(seen.layout)); err != nil {
		// gc may have moved it under the walk, or it may have been removed since the scan.
		if _, err := f.reader.Tree(seen.layout); errors.Is(err, chunks.ErrNotFound) {
			return nil
		}
		err = f.repo.WithoutGC(func() error { return f.repo.NewWalk().Visit(object.LayoutKey(seen.layout)) })
		if chunks.IsLost(err) {
			cause = err.Error()
		} else if err != nil {
			return err
		}
	}
	if cause != "" {
		status.Damage = append(status.Damage, Note{seen.path, seen.size, cause + ": run `tensorfs verify`"})
	}
	return nil
}

// StatusAt describes the folder at path.
func StatusAt(ctx context.Context, r *repo.Repo, path string) (Status, error) {
	adopted, err := Find(r, path)
	if err != nil {
		return Status{}, err
	}
	return StatusOf(ctx, r, adopted.ID, nil)
}

// StatusOf describes the folder with an ID. If that is mounted it asks the mount,
// which shows its Status as JSON in the file called Reserved, unless that is among the stopped.
func StatusOf(ctx context.Context, r *repo.Repo, id string, stopped []string) (status Status, err error) {
	e, known, err := readEntry(r.Latest, id)
	if !known || err != nil {
		return status, cmp.Or(err, fmt.Errorf("%s %w", id, ErrNotAdopted))
	}
	point, err := e.mountPoint(r)
	if err != nil {
		return status, err
	}
	if slices.Contains(stopped, point) {
		return statusOfSilent(ctx, r, e)
	} else if point != "" {
		status, err := askMount(point)
		if errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED) {
			return statusOfSilent(ctx, r, e)
		}
		status.ID, status.Path = id, point
		if mounts, _ := listMounts(); mounts[point].store == "" {
			reason := "its process is an older tensorfs, which cannot write to a store of this one: unmount it, and adopt it again"
			status.Damage = append(status.Damage, Note{Path: ".", Reason: reason})
		}
		return status, err
	}
	if there, _, err := findEntry(r, e.Path); err != nil {
		return status, err
	} else if there.ID != id {
		return statusOfAbsent(ctx, r, e)
	}
	f, err := open(r, e.Path, nil, nil)
	if now, _ := realpath.Of(e.Path); isAbsent(err) || err != nil && now != e.Path { // a link may have taken its place
		return statusOfAbsent(ctx, r, e)
	} else if err != nil {
		return status, err
	}
	defer f.Close()
	f.id = id
	if err := f.dir.Peek(); err != nil {
		return status, err
	}
	s, err := f.scan(ctx)
	if err != nil {
		return status, err
	}
	s.large = f.worthAbsorbing(ctx, f.newFinder(), s.large, e.Settings)
	return f.statusOf(ctx, s)
}

func askMount(path string) (status Status, err error) {
	file := filepath.Join(path, Reserved)
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
		return status, cmp.Or(err, fmt.Errorf("%s is not mounted any more", path))
	}
	status = NewStatus(Adopted{})
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &status)
	}
	status.Mounted = true
	return status, err
}

// statusOfAbsent describes a folder whose directory is not at its path, so that all its files are missing.
func statusOfAbsent(ctx context.Context, r *repo.Repo, e entry) (Status, error) {
	items, err := listItems(r, e.ID)
	if err != nil {
		return Status{}, err
	}
	f := &Folder{id: e.ID, path: e.Path, repo: r, reader: read.Local(r)}
	status, err := f.statusOf(ctx, &scan{settings: e, items: items})
	status.ID, status.Absent, status.Foreign = e.shownID(), true, e.isForeign(r)
	return status, err
}

// statusOfSilent describes a folder whose directory a mount hides, by what the store knows of it.
func statusOfSilent(ctx context.Context, r *repo.Repo, e entry) (Status, error) {
	s := &scan{settings: e}
	var err error
	if s.items, err = listItems(r, e.ID); err != nil {
		return Status{}, err
	}
	for _, seen := range s.items {
		seen.inFolder = true
	}
	status, err := (&Folder{id: e.ID, path: e.Path, repo: r, reader: read.Local(r)}).statusOf(ctx, s)
	if v := status.Version; v != nil && v.Files > status.Files && v.Size >= status.Plain {
		status.Stored += v.Size - status.Plain
		status.Files, status.Plain = v.Files, v.Size
	}
	status.Silent = true
	return status, err
}

// noteVersions goes on with the walk of the absorbed files.
func (f *Folder) noteVersions(status *Status, s *scan, walk *chunks.Walk) error {
	versions, err := history.Versions(f.repo.Indexed, f.id)
	if err != nil || len(versions) == 0 {
		return err
	}
	current := newVersion(versions[0])
	status.Version, status.OldVersions = &current, len(versions)-1
	status.NotStored = append(status.NotStored, s.omitted...)
	for i, v := range versions {
		if i == 1 {
			walk.OnObject = func(entry pack.Entry) { status.OldBytes += entry.Size() }
		}
		// An absorbed file has told of its own damage, and verify tells of the rest.
		if err := walk.Visit(object.LayoutKey(v.Layout)); err != nil && !errors.Is(err, chunks.ErrDamaged) {
			return err
		}
	}
	lacking, err := lackingIn(f.repo, versions[0])
	if errors.Is(err, chunks.ErrDamaged) {
		status.Damage, err = append(status.Damage, Note{Path: ".", Reason: err.Error() + ": run `tensorfs verify`"}), nil
	}
	var refused int64
	for _, note := range lacking {
		if !capture.IsBrief(note.Reason) { // those are waiting, or about to be in a version
			status.NotStored = append(status.NotStored, note)
		}
		if note.Reason == capture.NoRoom {
			refused += note.Bytes
			status.NeedsRoom = max(status.NeedsRoom, capture.RoomNeeded(f.repo.Dir(), refused))
		}
	}
	return err
}

func lackingIn(r *repo.Repo, v history.Version) (notes []Note, err error) {
	if v.Lacking == 0 {
		return nil, nil
	}
	tree, err := history.NewPages().Open(r.NewCached().Load, v)
	if err != nil {
		return nil, err
	}
	for e, err := range tree.Entries(history.Top) {
		if err != nil {
			return notes, err
		} else if e.Lacks != "" {
			notes = append(notes, Note{e.Path, e.Size, e.Lacks})
		}
	}
	return notes, nil
}
