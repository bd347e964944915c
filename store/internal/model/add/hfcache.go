package add

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/hfcache"
)

// Imported is the result of adding a Hugging Face cache.
type Imported struct {
	Added []Added `json:"added"`
	// Skipped says what in the cache the store does not hold, and why.
	Skipped []string `json:"skipped"`
	// Notices name what was passed over and is no loss.
	Notices []string `json:"notices"`
}

// HFCache adds each revision of each model repository in a Hugging Face cache.
func HFCache(ctx context.Context, r *repo.Repo, shown names.Source, path string, options Options) (Imported, error) {
	cache, err := ReadHFCache(path, options)
	result := Imported{[]Added{}, append([]string{}, cache.Skipped...), append([]string{}, cache.Notices...)}
	if err != nil {
		return result, err
	}
	held := contents{}
	err = rehearseIf(options.DryRun, r, func(re *rehearsal) error {
		for _, repository := range cache.Repositories {
			for _, revision := range repository.Revisions {
				a := newRevisionAdder(r, shown, cmp.Or(options.Name, repository.Name), revision, options)
				a.rehearsal = re
				added, err := a.run(ctx)
				if ctx.Err() != nil {
					return ctx.Err()
				}
				if err != nil {
					cause := strings.ReplaceAll(err.Error(), "\n", "; ")
					result.Skipped = append(result.Skipped, fmt.Sprintf("%s at %s: %s", a.name, filepath.Base(revision.Dir), cause))
					continue
				}
				result.Added = append(result.Added, added)
				held.add(a.stored)
			}
		}
		return nil
	})
	for _, blob := range cache.Unlinked {
		if ctx.Err() != nil {
			return result, ctx.Err()
		} else if !held.has(blob) {
			result.Skipped = append(result.Skipped, blob.SkipLine())
		}
	}
	return result, err
}

// ReadHFCache lists a cache, and refuses a name for several models.
func ReadHFCache(path string, options Options) (hfcache.Cache, error) {
	cache, err := hfcache.Read(path, options.Exclude)
	if err == nil && options.Name != "" && len(cache.Repositories) != 1 {
		err = fmt.Errorf("%s is a Hugging Face cache, whose models keep their own names: leave out %q", path, options.Name)
	}
	return cache, err
}

// contents has the IDs of files by their size.
type contents map[int64][]object.ID

func (c contents) add(snapshot object.Snapshot) {
	for _, entry := range snapshot {
		if entry.IsFile() {
			c[entry.Size] = append(c[entry.Size], entry.ID)
		}
	}
}

// has reports whether an unlinked blob is a copy of one of the files.
func (c contents) has(blob hfcache.UnlinkedBlob) bool {
	if len(c[blob.Size]) == 0 {
		return false
	}
	file, err := os.Open(blob.Path)
	if err != nil {
		return false
	}
	defer file.Close()
	id, err := read.HashOf(file)
	return err == nil && slices.Contains(c[blob.Size], id)
}
