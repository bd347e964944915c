//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/cmd/tensorfs/internal/systemd"
	"tensorfs/fusefs"
	"tensorfs/fusefs/mounttable"
	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/realpath"
)

const (
	// firstPause passes before a mount is made again, and doubles after each failure up to longestPause.
	firstPause   = time.Second
	longestPause = time.Minute
	// longestStart is how long the service waits for all mounts before it says that it is ready.
	longestStart = 30 * time.Second
)

// wantedMounts lists what the service of a store brings back.
func wantedMounts(s *store.Store) (orders []daemon.Order, err error) {
	folders, listErr := folder.List(s)
	for _, adopted := range folders {
		isListed := slices.ContainsFunc(orders, func(o daemon.Order) bool { return o.Dir == adopted.Path })
		if !adopted.Released && !isListed {
			orders = append(orders, daemon.Order{Dir: adopted.Path, IsFolder: true})
		}
	}
	remembered, err := rememberedMounts(s)
	return append(orders, remembered...), errors.Join(listErr, err)
}

// supervisor holds the daemon, and has it mount whatever is wanted and has not been unmounted on purpose.
type supervisor struct {
	store  *store.Store
	daemon daemon.Daemon
	log    *slog.Logger
	// wake starts a round.
	wake chan struct{}

	mu sync.Mutex
	// worker is 0 until the daemon is held.
	worker int
	// missing has the wanted mounts that are not there.
	missing map[string]*retry
	// isStarting is set until the service has said that it is ready.
	isStarting bool
	// lastError keeps one that lasts from being logged more than once.
	lastError string
}

type retry struct {
	at       time.Time
	pause    time.Duration
	cause    string
	isActive bool
}

func keepMounted(ctx context.Context, s *store.Store) error {
	program, err := programPath()
	if err != nil {
		return err
	}
	ready := systemd.Notifier()
	sv := &supervisor{store: s, log: startLog("store", s.Dir()), wake: make(chan struct{}, 1), missing: map[string]*retry{}, isStarting: true}
	if sv.daemon, err = daemonOf(s); err != nil {
		return err
	}
	service, err := sv.daemon.BecomeService(ctx, func() { sv.log.Warn("waiting for another service of this store to end") })
	if err != nil {
		return err
	}
	defer service.Close()
	if err := mounttable.Watch(sv.noteMountChange); err != nil {
		return err
	}
	go sv.daemon.Hold(ctx, program, sv.noteWorker)
	for start := time.Now(); ctx.Err() == nil; {
		if service.IsLost() {
			sv.log.Warn("its runtime directory has been removed, so the service starts anew")
			return syscall.Exec(program, os.Args, os.Environ())
		}
		isComplete, pause := sv.round(ctx)
		if sv.isStarting && (isComplete || time.Since(start) > longestStart) {
			sv.isStarting = false
			if err := ready(); err != nil {
				return fmt.Errorf("cannot tell systemd that the mounts answer: %w", err)
			}
		}
		select {
		case <-ctx.Done():
		case <-sv.wake:
			time.Sleep(10 * time.Millisecond) // containers make mounts by the dozen
		case <-time.After(pause):
		}
	}
	// At any other stop the mounts go on.
	if ctx := context.WithoutCancel(ctx); systemd.IsStopping(ctx) {
		return sv.daemon.EndMounts(ctx)
	}
	return nil
}

func (sv *supervisor) wakeUp() {
	select {
	case sv.wake <- struct{}{}:
	default:
	}
}

// noteMountChange cuts long pauses short, as a disk may have come.
func (sv *supervisor) noteMountChange() {
	sv.mu.Lock()
	defer sv.mu.Unlock()
	for _, r := range sv.missing {
		if r.pause > firstPause {
			r.at, r.pause = r.at.Add(firstPause-r.pause), firstPause
		}
	}
	sv.wakeUp()
}

func (sv *supervisor) noteWorker(worker int, err error) {
	sv.mu.Lock()
	defer sv.mu.Unlock()
	if err != nil {
		sv.complain("cannot hold the daemon", err)
	} else {
		sv.worker = worker
	}
	sv.wakeUp()
}

// complain needs sv.mu.
func (sv *supervisor) complain(message string, err error) {
	if err.Error() != sv.lastError {
		sv.log.Error(message, "error", err)
	}
	sv.lastError = err.Error()
}

// round starts what is due, and says how long the next can wait unless something happens.
func (sv *supervisor) round(ctx context.Context) (isComplete bool, pause time.Duration) {
	table, tableErr := fusefs.Mounts()
	wanted, err := wantedMounts(sv.store)
	sv.mu.Lock()
	defer sv.mu.Unlock()
	if err = errors.Join(tableErr, err); err != nil && ctx.Err() == nil {
		sv.complain("cannot tell what to mount", err)
	}
	if tableErr != nil || sv.worker == 0 {
		return false, firstPause
	}
	pause = longestPause
	if err != nil || sv.isStarting {
		pause = firstPause
	}
	missing := map[string]*retry{}
	for _, order := range wanted {
		at := slices.IndexFunc(table, func(m fusefs.Mounted) bool { return m.Dir == order.Dir })
		if at >= 0 && !table[at].Dead {
			if table[at].PID != sv.worker { // nothing tells of the death of another process
				pause = min(pause, firstPause)
			}
			continue
		}
		if at < 0 && sv.daemon.IsLeftUnmounted(order.Dir) {
			continue
		}
		// A mount in a folder would keep that from being mounted.
		isAwaited := func(outer daemon.Order) bool {
			isUp := func(m fusefs.Mounted) bool { return m.Dir == outer.Dir && !m.Dead }
			return strings.HasPrefix(order.Dir, outer.Dir+"/") && !slices.ContainsFunc(table, isUp)
		}
		if slices.ContainsFunc(wanted, isAwaited) {
			continue
		}
		r := sv.missing[order.Dir]
		if r == nil {
			if r = (&retry{}); at < 0 && !sv.isStarting { // it may be on its way, or its disk about to be unmounted
				r.at = time.Now().Add(firstPause)
			}
		}
		missing[order.Dir] = r
		if wait := time.Until(r.at); wait > 0 {
			pause = min(pause, wait)
		} else if !r.isActive {
			r.isActive = true
			go sv.try(ctx, order, r)
		}
	}
	sv.missing = missing
	return err == nil && len(missing) == 0, pause
}

func (sv *supervisor) try(ctx context.Context, order daemon.Order, r *retry) {
	mounted, err := remount(ctx, sv.store, sv.daemon, order)
	defer sv.wakeUp()
	sv.mu.Lock()
	defer sv.mu.Unlock()
	r.isActive, r.pause = false, min(max(2*r.pause, firstPause), longestPause)
	r.at = time.Now().Add(r.pause)
	if err == nil {
		sv.log.Info(describeMounted(order.Dir, mounted))
	} else if err.Error() != r.cause && ctx.Err() == nil {
		r.cause = err.Error()
		sv.log.Error("cannot mount, and will keep trying", "dir", order.Dir, "error", err)
	}
}

// remount never takes on a folder that is not adopted by now.
func remount(ctx context.Context, s *store.Store, d daemon.Daemon, order daemon.Order) (daemon.Mounted, error) {
	if err := daemon.ClearDead(order.Dir); err != nil {
		return daemon.Mounted{}, err
	}
	if now := realpath.Key(order.Dir); now != order.Dir {
		return daemon.Mounted{}, fmt.Errorf("%s has become a link to %s: put the directory back", order.Dir, now)
	}
	if !order.IsFolder {
		if err := s.MustExist(); err != nil && order.Remote == "" {
			return daemon.Mounted{}, err
		}
		return d.Mount(ctx, order)
	}
	adopted, err := findToRemount(s, order.Dir)
	if err != nil {
		return daemon.Mounted{}, err
	}
	order.Settings = adopted.Settings
	return d.Mount(ctx, order)
}

// remountFolder is what a service of the last release runs, once its program has been replaced by this one.
func (a *app) remountFolder() *cobra.Command {
	return &cobra.Command{
		Use: "mount-folder DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			d, err := daemonOf(s)
			if err == nil {
				_, err = remount(ctx, s, d, daemon.Order{Dir: args[0], IsFolder: true})
			}
			return err
		}),
	}
}

func findToRemount(s *store.Store, dir string) (folder.Adopted, error) {
	adopted, err := folder.Find(s, dir)
	if err != nil && !errors.Is(err, folder.ErrNotAdopted) {
		return adopted, err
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
