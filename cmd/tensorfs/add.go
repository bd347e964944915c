package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) add() *cobra.Command {
	var options store.AddOptions
	var move, each bool
	command := &cobra.Command{
		Use:   "add PATH [NAME] | add hf://ORG/NAME[@REV] [NAME] | add --each PATH...",
		Short: "Store a model directory, one file, or a Hugging Face cache",
		Long: `Store a model directory, one file, or a Hugging Face cache.

NAME defaults to the last element of PATH. Adding to a name again makes a new
version. Each model of a cache keeps its own name. With --each, every PATH is
a model of its own, named PARENT/DIR.

hf://ORG/NAME fetches a model from the Hub, or from $HF_ENDPOINT, straight into
the store. A gated one needs $HF_TOKEN or "hf auth login".

With --move it then proves that the store holds the files, and deletes them.
It refuses a default store that lies on overlayfs or a network file system.`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 2 && !each {
				return errors.New("add takes one path and a name: to add each path as its own model, use --each")
			}
			return cobra.MinimumNArgs(1)(command, args)
		},
		ValidArgsFunction: func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if each {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.complete(pathArg, nameArg)(command, args, typed)
		},
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			if slices.ContainsFunc(args, isHubAddress) && (move || each || options.DryRun || len(args) == 2 && isHubAddress(args[1])) {
				return usagef("an hf:// address is added by itself, and without --move, --each or --dry-run")
			}
			if move {
				paths := args[:1]
				if each {
					paths = args
				}
				if err := a.checkFitToMove(s, paths); err != nil {
					return err
				}
			}
			if each {
				return a.addEach(ctx, s, args, options, move)
			}
			if len(args) == 2 {
				if err := checkNameArgument(args[0], args[1], move); err != nil {
					return err
				}
				options.Name = args[1]
			}
			if isHubAddress(args[0]) {
				return a.addFromHub(ctx, s, args[0], options)
			}
			if move {
				return a.movePath(ctx, s, args[0], options)
			}
			return a.addPath(ctx, s, args[0], options)
		}),
	}
	command.Flags().BoolVar(&each, "each", false, "add every PATH as its own model, named PARENT/DIR")
	command.Flags().StringVar(&options.Base, "base", "", "store differences from `REF` (default: each tensor finds its own base)")
	command.Flags().StringArrayVar(&options.Exclude, "exclude", nil, "leave out what matches `GLOB`; may be repeated")
	command.Flags().BoolVar(&options.FollowLinks, "follow-links", false, "store a directory outside PATH in the place of the link to it")
	command.Flags().BoolVar(&options.Force, "force", false, "store a damaged model as it is")
	command.Flags().BoolVar(&move, "move", false, "prove that the store holds the files, then delete them")
	command.Flags().BoolVar(&options.DropXattrs, "drop-xattrs", false, "with --move, give up extended attributes, which no store keeps")
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "say what would be stored and saved, and write nothing")
	_ = command.RegisterFlagCompletionFunc("base", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return a.refsStarting(typed), cobra.ShellCompDirectiveNoFileComp
	})
	return a.withJSON(command)
}

// isOneModel reports whether a name makes path one model, even if a cache lies in it.
func isOneModel(path string, options store.AddOptions) bool {
	return options.Name != "" && !strings.HasPrefix(filepath.Base(path), "models--")
}

func (a *app) addPath(ctx context.Context, s *store.Store, path string, options store.AddOptions) error {
	var finish func()
	options.Progress, finish = progress("adding")
	if store.IsHubCache(path) && !isOneModel(path, options) {
		imported, err := s.AddHubCache(ctx, path, options)
		if finish(); err != nil {
			return err
		}
		return a.reportImport(imported, options.DryRun)
	}
	added, err := s.Add(ctx, path, options)
	if finish(); err != nil {
		return err
	}
	return a.report(added, func() { printAdded(added, options.DryRun) })
}

func (a *app) reportImport(imported store.Imported, dryRun bool) error {
	if err := a.report(imported, func() { printCacheAdded(imported, dryRun) }); err != nil || len(imported.Skipped) == 0 {
		return err
	}
	warnAll("skipped: ", imported.Skipped)
	return fmt.Errorf("%s of the cache not stored: look before you delete it", count(len(imported.Skipped), "part"))
}

func printCacheAdded(imported store.Imported, dryRun bool) {
	warnAll("", imported.Notices)
	for _, added := range imported.Added {
		printAdded(added, dryRun)
	}
	if dryRun {
		printTotal(imported.Added, dryRun)
	}
}

func printTotal(all []store.Added, dryRun bool) {
	var bytes, stored int64
	for _, added := range all {
		bytes, stored = bytes+added.Size, stored+added.Stored
	}
	verb := "newly stored"
	if dryRun {
		verb = "to store"
	}
	say("in all: %s, %s %s (%s), %s saved", size(bytes), size(stored), verb, percent(stored, bytes), size(bytes-stored))
}

func printAdded(added store.Added, dryRun bool) {
	warnAll("", added.Notices)
	if dryRun {
		printWouldAdd(added)
		return
	}
	verb, healed := "added", ""
	if added.Unchanged {
		verb = "unchanged"
	}
	if added.Healed > 0 {
		healed = ", " + count(int(added.Healed), "damaged object") + " healed"
	}
	say("%s %s: %s, %s already held, %s newly stored (%s)%s",
		verb, added.Ref(), size(added.Size), size(added.Held), size(added.Stored), percent(added.Stored, added.Size), healed)
}

func printWouldAdd(added store.Added) {
	verb := "would add"
	if added.Unchanged {
		verb = "would keep"
	}
	say("%s %s: %s, %s already held, %s to store (%s), %s saved",
		verb, added.Ref(), size(added.Size), size(added.Held), size(added.Stored), percent(added.Stored, added.Size), size(added.Size-added.Stored))
}
