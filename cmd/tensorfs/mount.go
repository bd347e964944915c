package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/view"
)

// lastWait is how long after a signal a mount goes on waiting for other processes.
const lastWait = 2 * time.Second

type mountOptions struct {
	fusefs.Options
	remote, cacheSize string
	push              bool
}

func (a *app) mount() *cobra.Command {
	var options mountOptions
	var paths []string
	var daemon bool
	flags := pflag.NewFlagSet("mount", pflag.ContinueOnError)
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
			if size, err := humanize.ParseBytes(options.cacheSize); err != nil || int64(size) <= 0 {
				return usagef("--cache-size takes a size such as 20GiB, not %q", options.cacheSize)
			} else if options.push && options.remote == "" {
				return usagef("--push needs --remote")
			}
			if err := checkAdopted(s, options.Folders); err != nil {
				return err
			}
			if isDaemon() {
				return serveMount(ctx, s, args[0], options, reportToParent)
			}
			if err := awaitMount(ctx, args[0]); err != nil {
				return err
			}
			for _, path := range paths {
				if err := a.addPath(ctx, s, path, store.AddOptions{}); err != nil {
					return err
				}
			}
			if daemon {
				if err := startDaemon(args[0]); err != nil {
					return err
				}
				if err := rememberMount(s, args[0], flags); err != nil {
					warn("the service will not bring this mount back: " + err.Error())
				}
				return nil
			}
			return serveMount(ctx, s, args[0], options, reportToTerminal(args[0]))
		}),
	}
	flags.StringArrayVar(&paths, "add", nil, "add `PATH` first; may be repeated")
	flags.BoolVar(&daemon, "daemon", false, "serve in the background, and return once the mount answers")
	flags.BoolVar(&options.AllowOther, "allow-other", false, "let every user read the mount, and write to its Neuron cache")
	addFolderFlag(flags, &options.Folders)
	flags.BoolVar(&options.VerifyOnOpen, "verify-on-open", false, "check a whole file at each open, for loaders that ignore read errors")
	flags.StringVar(&options.remote, "remote", "", "also show the models at `URL`, and fetch them as they are read")
	flags.StringVar(&options.cacheSize, "cache-size", "20GiB", "keep at most `SIZE` of what is fetched")
	flags.BoolVar(&options.push, "push", false, "upload finished Neuron compiles to the remote")
	command.Flags().AddFlagSet(flags)
	return command
}

// attach returns s with the remote, if there is one.
func (o mountOptions) attach(ctx context.Context, s *store.Store) (_ *store.Store, detach func(), err error) {
	if o.remote == "" {
		return s, func() {}, nil
	}
	bucket, err := openRemote(ctx, o.remote)
	if err != nil {
		return nil, nil, err
	}
	size, _ := humanize.ParseBytes(o.cacheSize) // the command has checked it
	options := store.AttachOptions{CacheSize: int64(size), Log: o.Log}
	if o.push {
		options.Push = []string{"@neuron"}
	}
	s, err = s.Attach(ctx, bucket, options)
	return s, func() { _ = s.Close() }, err
}

func prepareToServe() {
	signal.Ignore(syscall.SIGPIPE) // a mount must outlive the reader of its log
	limitMemory()
	if os.Getenv("GOMAXPROCS") == "" {
		// Go is slow to take a processor back from a thread that waits for the disk.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	}
}

// serveMount tells mounted how mounting went, and returns when the mount has ended.
func serveMount(ctx context.Context, s *store.Store, dir string, options mountOptions, mounted func(error)) error {
	prepareToServe()
	options.Log = startLog("mount", dir)
	options.ShortReadahead = options.remote != ""
	if options.push {
		defer delayUnmount(dir)()
	}
	// A mount that is told to end still stores what has finished, unless that would keep it for long.
	waits, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	context.AfterFunc(ctx, func() { time.AfterFunc(lastWait, giveUp) })
	s, detach, err := options.attach(ctx, s.WithContext(waits))
	var server *fusefs.Server
	if err == nil {
		defer detach()
		server, err = fusefs.Mount(view.New(s), dir, options.Options)
	}
	if err == nil {
		err = os.Chdir("/") // so as not to keep another file system busy
	}
	if mounted(err); err != nil {
		return err
	}
	return serveUntilEnded(ctx, server, dir)
}

// serveUntilEnded returns when the mount has ended, and ends it when ctx does.
func serveUntilEnded(ctx context.Context, server *fusefs.Server, dir string) error {
	ended := make(chan error, 2)
	stop := context.AfterFunc(ctx, func() {
		err := server.Unmount()
		if errors.Is(err, fusefs.ErrBusy) {
			warn(dir + " is busy: it is detached, and ends when its last file is closed, or at once on another Ctrl-C")
			err = server.Detach()
		}
		if err != nil {
			ended <- err
		}
	})
	defer stop()
	go func() {
		server.Wait()
		ended <- nil
	}()
	// Another mount namespace may keep a mount alive that is gone from ours.
	if err := <-ended; !errors.Is(err, fusefs.ErrNotMounted) {
		return err
	}
	return nil
}
