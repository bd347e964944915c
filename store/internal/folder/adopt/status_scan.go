//go:build linux

package adopt

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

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
