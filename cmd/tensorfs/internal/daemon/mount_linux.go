package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/fusefs"
	"tensorfs/fusefs/mounttable"
	"tensorfs/store/handover"
)

// mount is what an Order has led to.
type mount struct {
	order Order
	// state is nil in the foreground.
	state *handover.State
	log   *slog.Logger

	// ready is closed once either server or err is set, and ended once all has been closed.
	ready, ended chan struct{}
	server       *fusefs.Server
	err          error
	// work runs beside the mount, until that has ended or is detached. close follows.
	work     func(ctx context.Context)
	working  context.Context
	stopWork context.CancelFunc
	close    func()
	// hurry shortens the waits of a mount that is told to end.
	hurry func()

	firstRoundOver chan struct{}
	done, total    atomic.Int64
}

func newMount(order Order, state *handover.State, log *slog.Logger) *mount {
	kind := "mount"
	if order.IsFolder {
		kind = "folder"
	}
	m := &mount{
		order: order, state: state, log: log.With(kind, order.Dir), work: func(context.Context) {}, hurry: func() {},
		ready: make(chan struct{}), ended: make(chan struct{}), firstRoundOver: make(chan struct{}),
	}
	m.working, m.stopWork = context.WithCancel(context.Background())
	return m
}

// open mounts, or with isInherited goes on with the last worker's mount. ctx matters only until it returns.
func (m *mount) open(ctx context.Context, store string, isInherited bool) error {
	open := m.openStore
	if m.order.IsFolder {
		open = m.openFolder
	}
	if err := open(ctx, store, isInherited); err != nil || isInherited {
		return err
	}
	table, _ := mounttable.List() // mounting has just read it
	for _, line := range table {
		if line.Mountpoint == m.order.Dir {
			m.order.Device = deviceOf(line)
		}
	}
	return nil
}

func deviceOf(line mounttable.Mount) uint64 {
	return unix.Mkdev(uint32(line.Major), uint32(line.Minor))
}

// places returns where the mount is now. It may have been moved, bound elsewhere, or detached.
func (m *mount) places() (dirs []string) {
	table, _ := mounttable.List() // without it nothing can be mounted or unmounted
	for _, line := range table {
		if deviceOf(line) == m.order.Device && line.Root == "/" {
			dirs = append(dirs, line.Mountpoint)
		}
	}
	return dirs
}

func (m *mount) isInPlace() bool { return slices.Contains(m.places(), m.order.Dir) }

// run returns when the mount has ended, and all is closed. Its work begins after delay.
func (m *mount) run(delay time.Duration) {
	var working sync.WaitGroup
	working.Go(func() {
		if delay == 0 || sleep(m.working, delay) == nil {
			m.work(m.working)
		}
	})
	m.server.Wait()
	m.stopWork()
	working.Wait()
	m.close()
}

// end unmounts, or detaches a mount that is busy.
func (m *mount) end(whenBusy func()) error {
	defer m.stopWork()
	m.hurry()
	if !m.isInPlace() { // another mount may have its path by now
		return fusefs.ErrNotMounted
	}
	err := m.server.Unmount()
	if errors.Is(err, fusefs.ErrBusy) {
		whenBusy()
		err = m.server.Detach()
	}
	return err
}

func prepareToServe() {
	signal.Ignore(syscall.SIGPIPE) // a mount must outlive the reader of its log
	if os.Getenv("GOMAXPROCS") == "" {
		// Go is slow to take a processor back from a thread that waits for the disk.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	}
}

// Foreground is a mount that this process serves, without a keeper.
type Foreground struct {
	Log *slog.Logger
	// WhenMounted is called once it answers, and WhenBusy if it can only be detached.
	WhenMounted, WhenBusy func()
}

// Serve returns when the mount has ended, and ends it when ctx does.
func (f Foreground) Serve(ctx context.Context, store string, order Order) error {
	prepareToServe()
	if err := ClearDead(order.Dir); err != nil {
		return err
	}
	// A service is to step in only if this process dies.
	undo := LeaveUnmounted(os.Geteuid(), store, order.Dir)
	m := newMount(order, nil, f.Log)
	if err := m.open(ctx, store, false); err != nil {
		undo()
		return err
	}
	_ = os.Chdir("/") // so as not to keep another file system busy
	f.WhenMounted()
	ended := make(chan error, 2)
	defer context.AfterFunc(ctx, func() {
		if err := m.end(f.WhenBusy); err != nil {
			ended <- err
		}
	})()
	go func() {
		m.run(0)
		ended <- nil
	}()
	// Another mount namespace may keep a mount alive that is gone from ours.
	if err := <-ended; !errors.Is(err, fusefs.ErrNotMounted) {
		return err
	}
	return nil
}
