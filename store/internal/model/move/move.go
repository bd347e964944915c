// Package move adds files, proves that the store holds them, and deletes what it proved.
package move

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/prove"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/safedelete"
	"tensorfs/store/internal/userfiles/walk"
)

// ErrNotProved occurs when the proof fails, or leaves a doubt.
var ErrNotProved = errors.New("not proved, so nothing of it was deleted")

// Moved is the result of a move.
type Moved struct {
	add.Added
	Deleted safedelete.Deleted `json:"deleted"`
}

// Mover moves paths into one store.
type Mover struct {
	Repo *repo.Repo
	// Shown is where Options.Base is looked up.
	Shown   names.Source
	Options add.Options
	Deleter safedelete.Deleter
}

// Path moves a directory, or one file. With an error it still returns what was added and deleted.
func (m Mover) Path(ctx context.Context, path string) (moved Moved, err error) {
	if m.Options.DryRun {
		moved.Added, err = add.Path(ctx, m.Repo, m.Shown, path, m.Options)
		return moved, err
	}
	if err := m.prepare(ctx, path); err != nil {
		return moved, err
	}
	if moved.Added, err = m.add(ctx, path); err != nil {
		return moved, err
	}
	err = m.prove(ctx, []*add.Added{&moved.Added}, []string{path}, func(_ *prove.Prover, trees []*safedelete.Tree) (err error) {
		moved.Deleted, err = m.delete(ctx, trees[0], &moved.Added)
		return err
	})
	return moved, withCureForMark(err, path)
}

// Each moves each path as a model of its own, so the disk needs room for only one at a time.
func (m Mover) Each(ctx context.Context, paths []string) iter.Seq2[Moved, error] {
	if m.Options.DryRun {
		return func(yield func(Moved, error) bool) {
			for added, err := range add.Paths(ctx, m.Repo, m.Shown, paths, m.Options) {
				if !yield(Moved{Added: added}, err) {
					return
				}
			}
		}
	}
	if err := checkCrossLinks(paths); err != nil {
		return func(yield func(Moved, error) bool) { yield(Moved{}, err) }
	}
	return add.Each(paths, m.Options, func(path string, options add.Options) (Moved, error) {
		one := m
		one.Options = options
		return one.Path(ctx, path)
	})
}

// prepare refuses a link to a directory, and puts back what an interrupted move left aside.
func (m Mover) prepare(ctx context.Context, path string) error {
	if target, err := os.Readlink(path); err == nil {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return fmt.Errorf("%s is a link to the directory %s: to move what is in there, write %s/", path, target, path)
		}
	}
	return m.Deleter.Recover(ctx, path, m.Options.Exclude)
}

// add stores path, unless that is only what an earlier move has left of the name's version.
func (m Mover) add(ctx context.Context, path string) (add.Added, error) {
	if safedelete.IsMarked(path) || m.isEmptied(path) {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return add.Added{}, err
		}
		h, err := names.Local(m.Repo).Model(add.NameFor(absolute, m.Options))
		if !errors.Is(err, chunks.ErrNotFound) {
			return resumed(names.NewVersion(h.Name, h.Current()), err)
		}
	}
	return add.Path(ctx, m.Repo, m.Shown, path, m.Options)
}

func resumed(version names.Version, err error) (add.Added, error) {
	if err != nil {
		return add.Added{}, err
	}
	return add.Added{Version: version, Unchanged: true, Held: version.Size, Notices: []string{}}, nil
}

// isEmptied reports whether add would find nothing but directories.
func (m Mover) isEmptied(path string) bool {
	files, err := walk.Dir(path, add.Walk(m.Options, m.Repo.Dir()))
	return err == nil && !slices.ContainsFunc(files.Entries, func(e object.Entry) bool {
		return e.Type != object.Directory || files.IsFollowed(e.Path)
	})
}

func withCureForMark(err error, dir string) error {
	if !errors.Is(err, ErrNotProved) || !safedelete.IsMarked(dir) {
		return err
	}
	return errors.Join(err, fmt.Errorf("an earlier move deleted part of %s: to store the rest as it is now, remove %s", dir, safedelete.MarkIn(dir)))
}

// prove calls then if each of paths is held by the version that was added of it.
// gc waits, and the watch goes on, until then returns. Notices go to added.
func (m Mover) prove(ctx context.Context, added []*add.Added, paths []string, then func(*prove.Prover, []*safedelete.Tree) error) error {
	var layouts []object.ID
	for _, one := range added {
		layouts = append(layouts, one.Layout)
	}
	// The store is about to have the only copy, and may have old packs without parity.
	if err := check.Protect(ctx, m.Repo, layouts...); err != nil {
		return err
	}
	options := prove.Options{Exclude: m.Options.Exclude, DropXattrs: m.Options.DropXattrs, Progress: m.Options.Progress}
	return prove.WithProver(m.Repo, options, func(p *prove.Prover) error {
		var trees []*safedelete.Tree
		for i, path := range paths {
			found, err := p.Compare(ctx, added[i].Version, path)
			if err == nil {
				err = found.Objections()
			}
			if err != nil {
				return notProved(path, err)
			}
			trees = append(trees, found.Original)
			added[i].Notices = append(added[i].Notices, found.Notices...)
			for _, excluded := range found.Original.Excluded {
				added[i].Notices = append(added[i].Notices, excluded+" is excluded, and stays")
			}
		}
		if err := p.Recheck(); err != nil {
			return notProved(paths[0], err)
		}
		return then(p, trees)
	})
}

func notProved(path string, err error) error {
	return errors.Join(err, fmt.Errorf("%s is %w", path, ErrNotProved))
}

// delete deletes a tree's own files and links, and the directories that this empties.
func (m Mover) delete(ctx context.Context, t *safedelete.Tree, added *add.Added) (safedelete.Deleted, error) {
	own, targets := t.Names()
	noteTargetsThatStay(added, targets, own)
	if !t.IsDir {
		return m.Deleter.Delete(ctx, own)
	}
	deleted, err := m.Deleter.DeleteIn(ctx, t.Dir(), own)
	if err != nil {
		return deleted, err
	}
	return deleted, m.Deleter.Prune(t.Directories())
}

// noteTargetsThatStay explains why less space comes free than the model has bytes.
func noteTargetsThatStay(added *add.Added, targets, going []safedelete.Name) {
	done := pathsOf(going)
	for _, target := range targets {
		if info, err := os.Lstat(target.Path); !done[target.Path] && err == nil && info.Mode()&fs.ModeSymlink == 0 {
			added.Notices = append(added.Notices, target.Path+" is the target of a link, and stays")
		}
		done[target.Path] = true
	}
}

func pathsOf(names []safedelete.Name) map[string]bool {
	paths := map[string]bool{}
	for _, name := range names {
		paths[name.Path] = true
	}
	return paths
}
