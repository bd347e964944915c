//go:build linux

package main

import (
	"context"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/store"
	"tensorfs/store/realpath"
)

// mountFlags are those that say how to mount.
type mountFlags struct {
	*pflag.FlagSet
	given     daemon.Order
	cacheSize string
}

func newMountFlags() *mountFlags {
	f := &mountFlags{FlagSet: pflag.NewFlagSet("mount", pflag.ContinueOnError)}
	f.BoolVar(&f.given.AllowOther, "allow-other", false, "let every user read the mount, and write to its Neuron cache")
	addFolderFlag(f.FlagSet, &f.given.Folders)
	f.BoolVar(&f.given.VerifyOnOpen, "verify-on-open", false, "check a whole file at each open, for loaders that ignore read errors")
	f.StringVar(&f.given.Remote, "remote", "", "also show the models at `URL`, and fetch them as they are read")
	f.StringVar(&f.cacheSize, "cache-size", "20GiB", "keep at most `SIZE` of what is fetched")
	f.BoolVar(&f.given.Push, "push", false, "upload finished Neuron compiles to the remote")
	return f
}

// order checks the flags. The result holds in any working directory.
func (f *mountFlags) order(dir string) (order daemon.Order, err error) {
	size, err := humanize.ParseBytes(f.cacheSize)
	if err != nil || int64(size) <= 0 {
		return order, usagef("--cache-size takes a size such as 20GiB, not %q", f.cacheSize)
	} else if f.given.Push && f.given.Remote == "" {
		return order, usagef("--push needs --remote")
	}
	order = f.given
	order.Dir, order.CacheSize, order.Remote, order.Folders = realpath.Key(dir), int64(size), absoluteRemote(order.Remote), nil
	for _, dir := range f.given.Folders {
		order.Folders = append(order.Folders, realpath.Key(dir))
	}
	if order.Remote != "" {
		order.Environment = daemon.RemoteEnvironment()
	}
	return order, nil
}

func (a *app) mount() *cobra.Command {
	var paths []string
	var inBackground bool
	flags := newMountFlags()
	command := &cobra.Command{
		Use:   "mount DIR",
		Short: "Show the store as plain directories",
		Long: `Show the store as plain directories, until Ctrl-C or unmount.

  DIR/models/NAME/       a model that was added, or lies in an adopted folder
  DIR/snapshots/ID/      any version
  DIR/tvm/NAME/          the model as TVM shards with their manifest
  DIR/safetensors/NAME/  the model as safetensors
  DIR/hf/                every model, for HF_HUB_CACHE
  DIR/objects/ID         any file or tensor
  DIR/neuron/            the AWS Neuron registry and compile cache
  DIR/workloads/         the operator catalogue

With --allow-other it shows the models of only those folders that --folder names.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(pathArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			if err := awaitMount(ctx, args[0]); err != nil {
				return err
			}
			order, err := flags.order(args[0])
			if err != nil {
				return err
			}
			if err := checkAdopted(s, flags.given.Folders); err != nil {
				return err
			}
			if order.Remote != "" {
				if _, err := openRemote(ctx, flags.given.Remote); err != nil {
					return err
				}
			}
			for _, path := range paths {
				if err := a.addPath(ctx, s, path, store.AddOptions{}); err != nil {
					return err
				}
			}
			if inBackground {
				return mountInBackground(ctx, s, args[0], order)
			}
			return serveHere(ctx, s, args[0], order)
		}),
	}
	command.Flags().StringArrayVar(&paths, "add", nil, "add `PATH` first; may be repeated")
	command.Flags().BoolVar(&inBackground, "daemon", false, "serve in the background, and return once the mount answers")
	command.Flags().AddFlagSet(flags.FlagSet)
	return command
}

func mountInBackground(ctx context.Context, s *store.Store, dir string, order daemon.Order) error {
	d, err := daemonOf(s)
	if err != nil {
		return err
	}
	mounted, err := d.Mount(ctx, order)
	if err != nil {
		return err
	}
	say("%s", describeMounted(dir, mounted))
	if err := rememberMount(s, order); err != nil {
		warn("the service will not bring this mount back: " + err.Error())
	}
	refreshUnit(ctx, s)
	return nil
}
