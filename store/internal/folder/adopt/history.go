//go:build linux

package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/restore"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/realpath"
)

// Version is one state of a folder.
type Version struct {
	ID object.ID `json:"id"`
	// Folder is the ID of the folder, and Path where that then was.
	Folder string    `json:"folder_id"`
	Path   string    `json:"folder"`
	Time   time.Time `json:"time"`
	// Files and Size count the files whose content it has, and Lacking the others.
	Files   int   `json:"files"`
	Size    int64 `json:"bytes"`
	Lacking int   `json:"lacking"`
	// Added, Changed and Removed count files and links since the version before.
	Added   int `json:"added"`
	Changed int `json:"changed"`
	Removed int `json:"removed"`
}

func newVersion(v history.Version) Version {
	return Version{v.ID, v.Folder, v.Path, v.Time.Local(), v.Files, v.Size, v.Lacking, v.Added, v.Changed, v.Removed}
}

// The flags with which opening the file called Reserved has the mount commit a version. The file then holds an answer.
const (
	askRemovals   = syscall.O_DSYNC
	askEverything = syscall.O_SYNC
)

type answer struct {
	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"`
}

// Answer returns the text of the file called Reserved for one who opens it with flags.
// It fails with EINTR once cancel is closed.
func (f *Folder) Answer(flags int, cancel <-chan struct{}) ([]byte, error) {
	haste := capture.Removals
	switch flags & askEverything {
	case 0:
		status, err := f.Status(context.Background())
		if err != nil {
			return nil, f.fail("status", err)
		}
		return json.Marshal(status)
	case askEverything:
		haste = capture.Everything
	}
	done := make(chan error, 1)
	f.requests.Go(func() { done <- f.hurry(f.closing, haste) })
	select {
	case <-cancel:
		return nil, syscall.EINTR
	case err := <-done:
		if err != nil {
			return json.Marshal(answer{Error: err.Error()})
		}
		return json.Marshal(answer{Done: true})
	}
}

// askToCommit does not wait for the mount once ctx has ended.
func askToCommit(ctx context.Context, point string, haste capture.Haste) error {
	flags := map[capture.Haste]int{capture.Removals: askRemovals, capture.Everything: askEverything}[haste]
	done := make(chan error, 1)
	go func() { done <- readAnswer(filepath.Join(point, Reserved), flags) }()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-done:
		if errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED) {
			return errDied
		}
		return err
	}
}

var errDied = errors.New("the process that served it has died, and nothing is lost: run `tensorfs adopt` on it")

func readAnswer(path string, flags int) error {
	file, err := os.OpenFile(path, os.O_RDONLY|flags, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	var a answer
	if err == nil {
		err = json.Unmarshal(text, &a)
	}
	switch {
	case err != nil || a.Done:
		return err
	case a.Error != "":
		return errors.New(a.Error)
	}
	return errors.New("its process is an older tensorfs, which makes no versions: unmount it, and adopt it again")
}

// Commit has the folder at a real path commit what it holds without waiting for haste, and returns its current version.
func Commit(ctx context.Context, r *repo.Repo, path string, haste capture.Haste) (Version, error) {
	e, known, err := findEntry(r, path)
	if err == nil && !known {
		err = fmt.Errorf("%s %w", path, ErrNotAdopted)
	}
	if err != nil {
		return Version{}, err
	}
	point, err := e.mountPoint(r)
	if err != nil {
		return Version{}, err
	} else if point != "" {
		err = askToCommit(ctx, point, haste)
	} else {
		e.ID, err = commitUnmounted(ctx, r, path, haste)
	}
	if err != nil {
		return Version{}, fmt.Errorf("cannot make a version of %s: %w", path, err)
	}
	current, err := history.Current(r.Latest, e.ID)
	return newVersion(current), err
}

// commitUnmounted absorbs nothing, as nobody could read the result. It returns the folder's ID.
func commitUnmounted(ctx context.Context, r *repo.Repo, path string, haste capture.Haste) (id string, err error) {
	f, err := open(r.Reopen(), path, nil, nil)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if !f.dir.WasAdopted() {
		return "", errors.New("it is no longer adopted")
	}
	if err := f.claim(ctx); err != nil {
		return "", err
	}
	if err := f.recordFolder(ctx, false, nil); err != nil {
		return "", err
	}
	if err := f.recover(ctx); err != nil {
		return "", err
	}
	f.isUnmounted = true
	_, err = f.commit(ctx, haste, nil)
	return f.id, err
}

// findPlace returns the folders that path is or lies in, and the path from their top. None of it need exist.
// A folder of this store comes first, and hides the backups of others at its path unless all is set.
func findPlace(r *repo.Repo, path string, all bool) (folders []entry, inside string, err error) {
	entries, err := listEntries(r)
	if err != nil {
		return nil, "", err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, "", err
	}
	// A link in a folder is meant itself, and not what it leads to.
	parent, name := filepath.Split(strings.TrimRight(path, "/"))
	for _, candidate := range []string{filepath.Join(realpath.Key(parent+"."), name), realpath.Key(path), absolute} {
		for _, e := range slices.Backward(entries) { // the innermost first
			if contains(e.Path, candidate) && (len(folders) == 0 || folders[0].Path == e.Path) {
				folders = slices.Insert(folders, 0, e)
			}
		}
		if len(folders) == 0 {
			continue
		}
		if own, found, _ := findEntry(r, folders[0].Path); found && !all { // a copy of the store cannot tell
			if current, _ := history.Current(r.Latest, own.ID); !current.Layout.IsZero() {
				folders = []entry{own}
			}
		}
		inside, err = filepath.Rel(folders[0].Path, candidate)
		return folders, inside, err
	}
	return nil, "", fmt.Errorf("%s %w, and lies in none: `tensorfs status` lists them", absolute, ErrNotAdopted)
}

// historyAt returns the versions of the folder that path is or lies in. With an id it is the folder that has that version.
func historyAt(r *repo.Repo, path, id string) (e entry, h restore.History, err error) {
	folders, inside, err := findPlace(r, path, id != "")
	if err != nil {
		return e, h, err
	}
	var others []string
	for _, folder := range folders {
		versions, err := history.Versions(r.Latest, folder.ID)
		if err != nil {
			return e, h, err
		}
		found := restore.NewHistory(r, versions, inside)
		if len(versions) == 0 || id != "" && !found.Has(id) {
			continue
		}
		others = append(others, fmt.Sprintf("%s of %s", versions[0].ID.Short(), versions[0].Time.Local().Format(time.DateTime)))
		if len(others) == 1 {
			e, h = folder, found
		} else if folder.Store != e.Store {
			return e, h, fmt.Errorf("several stores have had a folder at %s: choose with --version, from %s", e.Path, strings.Join(others, ", "))
		}
	}
	switch {
	case len(others) > 0:
		return e, h, nil
	case id != "":
		return e, h, fmt.Errorf("%s has no version %q: `tensorfs log` on it lists them", folders[0].Path, id)
	}
	return e, h, fmt.Errorf("%s has no version yet: `tensorfs adopt` on it makes one, and `--restore-missing` puts absorbed files back", folders[0].Path)
}

// hurryRemovals makes sure that a list has what was removed a moment ago, unless there is no room to keep it.
func hurryRemovals(ctx context.Context, r *repo.Repo, path string) {
	if folders, _, err := findPlace(r, path, false); err == nil {
		if point, _ := folders[0].mountPoint(r); point != "" {
			_ = askToCommit(ctx, point, capture.Removals) // the versions that there are can be listed all the same
		}
	}
}

// Log returns the versions in which path has changed, the newest first. For a folder itself that is all of them.
func Log(ctx context.Context, r *repo.Repo, path string) (versions []Version, err error) {
	_, h, err := historyAt(r, path, "")
	if err != nil {
		return nil, err
	}
	changed, err := h.Log(ctx)
	versions = []Version{}
	for _, v := range changed {
		versions = append(versions, newVersion(v))
	}
	return versions, err
}

// Losses lists what has been removed or overwritten within path, the latest first.
func Losses(ctx context.Context, r *repo.Repo, path string) ([]restore.Loss, error) {
	hurryRemovals(ctx, r, path)
	e, h, err := historyAt(r, path, "")
	if err != nil {
		return nil, err
	}
	return h.Losses(ctx, e.Path)
}
