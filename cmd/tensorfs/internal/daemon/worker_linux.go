package daemon

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/fusefs"
	"tensorfs/store/handover"
)

const (
	// A mount that suspectResumes workers have failed to take up comes after the others, and after fatalResumes it ends.
	suspectResumes = 3
	fatalResumes   = 20

	// crashesVariable tells a worker how many in a row have crashed before it. After harmlessCrashes
	// it puts off absorbing and the like, which may be the cause, for up to longestDelay.
	crashesVariable = "_TENSORFS_CRASHES"
	harmlessCrashes = 5
	longestDelay    = 5 * time.Minute
)

func workDelay(crashes int) time.Duration {
	if crashes <= harmlessCrashes {
		return 0
	}
	return min(time.Second<<min(crashes-harmlessCrashes, 16), longestDelay)
}

// worker serves all mounts, and takes commands.
type worker struct {
	store   string
	keeper  handover.Link
	log     *slog.Logger
	crashes int
	// resumed is closed once all inherited mounts have been taken up.
	resumed chan struct{}
	// exit gets the outcome of Work.
	exit chan error

	mu     sync.Mutex
	mounts map[*mount]struct{}
	// users counts the mounts and connections. Once isQuitting is set there are no more.
	users      int
	isQuitting bool
	// holders are told of the end of each mount.
	holders map[chan struct{}]struct{}
}

// Work is the body of a worker. The process must end when it returns.
func Work(store string, log *slog.Logger) error {
	nameProcess("tensorfs")
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	prepareToServe()
	syscall.Umask(0) // a folder needs that, and no other mount is to depend on whether there is one
	syscall.CloseOnExec(linkFd)
	w := &worker{
		store: store, keeper: linkFd, log: log, resumed: make(chan struct{}), exit: make(chan error, 1),
		mounts: map[*mount]struct{}{}, holders: map[chan struct{}]struct{}{},
	}
	w.crashes, _ = strconv.Atoi(os.Getenv(crashesVariable))
	files, err := w.keeper.AskForFiles()
	if err != nil {
		return err
	}
	listener, err := takeListener(files)
	if err != nil {
		return err
	}
	go w.followKeeper(listener)
	w.resumeAll(handover.Inherit(w.keeper, files))
	go w.acceptCommands(listener)
	go w.watch()
	go watchKeeper()
	for {
		select {
		case err := <-w.exit:
			return err
		case <-signals:
			go w.obeySignal()
		}
	}
}

// takeListener leaves only the files of mounts.
func takeListener(files handover.Files) (net.Listener, error) {
	_ = unix.Close(files[keeperSocketName])
	socket := os.NewFile(uintptr(files[commandSocketName]), "commands")
	defer socket.Close()
	delete(files, keeperSocketName)
	delete(files, commandSocketName)
	return net.FileListener(socket)
}

// followKeeper ends the worker when its keeper says so, or is gone.
func (w *worker) followKeeper(listener net.Listener) {
	_, err := w.keeper.Receive()
	_ = listener.Close()
	if err == nil {
		w.leave(nil)
		return
	}
	w.fenceAll()
	w.finish(errors.New("the keeper has died, and the mounts end with it"))
}

// leave hands the mounts to the next worker.
func (w *worker) leave(cause error) {
	var pausing sync.WaitGroup
	for _, m := range w.serving() {
		pausing.Go(func() { m.server.Pause(100 * time.Millisecond) })
	}
	pausing.Wait()
	w.finish(cause)
}

func (w *worker) finish(outcome error) {
	select {
	case w.exit <- outcome:
	default:
	}
}

// obeySignal ends the mounts, unless a service would only make them again.
func (w *worker) obeySignal() {
	if d, err := For(w.store); err == nil && d.HasService() {
		w.leave(nil)
		return
	}
	w.endAll()
}

// endAll returns once each mount has ended, or has been detached and has had time for its last commit.
func (w *worker) endAll() {
	<-w.resumed
	var ending sync.WaitGroup
	for _, m := range w.serving() {
		ending.Go(func() {
			err := m.end(func() { m.log.Warn("it is busy, so it is detached, and ends when its last file is closed") })
			if err != nil && !errors.Is(err, fusefs.ErrNotMounted) {
				m.log.Error("cannot unmount", "error", err)
			}
			select {
			case <-m.ended:
			case <-time.After(15 * time.Second):
			}
		})
	}
	ending.Wait()
}

func (w *worker) all() []*mount {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.mounts))
}

// serving returns the mounts that have a server.
func (w *worker) serving() []*mount {
	return slices.DeleteFunc(w.all(), func(m *mount) bool { return !isClosed(m.ready) || m.err != nil })
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// addUsers has the daemon quit when it has none. It reports whether it goes on.
func (w *worker) addUsers(change int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.users += change; w.users == 0 && !w.isQuitting {
		w.isQuitting = true
		_ = w.keeper.Say(handover.Quit, 0) // it answers with Stop
	}
	return !w.isQuitting
}

// add needs w.mu.
func (w *worker) add(m *mount) {
	w.mounts[m] = struct{}{}
	w.users++
}

// serve follows open, which has returned err, and returns when the mount is over.
func (w *worker) serve(m *mount, err error) {
	if m.err = err; err == nil {
		close(m.ready)
		m.run(workDelay(w.crashes))
	}
	m.state.End()
	w.mu.Lock()
	delete(w.mounts, m)
	for holder := range w.holders {
		select {
		case holder <- struct{}{}:
		default:
		}
	}
	w.mu.Unlock()
	if err != nil {
		close(m.ready)
	}
	close(m.ended)
	w.addUsers(-1)
}

// begin returns the mount for an order. If the directory has one already, that is returned, and isNew is false.
func (w *worker) begin(order Order, isInTheWay func(*mount) bool) (m *mount, isNew bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for m := range w.mounts {
		if m.order.Dir == order.Dir && isInTheWay(m) {
			return m, false, nil
		}
	}
	state, err := handover.NewState(w.keeper, rand.Uint64()|1)
	if err != nil {
		return nil, false, err
	}
	m = newMount(order, state, w.log)
	w.add(m)
	return m, true, nil
}

// keepOrder makes a mount one that the next worker takes up.
func keepOrder(state *handover.State, order Order) {
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(order) // it has only plain fields
	state.Put(handover.Order, 0, encoded.Bytes())
}

// resumeAll enters the mounts at once, and takes them up side by side.
func (w *worker) resumeAll(states map[uint64]*handover.State) {
	var trusted, all sync.WaitGroup
	var suspects sync.Mutex
	w.mu.Lock()
	defer w.mu.Unlock()
	trusted.Add(1)
	defer trusted.Done()
	for _, state := range states {
		var order Order
		if state.Load() != nil || gob.NewDecoder(bytes.NewReader(state.Record(handover.Order, 0))).Decode(&order) != nil {
			state.End() // it was yet to be mounted, and its client asks again
			continue
		}
		m := newMount(order, state, w.log)
		w.add(m)
		if tries := state.Record(handover.Resumes, 0).Fields().Uint(); tries < suspectResumes {
			trusted.Go(func() { w.resume(m, tries) })
		} else {
			all.Go(func() {
				trusted.Wait()
				suspects.Lock()
				defer suspects.Unlock()
				w.resume(m, tries)
			})
		}
	}
	go func() {
		trusted.Wait()
		all.Wait()
		close(w.resumed)
		_ = w.keeper.Say(handover.Alive, 0) // followKeeper finds out if it is gone
	}()
}

func (w *worker) resume(m *mount, tries uint64) {
	if tries >= fatalResumes {
		m.log.Error("no worker can take up the mount, so it ends")
		go w.serve(m, errWorkerGone)
		<-m.ready
		return
	}
	count := func(more uint64) { m.state.Put(handover.Resumes, 0, handover.Record{}.Uint(tries+more)) }
	count(1)
	hang := time.AfterFunc(hungBeats*beat, func() {
		if !handover.IsWaitingForLock() {
			count(fatalResumes / 2)
			w.leave(errors.New("taking up " + m.order.Dir + " hangs"))
		}
	})
	defer hang.Stop()
	if err := m.open(context.Background(), w.store, true); err != nil {
		// The cause may pass, and only a new worker gets the mount's files again.
		time.Sleep(time.Second)
		w.leave(fmt.Errorf("cannot take up %s: %w", m.order.Dir, err))
		select {}
	}
	m.state.Delete(handover.Resumes, 0)
	m.state.Settle()
	go w.serve(m, nil)
	<-m.ready
}
