package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"tensorfs/store"
)

// foreignEntry is the error for a sound CK entry that holds no convolutions.
type foreignEntry struct{ error }

func isCKEntry(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, ckMetaPath))
	return err == nil
}

// ckEntries lists the entries of a CK repository or of its dataset directory. Any other path has none.
func ckEntries(path string) []string {
	if isCKEntry(path) {
		return nil
	}
	for _, dir := range []string{filepath.Join(path, "dataset"), path} {
		var entries []string
		children, _ := os.ReadDir(dir) // what is no directory is examined as a file
		for _, child := range children {
			if entry := filepath.Join(dir, child.Name()); isCKEntry(entry) {
				entries = append(entries, entry)
			}
		}
		if entries != nil {
			return entries
		}
	}
	return nil
}

// examineAll reads the sources at paths. It passes over the CK entries of other operators,
// and the faulty ones that the user has not named, and lists those with the first source.
func examineAll(ctx context.Context, s *store.Store, paths []string) ([]Imported, error) {
	results := []Imported{}
	var skipped []Skipped
	var firstCause error
	for _, path := range paths {
		sources := ckEntries(path)
		named := sources == nil
		if named {
			sources = []string{path}
		}
		for _, source := range sources {
			im := Imported{Path: source}
			err := im.examine(ctx, s)
			if err == nil {
				results = append(results, im)
				continue
			}
			if _, foreign := errors.AsType[foreignEntry](err); named && !foreign || ctx.Err() != nil {
				return nil, err
			}
			skipped = append(skipped, Skipped{What: source, From: "catalogue", Reason: err.Error()})
			if firstCause == nil {
				firstCause = err
			}
		}
	}
	if len(results) == 0 && firstCause != nil {
		return nil, fmt.Errorf("%w; nothing was imported", firstCause)
	}
	if len(results) > 0 {
		results[0].Skipped = append(results[0].Skipped, skipped...)
	}
	return results, nil
}
