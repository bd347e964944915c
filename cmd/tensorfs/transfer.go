package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/realpath"
)

type transferFunc func(*store.Store, context.Context, store.Remote, store.TransferOptions) (store.Transferred, error)

// direction is what differs between push and pull.
type direction struct {
	verb, short string
	move        transferFunc
	options     *store.TransferOptions
	// prepare replaces the folders among names with what the store calls them. Its problems do not stop the transfer.
	prepare    func(ctx context.Context, s *store.Store, names []string) (problems []string, err error)
	printNames func(store.Transferred)
}

// isPath reports whether an argument is written as no name can be.
func isPath(arg string) bool {
	first, _, _ := strings.Cut(arg, "/")
	return filepath.IsAbs(arg) || first == "." || first == ".."
}

func isFolderRef(name string) bool {
	return name == "@folder" || strings.HasPrefix(name, "@folder/") || strings.HasPrefix(name, "@folder:")
}

// pathsToRefs replaces each path among names with @folder/PATH.
func pathsToRefs(_ context.Context, _ *store.Store, names []string) (problems []string, err error) {
	for i, name := range names {
		if isPath(name) {
			names[i] = "@folder" + realpath.Key(name)
		}
	}
	return nil, nil
}

// transfer makes push or pull.
func (a *app) transfer(d direction) *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   d.verb + " URL [NAME | DIR]...",
		Short: d.short,
		Long: d.short + `.

URL is s3://BUCKET/PREFIX, perhaps with ?endpoint=URL, or file://DIR. A NAME may
also be PREFIX/, @neuron, @workload or @hub. With none, everything moves but
adopted folders. Only missing chunks are sent, and a transfer that is interrupted
goes on where it was.

A DIR such as ./runs is an adopted folder, which moves whole, mounted or not.
@folder is all of them, and @folder:ID one that "ls --remote URL @" lists. After
a pull, "tensorfs restore PATH --to DIR" writes a folder's files.

pull also takes @unnamed, the trees that verify --remote finds without a name.`,
		Args: cobra.MinimumNArgs(1),
		ValidArgsFunction: func(_ *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
			if len(args) > 0 {
				names = a.refsStarting(typed)
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: a.withStoreOfNames(func(ctx context.Context, s *store.Store, args []string) error {
			return a.runTransfer(ctx, s, d, args[0], args[1:])
		}),
	})
}

func (d direction) checkNames(names []string) error {
	for _, name := range names {
		isKnown := name == "@neuron" || name == "@workload" || name == "@hub" || isFolderRef(name) || name == "@unnamed" && d.verb == "pull"
		if strings.HasPrefix(name, "@") && !isKnown {
			return usagef("%s is no catalogue: write @neuron, @workload, @hub or @folder", name)
		}
		if (isFolderRef(name) || isPath(name)) && d.options.NoFolders {
			return usagef("--no-folders cannot go with %s", name)
		}
	}
	return nil
}

func (a *app) runTransfer(ctx context.Context, s *store.Store, d direction, url string, names []string) error {
	if err := d.checkNames(names); err != nil {
		return err
	}
	bucket, err := openRemote(ctx, url)
	if err != nil {
		return err
	}
	limitMemory()
	problems, err := d.prepare(ctx, s, names)
	if err != nil {
		return err
	}
	var finish func()
	d.options.Names = names
	d.options.Progress, finish = progress(d.verb + "ing")
	result, err := d.move(s, ctx, bucket, *d.options)
	if finish(); err != nil && len(result.Changed) == 0 {
		return err
	}
	result.Problems = append(result.Problems, problems...)
	reportErr := a.report(result, func() {
		d.printNames(result)
		for _, v := range result.Folders {
			say("folder %s: version %s, %s, %s", v.Path, v.ID.Short(), count(v.Files, "file"), size(v.Size))
		}
		say("%sed %s and %s: %s", d.verb, count(result.Versions, "version"), count(result.Items, "catalogue item"), size(result.Bytes))
	})
	if err == nil {
		err = reportErr
	}
	warnAll("", result.Problems)
	if err == nil && len(result.Problems) > 0 {
		err = fmt.Errorf("the %s is incomplete", d.verb)
	}
	return err
}
