//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/cmd/tensorfs/internal/systemd"
	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/realpath"
)

const (
	remountCommand = "mount-folder"
	// watchPause is the time between two looks at the kernel's table of mounts.
	watchPause = time.Second
	// longestPause is the most time between two tries of one mount.
	longestPause = time.Minute
)

// wantedMounts lists what the service of a store brings back. Folders come first, as they never wait for a network.
func wantedMounts(s *store.Store) (mounts []mountCommand, err error) {
	folders, listErr := folder.List(s)
	for _, adopted := range folders {
		isListed := slices.ContainsFunc(mounts, func(m mountCommand) bool { return m.dir == adopted.Path })
		if !adopted.Released && !isListed {
			mounts = append(mounts, mountCommand{adopted.Path, []string{"service", remountCommand, adopted.Path}})
		}
	}
	remembered, err := rememberedMounts(s)
	return append(mounts, remembered...), errors.Join(listErr, err)
}

// supervisor mounts everything once, and after that what has died. What is unmounted on purpose stays so.
type supervisor struct {
	store   *store.Store
	program string
	log     *slog.Logger
	// listed is set once all that the store wants has been made due. Its disk may come late.
	listed  bool
	started bool
	due     map[string]retry
	// lastError is that of the last round, so that it is logged only once.
	lastError string
}

type retry struct {
	at    time.Time
	pause time.Duration
	cause string
}

func keepMounted(ctx context.Context, s *store.Store) error {
	program, err := programPath()
	if err != nil {
		return err
	}
	sv := &supervisor{store: s, program: program, log: startLog("store", s.Dir()), due: map[string]retry{}}
	ready := systemd.Notifier()
	sv.round(ctx)
	if err := ready(); err != nil {
		return fmt.Errorf("cannot tell systemd that the mounts answer: %w", err)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchPause):
			sv.round(ctx)
		}
	}
}

func (sv *supervisor) round(ctx context.Context) {
	err := sv.mountWhatIsDue(ctx)
	if err != nil && ctx.Err() == nil && err.Error() != sv.lastError {
		sv.log.Error("cannot tell what to mount", "error", err)
	}
	sv.started, sv.lastError = true, fmt.Sprint(err)
}

func (sv *supervisor) mountWhatIsDue(ctx context.Context) error {
	table, err := fusefs.Mounts()
	if err != nil {
		return err
	}
	if sv.listed && len(sv.due) == 0 && !slices.ContainsFunc(table, func(m fusefs.Mounted) bool { return m.Dead }) {
		return nil
	}
	_, noStore := os.Stat(filepath.Join(sv.store.Dir(), "format"))
	wanted, err := wantedMounts(sv.store)
	wasDue := sv.due
	sv.due = map[string]retry{}
	for _, m := range wanted {
		at := slices.IndexFunc(table, func(mounted fusefs.Mounted) bool { return mounted.Dir == m.dir })
		last, isDue := wasDue[m.dir]
		switch {
		case at >= 0 && !table[at].Dead:
		case time.Now().Before(last.at):
			sv.due[m.dir] = last
		case isDue || at >= 0 || !sv.started:
			sv.try(ctx, m, last)
		case !sv.listed: // the store is new, and adopt may be about to mount this itself
			sv.due[m.dir] = retry{at: time.Now().Add(5 * watchPause)}
		}
	}
	sv.listed = sv.listed || err == nil && noStore == nil
	return err
}

// try runs the command of a mount, whose process then lives on by itself.
func (sv *supervisor) try(ctx context.Context, m mountCommand, last retry) {
	command := exec.CommandContext(ctx, sv.program, append([]string{"--store", sv.store.Dir()}, m.args...)...)
	output, err := command.CombinedOutput()
	said := strings.TrimSpace(string(output))
	if err == nil {
		sv.log.Info(said)
		return
	}
	next := retry{pause: min(max(2*last.pause, watchPause), longestPause), cause: said}
	next.at = time.Now().Add(next.pause)
	sv.due[m.dir] = next
	if (last.pause == 0 || said != last.cause) && ctx.Err() == nil {
		sv.log.Error("cannot mount, and will keep trying", "dir", m.dir, "error", err, "output", said)
	}
}

// remountFolder is adopt for the service: it never takes on a folder that is not adopted by now.
func (a *app) remountFolder() *cobra.Command {
	return &cobra.Command{
		Use: remountCommand + " DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			if !isDaemon() {
				if mounted, err := isServed(args[0]); mounted || err != nil {
					return err
				}
				return startDaemon(args[0])
			}
			adopted, err := findToRemount(s, args[0])
			if err != nil {
				reportToParent(err)
				return err
			}
			return serveFolder(ctx, s, adopted.Path, folder.Options{Settings: adopted.Settings}, reportToParent, nil)
		}),
	}
}

func findToRemount(s *store.Store, dir string) (folder.Adopted, error) {
	adopted, err := folder.Find(s, dir)
	if err != nil && !errors.Is(err, folder.ErrNotAdopted) {
		return adopted, err
	}
	if adopted.Path != dir {
		return adopted, fmt.Errorf("%s has become a link to %s: put the directory back", dir, adopted.Path)
	}
	if adopted.Released {
		return adopted, fmt.Errorf("%s is being released", dir)
	}
	// The empty directory under a disk that is yet to be mounted must not be taken for the folder.
	if _, absent := os.Lstat(filepath.Join(dir, folder.Reserved)); err != nil || absent != nil {
		return adopted, fmt.Errorf("the folder is not there (%w): mount its disk, or run `tensorfs adopt` on what is there now", cmp.Or(absent, err))
	}
	// Its files would end up spread over the store and a copy of it.
	if other, found := folder.StoreOf(dir); found && realpath.Key(other) != realpath.Key(s.Dir()) {
		return adopted, fmt.Errorf("%s has since been adopted with the store %s", dir, other)
	}
	return adopted, nil
}
