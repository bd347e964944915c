package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"

	"tensorfs/store"
)

// addedEach is what `add --each` reports.
type addedEach struct {
	store.Imported
	Deleted *store.Deleted `json:"deleted,omitempty"`
}

// addEach is `add --each`. A path that fails does not stop the others.
func (a *app) addEach(ctx context.Context, s *store.Store, paths []string, options store.AddOptions, move bool) error {
	result := addedEach{Imported: store.Imported{Added: []store.Added{}, Skipped: []string{}, Notices: []string{}}}
	var finish func()
	options.Progress, finish = progress("adding")
	outcomes := nothingDeleted(s.AddEach(ctx, paths, options))
	if move {
		result.Deleted = &store.Deleted{}
		outcomes = s.MoveEach(ctx, paths, options)
	}
	var fatal error
	for moved, err := range outcomes {
		finish()
		if moved.Name != "" {
			a.reportOneOfEach(&result, moved, options.DryRun)
		}
		failure, ofOnePath := errors.AsType[store.PathError](err)
		if err != nil && (!ofOnePath || ctx.Err() != nil || isFull(err)) {
			fatal = err
			break
		} else if err != nil {
			warn(failure.Path + " is skipped:")
			warnError(failure.Err)
			result.Skipped = append(result.Skipped, err.Error())
		}
	}
	if fatal == nil && len(result.Skipped) > 0 {
		fatal = fmt.Errorf("%s skipped", count(len(result.Skipped), "path"))
	}
	return errors.Join(fatal, a.report(result, func() {
		if len(result.Added) > 1 {
			printTotal(result.Added, options.DryRun)
		}
	}))
}

func nothingDeleted(each iter.Seq2[store.Added, error]) iter.Seq2[store.Moved, error] {
	return func(yield func(store.Moved, error) bool) {
		for added, err := range each {
			if !yield(store.Moved{Added: added}, err) {
				return
			}
		}
	}
}

// reportOneOfEach prints at once, as a long run takes hours.
func (a *app) reportOneOfEach(result *addedEach, moved store.Moved, dryRun bool) {
	result.Added = append(result.Added, moved.Added)
	if result.Deleted != nil {
		result.Deleted.Files += moved.Deleted.Files
		result.Deleted.Bytes += moved.Deleted.Bytes
	}
	if a.json {
		return
	}
	printAdded(moved.Added, dryRun)
	if result.Deleted != nil {
		printDeleted(moved.Deleted, moved.Source, dryRun)
	}
}

// looksLikeGlob reports whether the NAME of `add PATH NAME` may be the second match of a pattern.
func looksLikeGlob(path, name string) bool {
	first, err := os.Stat(path)
	if err != nil {
		return false
	}
	second, err := os.Stat(name)
	return err == nil && !os.SameFile(first, second) && (second.IsDir() || !first.IsDir())
}

// checkNameArgument refuses a NAME that cannot be meant, and warns of one that may not be.
func checkNameArgument(path, name string, move bool) error {
	const cure = "to add each path as its own model, use --each"
	err := store.CheckName(name)
	switch suspect := looksLikeGlob(path, name); {
	case err != nil && suspect:
		return usagef("%w; %s", err, cure)
	case err != nil:
		return usageError{err}
	case suspect && move:
		return usagef("the name %s is also another path, so nothing was moved: %s; for that name, move under another one and run `tensorfs mv`", name, cure)
	case suspect:
		warn(fmt.Sprintf("%s is taken as the name of %s, and what lies at that path is not added: %s", name, path, cure))
	}
	return nil
}
