package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"tensorfs/fusefs"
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
	if m.order.IsFolder {
		return m.openFolder(ctx, store, isInherited)
	}
	return m.openStore(ctx, store, isInherited)
}

// run returns when the mount has ended, and all is closed.
func (m *mount) run() {
	var working sync.WaitGroup
	working.Go(func() { m.work(m.working) })
	m.server.Wait()
	m.stopWork()
	working.Wait()
	m.close()
}

// end unmounts, or detaches a mount that is busy.
func (m *mount) end(whenBusy func()) error {
	defer m.stopWork()
	m.hurry()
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
	if err := clearDead(order.Dir); err != nil {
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
		m.run()
		ended <- nil
	}()
	// Another mount namespace may keep a mount alive that is gone from ours.
	if err := <-ended; !errors.Is(err, fusefs.ErrNotMounted) {
		return err
	}
	return nil
}
