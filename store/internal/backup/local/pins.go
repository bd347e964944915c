package local

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// Pinned returns the layouts and spans that a pin stands for now. That is a REF, a
// PREFIX/ or an absolute path. It fails with ErrNotFound if the store has no such thing.
func Pinned(r *repo.Repo, pin string) (keys []object.Key, err error) {
	switch {
	case filepath.IsAbs(pin):
		return pinnedPath(r, pin)
	case !strings.HasSuffix(pin, "/"):
		version, err := names.Shown(r).Resolve(pin)
		return []object.Key{object.LayoutKey(version.Layout)}, err
	}
	for h, err := range names.Shown(r).Histories(pin) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, object.LayoutKey(h.Versions[len(h.Versions)-1].Layout))
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("a name that starts with %s is %w", pin, chunks.ErrNotFound)
	}
	return keys, nil
}

func pinnedPath(r *repo.Repo, path string) (keys []object.Key, err error) {
	folders, err := holdings.List(r.Latest)
	if err != nil {
		return nil, err
	}
	isInFolder := false
	for _, f := range folders {
		top, found := within(f.Path, path)
		if _, isAbove := within(path, f.Path); isAbove {
			top = history.Top
		} else if !found {
			continue
		}
		isInFolder = true
		more, err := keysUnder(r, f, top)
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	if !isInFolder {
		return nil, fmt.Errorf("%s is %w, as it lies in no adopted folder: pin a model by its name", path, chunks.ErrNotFound)
	}
	return keys, nil
}

// within returns path as seen from dir, if it lies there.
func within(dir, path string) (relative string, found bool) {
	relative, err := filepath.Rel(dir, path)
	return relative, err == nil && filepath.IsLocal(relative)
}

// keysUnder follows links, since a Hugging Face cache keeps a revision's files elsewhere.
func keysUnder(r *repo.Repo, f *holdings.Folder, top string) (keys []object.Key, err error) {
	var current history.Version
	if len(f.Versions) > 0 {
		current = f.Versions[0].Version
	}
	tree, err := history.NewPages().Open(r.NewCached().Load, current)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{top: true}
	for tops := []string{top}; len(tops) > 0; tops = tops[1:] {
		for e, err := range tree.Entries(tops[0]) {
			if errors.Is(err, chunks.ErrDamaged) {
				continue
			} else if err != nil {
				return nil, err
			}
			keys = append(keys, e.Keeps()...)
			target := e.Target
			if !filepath.IsAbs(target) {
				target = filepath.Join(f.Path, filepath.Dir(e.Path), target)
			}
			if target, found := within(f.Path, target); e.IsLink() && found && !seen[target] {
				seen[target], tops = true, append(tops, target)
			}
		}
	}
	for _, file := range f.Files { // no version has those that are excluded
		if history.Within(top, file.Path) {
			for _, layout := range file.Item.Layouts {
				keys = append(keys, object.LayoutKey(layout))
			}
		}
	}
	return keys, nil
}
