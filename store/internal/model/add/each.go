package add

import (
	"context"
	"fmt"
	"iter"
	"path/filepath"
	"slices"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/hfcache"
)

// PathError says which of several paths could not be added.
type PathError struct {
	Path string
	Err  error
}

func (e PathError) Error() string { return e.Path + ": " + e.Err.Error() }

func (e PathError) Unwrap() error { return e.Err }

// Paths adds each path as a model of its own.
func Paths(ctx context.Context, r *repo.Repo, shown names.Source, paths []string, options Options) iter.Seq2[Added, error] {
	return func(yield func(Added, error) bool) {
		// In one rehearsal each step finds the one before it, as it would in the store.
		if err := rehearseIf(options.DryRun, r, func(re *rehearsal) error {
			Each(paths, options, func(path string, options Options) (Added, error) {
				a, err := pathAdder(r, shown, path, options)
				if err != nil {
					return Added{}, err
				}
				a.rehearsal = re
				return a.run(ctx)
			})(yield)
			return nil
		}); err != nil {
			yield(Added{}, err)
		}
	}
}

// Each yields what add makes of each path, given options that name it PARENT/DIR.
func Each[T any](paths []string, options Options, add func(path string, options Options) (T, error)) iter.Seq2[T, error] {
	options.withParent = true
	return func(yield func(T, error) bool) {
		paths, err := distinct(InOrderOfAdding(paths), options)
		if err != nil {
			yield(*new(T), err)
			return
		}
		for _, path := range paths {
			result, err := add(path, options)
			if err != nil {
				err = PathError{path, err}
			}
			if !yield(result, err) {
				return
			}
		}
	}
}

// InOrderOfAdding puts the steps of a run in the order of their numbers, which gives the smallest deltas.
func InOrderOfAdding(paths []string) []string {
	paths = slices.Clone(paths)
	names.SortSteps(paths, filepath.Clean)
	return paths
}

// distinct drops repeated paths, and refuses a list whose paths cannot each get a name of their own.
func distinct(paths []string, options Options) (kept []string, err error) {
	if options.Name != "" {
		return nil, fmt.Errorf("each path is named after itself: leave out %q", options.Name)
	}
	origins := map[string]string{}
	for _, path := range paths {
		if hfcache.Is(path) {
			return nil, fmt.Errorf("%s is a Hugging Face cache, whose models keep their own names: add it without --each", path)
		}
		origin, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		name := NameFor(origin, options)
		if other, taken := origins[name]; !taken {
			origins[name] = origin
			kept = append(kept, path)
		} else if other != origin {
			return nil, fmt.Errorf("%s and %s would both be named %q: add one of them by itself, with a name", other, origin, name)
		}
	}
	return kept, nil
}
