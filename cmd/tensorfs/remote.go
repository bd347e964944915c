package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/remote"
)

// remoteFlag is --remote, on a command that otherwise works on the store.
type remoteFlag struct {
	url     string
	command *cobra.Command
}

func (f *remoteFlag) addTo(command *cobra.Command, usage string) {
	f.command = command
	command.Flags().StringVar(&f.url, "remote", "", usage)
}

// isSet holds for an empty URL too, so that an unset variable does not turn a command on the store.
func (f *remoteFlag) isSet() bool { return f.command.Flags().Changed("remote") }

func (f *remoteFlag) use(ctx context.Context, body func(*remote.Bucket) error) error {
	bucket, err := openRemote(ctx, f.url)
	if err != nil {
		return err
	}
	return body(bucket)
}

// openRemote takes a URL that cannot be opened for wrong usage.
func openRemote(ctx context.Context, url string) (*remote.Bucket, error) {
	bucket, err := remote.Open(ctx, url)
	if err != nil {
		return nil, usageError{err}
	}
	return bucket, nil
}

func (a *app) lsRemote(ctx context.Context, s *store.Store, bucket *remote.Bucket, prefix string, order *sortFlag[listedModel]) error {
	limitMemory()
	models, catalogues, damage := s.ListRemote(ctx, bucket, prefix)
	if damage != nil && !errors.Is(damage, store.ErrDamaged) {
		return damage
	}
	if strings.HasPrefix(prefix, "@") {
		return errors.Join(a.reportCatalogues(catalogues, prefix), damage)
	}
	rows := []listedModel{}
	for _, model := range models {
		rows = append(rows, listedOf(model))
	}
	order.sort(rows)
	err := a.reportModels(rows, prefix, "no models in "+bucket.String()+": `tensorfs push` adds some")
	if prefix == "" && len(catalogues) > 0 {
		warn("`tensorfs ls --remote URL @` lists its catalogues and adopted folders")
	}
	return errors.Join(err, damage)
}

func (a *app) reportCatalogues(all []store.RemoteCatalogue, prefix string) error {
	catalogues := []store.RemoteCatalogue{}
	for _, c := range all {
		if strings.HasPrefix(c.Name, prefix) {
			catalogues = append(catalogues, c)
		}
	}
	return a.report(catalogues, func() {
		if len(catalogues) == 0 {
			warn("no catalogue starts with " + prefix)
			return
		}
		t := newTable("NAME", "ITEMS", "CHANGED", "VERSIONS", "ID", "STORE")
		for _, c := range catalogues {
			switch {
			case c.ID == "":
				t.row(c.Name, c.Items, when(c.Time), "-", "-", "-")
			case c.Own:
				t.row(c.Name, c.Items, when(c.Time), c.Versions, c.ID, "this")
			default:
				t.row(c.Name, c.Items, when(c.Time), c.Versions, c.ID, "other")
			}
		}
		t.flush()
	})
}

const afterRemoteRemoval = "`tensorfs gc --remote URL` frees the space; `tensorfs push URL NAME` from a store that has it brings it back"

func (a *app) rmRemoteItems(ctx context.Context, s *store.Store, bucket *remote.Bucket, ref string, options store.RemoveOptions) error {
	removed, err := s.RemoveRemoteItems(ctx, bucket, ref, options)
	if err != nil {
		return err
	}
	return a.reportRemovedItems(removed, options.DryRun, afterRemoteRemoval)
}

func (a *app) reportRemovedItems(removed []store.RemoteCatalogue, dryRun bool, next string) error {
	return a.report(append([]store.RemoteCatalogue{}, removed...), func() {
		for _, c := range removed {
			if c.ID == "" {
				say("%s %s (%s)", removalVerb(dryRun), c.Name, count(c.Items, "item"))
			} else {
				say("%s %s (%s and %s of the folder %s)", removalVerb(dryRun), c.Name, count(c.Versions, "version"), count(c.Items-c.Versions, "other item"), c.ID)
			}
		}
		if len(removed) == 0 {
			say("nothing to remove")
		} else if !dryRun {
			warn(next)
		}
	})
}

func (a *app) rmRemote(ctx context.Context, s *store.Store, bucket *remote.Bucket, ref string, keep int, options store.RemoveOptions) (err error) {
	if strings.HasPrefix(ref, "@") {
		removed, err := s.PruneRemoteFolders(ctx, bucket, ref, keep, options)
		if err != nil {
			return err
		}
		return a.reportRemovedItems(removed, options.DryRun, "`tensorfs gc --remote URL` frees the space")
	}
	var removed []store.Version
	if strings.HasSuffix(ref, "/") {
		removed, err = s.PruneRemote(ctx, bucket, ref, keep, options)
	} else {
		removed, err = s.RemoveRemote(ctx, bucket, ref, options)
	}
	if err != nil {
		return err
	}
	return a.report(append([]store.Version{}, removed...), func() { printRemoved(removed, options.DryRun, afterRemoteRemoval) })
}

func (a *app) gcRemote(ctx context.Context, bucket *remote.Bucket, grace time.Duration, dryRun bool) error {
	if grace < 0 {
		return usagef("--grace cannot be negative")
	}
	update, finish := progress("repacking")
	// To the library, zero means the default.
	result, err := store.GCRemote(ctx, bucket, store.RemoteGCOptions{Grace: max(grace, time.Nanosecond), DryRun: dryRun, Progress: update})
	if finish(); err != nil {
		return err
	}
	return a.report(result, func() {
		format := "freed %s (%s deleted); withdrew %s and wrote %s in their place"
		if dryRun {
			format = "would free %s (%s deleted); would withdraw %s and write at least %s in their place"
		}
		say(format, size(result.Freed), count(result.Deleted, "pack"), count(result.Withdrawn, "pack"), size(result.Written))
		if result.Waiting > 0 {
			say("a gc after %s can free %s more", when(result.Due), size(result.Waiting))
		}
		if result.Unnamed > 0 {
			warn("kept " + count(result.Unnamed, "tree") + " that no record names: run `tensorfs verify --remote URL`")
		}
		if result.Spared > 0 {
			warn("spared " + count(result.Spared, "new pack") + " that a running push may need")
		}
	})
}

func (a *app) verifyRemote(ctx context.Context, bucket *remote.Bucket, options store.VerifyOptions) error {
	var finish func()
	options.Progress, finish = progress("verifying")
	result, err := store.VerifyRemote(ctx, bucket, options)
	if finish(); err != nil {
		return err
	}
	return a.reportVerified(result)
}
