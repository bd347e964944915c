//go:build linux

// Package restore reads the versions of an adopted folder: it says what they have
// that the folder has lost, and writes that back. It needs only the store.
package restore

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// History is one path of a folder, through all its versions.
type History struct {
	repo *repo.Repo
	// versions has the newest first.
	versions []history.Version
	top      string
	pages    history.Pages
	load     chunks.Loader
}

// NewHistory takes a folder's versions, the newest first, and a path from its top.
func NewHistory(r *repo.Repo, versions []history.Version, top string) History {
	return History{r, versions, top, history.NewPages(), r.NewCached().Load}
}

// Has reports whether the ID of a version starts with digits.
func (h History) Has(digits string) bool { return len(h.withID(digits)) > 0 }

func (h History) withID(digits string) (found []int) {
	for i, v := range h.versions {
		if strings.HasPrefix(v.ID.String(), strings.ToLower(digits)) {
			found = append(found, i)
		}
	}
	return found
}

func (h History) open(i int) (*history.Tree, error) { return h.pages.Open(h.load, h.versions[i]) }

// step returns what version i has changed within top.
func (h History) step(ctx context.Context, i int, top string) ([]history.Change, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var before history.Version
	if i+1 < len(h.versions) {
		before = h.versions[i+1]
	}
	return h.pages.Between(h.load, before, h.versions[i], top)
}

// hasExpired reports whether a version could not be read because it has been dropped meanwhile.
func (h History) hasExpired(i int) bool {
	held, err := h.repo.Latest.IsHeld(h.versions[min(i, len(h.versions)-1)].Layout)
	return err == nil && !held
}

// Log returns the versions that have changed the path. Their figures are those of the whole folder.
func (h History) Log(ctx context.Context) (changed []history.Version, err error) {
	if h.top == history.Top {
		return h.versions, nil
	}
	for i, v := range h.versions {
		changes, err := h.step(ctx, i, h.top)
		if err != nil && h.hasExpired(i+1) {
			break
		} else if err != nil {
			return changed, err
		}
		if len(changes) > 0 {
			changed = append(changed, v)
		}
	}
	return changed, nil
}

// Loss is a file, or a directory with all in it, that only an old version has.
type Loss struct {
	Path string `json:"path"`
	// How is "removed" or "overwritten".
	How   string    `json:"how"`
	Time  time.Time `json:"time"`
	Files int       `json:"files"`
	Bytes int64     `json:"bytes"`
	// Version is the last that has it, and is kept Until then if there is room.
	Version object.ID `json:"version"`
	Until   time.Time `json:"until"`
}

// Losses lists those within the path, the latest first. folder is the path of the folder's top.
func (h History) Losses(ctx context.Context, folder string) ([]Loss, error) {
	losses := []Loss{}
	current, err := h.open(0)
	if err != nil {
		return nil, err
	}
	for i := range len(h.versions) - 1 {
		found, err := h.lossesOf(ctx, i, current)
		if err != nil && h.hasExpired(i+1) {
			break
		} else if err != nil {
			return losses, err
		}
		for _, loss := range found {
			when := h.versions[i].Time.Local()
			loss.Path, loss.Time = filepath.Join(folder, loss.Path), when
			loss.Version, loss.Until = h.versions[i+1].ID, when.Add(history.Keep)
			losses = append(losses, loss)
		}
	}
	return losses, nil
}

// lossesOf returns what version i has lost, unless that has only been moved, or is back.
func (h History) lossesOf(ctx context.Context, i int, current *history.Tree) (losses []Loss, err error) {
	changes, err := h.step(ctx, i, h.top)
	if err != nil || !slices.ContainsFunc(changes, loses) {
		return nil, err
	}
	arrived, err := h.arrivals(ctx, i)
	if err != nil {
		return nil, err
	}
	var isLost []bool
	for _, c := range changes {
		if !loses(c) {
			continue
		}
		e, last := c.Before, len(losses)-1
		if last < 0 || losses[last].How != "removed" || !history.Within(losses[last].Path, e.Path) {
			loss := Loss{Path: e.Path, How: "overwritten"}
			if c.After == nil || e.IsDir() {
				loss.How = "removed"
			}
			losses, isLost, last = append(losses, loss), append(isLost, false), last+1
		}
		if e.IsDir() {
			continue
		}
		now, err := current.Entry(e.Path)
		if err != nil {
			return nil, err
		}
		losses[last].Files++
		losses[last].Bytes += e.Size
		isBack := now != nil && now.SameContent(e)
		isLost[last] = isLost[last] || !isBack && !arrived.hasMoved(c)
	}
	kept := losses[:0]
	for at, loss := range losses {
		if isLost[at] {
			kept = append(kept, loss)
		}
	}
	return kept, nil
}

// loses reports whether a change takes away an entry's content. An append does not.
func loses(c history.Change) bool {
	switch was, now := c.Before, c.After; {
	case was == nil || was.IsFile() && !was.HasContent():
		return false
	case now == nil:
		return true
	default:
		return !was.SameContent(now) && now.Appends <= was.Appends
	}
}

// writes reports whether a change gives a path new content.
func writes(c history.Change) bool {
	return c.After != nil && (c.Before == nil || !c.Before.SameContent(c.After))
}

// identity is what a rename leaves as it is.
type identity struct {
	id      object.ID
	target  string
	seconds int64
	nanos   uint32
}

func identityOf(e *history.Entry) identity {
	return identity{e.ID, e.Target, e.Mtime.Sec, e.Mtime.Nsec}
}

// arrivals are the files and links that a version has at new paths.
type arrivals map[identity]bool

func (a arrivals) hasMoved(c history.Change) bool { return c.After == nil && a[identityOf(c.Before)] }

func (h History) arrivals(ctx context.Context, i int) (arrivals, error) {
	changes, err := h.step(ctx, i, history.Top)
	arrived := arrivals{}
	for _, c := range changes {
		if writes(c) && !c.After.IsDir() {
			arrived[identityOf(c.After)] = true
		}
	}
	return arrived, err
}

// parents lists the directories above a path, the outermost first, without the top.
func parents(name string) (dirs []string) {
	for name = path.Dir(name); name != history.Top; name = path.Dir(name) {
		dirs = append(dirs, name)
	}
	slices.Reverse(dirs)
	return dirs
}
