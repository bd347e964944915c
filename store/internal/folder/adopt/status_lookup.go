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

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/realpath"
)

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
