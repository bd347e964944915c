//go:build linux

package adopt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"tensorfs/store/internal/beneath"
	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/tree"
)

// Status is the state of a folder. Its paths are relative to the folder.
type Status struct {
	Adopted
	Mounted bool `json:"mounted"`
	// Files and Plain count all regular files, as they look through the mount.
	Files int   `json:"files"`
	Plain int64 `json:"plain"`
	// Stored is what they take now: those that are plain, and in the store all that the others need.
	Stored int64 `json:"stored"`
	// Absorbed and AbsorbedBytes count the files that are in the store.
	Absorbed      int   `json:"absorbed"`
	AbsorbedBytes int64 `json:"absorbed_bytes"`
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

// Status surveys the folder.
func (f *Folder) Status(ctx context.Context) (Status, error) {
	f.surveying.Lock()
	s, err := f.survey(ctx)
	f.surveying.Unlock()
	if err != nil {
		return Status{}, err
	}
	status, err := f.statusOf(ctx, s)
	if len(status.Waiting) > 0 {
		signal(f.written) // new settings, or a file made beneath the mount, have told nobody
	}
	return status, err
}

func (f *Folder) statusOf(ctx context.Context, s *survey) (Status, error) {
	status := Status{
		Adopted: Adopted{f.path, s.settings.Settings, s.settings.Released},
		Files:   s.files, Plain: s.bytes, Stored: s.bytes,
		Waiting: []Note{}, LeftAlone: []Note{}, Missing: []Missing{}, Damage: []Note{},
	}
	f.notePlain(&status, s)
	if err := f.noteCopies(&status, s); err != nil {
		return status, err
	}
	if _, err := f.repo.Refresh(); err != nil {
		return status, err
	}
	// No lock keeps gc away, as status must answer while that runs. What is held stays readable.
	walk := f.repo.NewWalk()
	walk.OnObject = func(entry pack.Entry) { status.Stored += entry.Size() }
	for key, seen := range s.records {
		if err := ctx.Err(); err != nil {
			return status, err
		}
		if err := f.noteRecord(&status, s, key, seen, walk); err != nil {
			return status, err
		}
	}
	for _, notes := range [][]Note{status.Waiting, status.LeftAlone, status.Damage} {
		slices.SortFunc(notes, func(a, b Note) int { return cmp.Compare(a.Path, b.Path) })
	}
	slices.SortFunc(status.Missing, func(a, b Missing) int { return cmp.Compare(a.Path, b.Path) })
	return status, nil
}

func (f *Folder) notePlain(status *Status, s *survey) {
	for _, c := range s.large {
		if c.obstacle != "" {
			status.LeftAlone = append(status.LeftAlone, Note{c.Path, c.Size, c.obstacle})
		} else if _, cause := f.dueAt(c, 0); passes(cause) {
			status.Waiting = append(status.Waiting, Note{c.Path, c.Size, cause.Error()})
		} else {
			status.LeftAlone = append(status.LeftAlone, Note{c.Path, c.Size, cause.Error()})
		}
	}
	for _, dir := range s.closed {
		reason := "the directory cannot be read"
		if s.blind {
			reason += ", so no space comes back: a stub in it might need that"
		}
		status.LeftAlone = append(status.LeftAlone, Note{Path: dir, Reason: reason})
	}
}

// noteCopies adds to the survey's records the stubs that the next sweep will record.
func (f *Folder) noteCopies(status *Status, s *survey) error {
	for _, e := range s.misrecorded {
		a, heirOf, err := f.describe(f.repo.Latest, e)
		if err != nil {
			return err
		}
		if a == nil {
			status.Damage = append(status.Damage, Note{Path: e.Path, Reason: f.adviceOnUnknown(e)})
			continue
		}
		s.records[a.key()] = &sighting{layout: a.stub.Layout, path: e.Path, size: a.Size, room: roomFor(a.Record), inFolder: true}
		if ancestor := s.records[heirOf]; ancestor != nil && !ancestor.inFolder {
			delete(s.records, heirOf)
		}
	}
	return nil
}

// adviceOnUnknown says what to do about a stub that has no record.
func (f *Folder) adviceOnUnknown(e beneath.Entry) string {
	s, _ := e.Stub()
	if listing, err := tree.LoadListing(f.repo.Reader().Load, s.Layout); err == nil {
		return "its record is lost: `tensorfs export " + listing.Snapshot.Short() + " DIR` gives its bytes, to put in its place"
	}
	return "it is a stub that this store does not know: restore the store that absorbed it, or remove it"
}

func (f *Folder) noteRecord(status *Status, s *survey, key string, seen *sighting, walk *blobs.Walk) error {
	if s.isMissing(seen) {
		missing := Missing{Path: seen.path, Bytes: seen.size, Record: key}
		if listing, err := tree.LoadListing(f.repo.Reader().Load, seen.layout); err == nil {
			missing.ID = listing.Snapshot
		}
		status.Missing = append(status.Missing, missing)
	}
	if !seen.inFolder {
		return nil
	}
	status.Files, status.Plain = status.Files+1, status.Plain+seen.size
	status.Absorbed, status.AbsorbedBytes = status.Absorbed+1, status.AbsorbedBytes+seen.size
	f.mu.Lock()
	cause := f.unreadable[key]
	f.mu.Unlock()
	if err := walk.Visit(object.LayoutKey(seen.layout)); err != nil {
		// gc may have moved it under the walk, or it may have been removed since the survey.
		if _, err := f.shelf.Tree(seen.layout); errors.Is(err, blobs.ErrNotFound) {
			return nil
		}
		err = f.repo.WithoutGC(func() error { return f.repo.NewWalk().Visit(object.LayoutKey(seen.layout)) })
		if blobs.IsLost(err) {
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

// StatusOf describes the folder at path. If that is mounted it asks the mount,
// which shows its Status as JSON in the file called Reserved.
func StatusOf(ctx context.Context, r *repo.Repo, path string) (status Status, err error) {
	e, err := findEntry(r, path)
	if err != nil {
		return status, err
	}
	if status, mounted, err := askMount(path); mounted {
		return status, err
	}
	f, err := open(r, path, nil, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return statusOfGone(ctx, r, path, e)
	} else if err != nil {
		return status, err
	}
	defer f.Close()
	if err := f.dir.Peek(); err != nil {
		return status, err
	}
	return f.Status(ctx)
}

func askMount(path string) (status Status, mounted bool, err error) {
	file := filepath.Join(path, Reserved)
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
		return status, false, nil
	}
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &status)
	}
	status.Mounted = true
	return status, true, err
}

// statusOfGone describes a folder whose directory does not exist, so that all its files are missing.
func statusOfGone(ctx context.Context, r *repo.Repo, path string, e entry) (Status, error) {
	f := &Folder{path: path, repo: r}
	records, err := f.listRecords()
	if err != nil {
		return Status{}, err
	}
	return f.statusOf(ctx, &survey{settings: e, records: records})
}
