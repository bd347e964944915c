package move

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store/internal/userfiles/hfcache"
	"tensorfs/store/internal/userfiles/safedelete"
	"tensorfs/store/realpath"
)

// nameOf notes what is at a path whose directories may be links.
func nameOf(path string) (safedelete.Name, error) {
	parent, err := realpath.Existing(filepath.Dir(path))
	if err != nil {
		return safedelete.Name{}, err
	}
	return safedelete.NameOf(filepath.Join(parent, filepath.Base(path)))
}

// notesOf returns those of a repository's notes that really lie in it.
func notesOf(repository hfcache.Repository) ([]safedelete.Name, error) {
	dir, err := realpath.Existing(repository.Dir)
	if err != nil {
		return nil, err
	}
	var notes []safedelete.Name
	for _, path := range repository.Notes {
		if note, err := nameOf(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		} else if err == nil && isUnder(dir, note.Path) {
			notes = append(notes, note)
		}
	}
	return notes, nil
}

// deleteNotes deletes a repository's refs and the like, once it has nothing that they could be about.
// was is the repository before its revisions went, and earlier the notes that it had then.
func (c *cacheMover) deleteNotes(ctx context.Context, was hfcache.Repository, earlier []safedelete.Name) error {
	rest, err := hfcache.Read(was.Dir, nil)
	if err != nil || len(rest.Repositories) == 0 {
		return err
	}
	inSnapshots := func(skipped string) bool { return strings.HasPrefix(skipped, filepath.Join(was.Dir, "snapshots")) }
	isUntouched := len(was.Revisions) == 0 && len(rest.Skipped)+len(rest.Unlinked) > 0
	if len(rest.Repositories[0].Revisions) > 0 || slices.ContainsFunc(rest.Skipped, inSnapshots) || isUntouched {
		return nil
	}
	notes, err := notesOf(rest.Repositories[0])
	if err != nil {
		return err
	}
	for _, note := range earlier {
		if now, _ := safedelete.NameOf(note.Path); now == note {
			notes = append(notes, note)
		}
	}
	return c.count(c.Deleter.Delete(ctx, c.blobs.unneeded(notes)))
}
