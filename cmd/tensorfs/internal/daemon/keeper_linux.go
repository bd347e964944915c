package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/fusefs/mounttable"
	"tensorfs/store"
	"tensorfs/store/handover"
)

const (
	// beat is the time between two of a worker's signs of life. After missedBeats it is killed.
	beat        = time.Second
	missedBeats = 10
	// failedStarts workers in a row may end before they have taken up the mounts.
	failedStarts = 60
)

// keeper holds the files of all mounts. It does little, so that little can end it.
type keeper struct {
	Daemon
	// log is written to by goroutines of their own, as its disk may hang, or even wait for a worker.
	log *slog.Logger
	// program is the path that it was started from, and origin the programID that this had then.
	program string
	origin  uint64
	// programCopy is set once a mount has covered that path.
	programCopy *os.File
	// sockets has the files of its listeners, by path.
	sockets map[string]os.FileInfo
	// beats counts the worker's signs of life since the sockets were last looked for.
	beats int
	files handover.Files
	// closing counts the goroutines that close files, which can take long.
	closing sync.WaitGroup
	signals chan os.Signal

	// worker is nil between two workers.
	worker *workerProcess
	// failures counts the workers since the last that has taken up the mounts.
	failures int
	// crashes counts those in a row that have ended by a fault of their own.
	crashes              int
	isToQuit, isHandedOn bool
}

// Keep is the body of a keeper. It returns when its last worker has no mount left, or another keeper has taken over.
func Keep(storeDir string, log *slog.Logger) error {
	nameProcess("tensorfs-keeper")
	program, err := os.Executable()
	if err != nil {
		return err
	}
	k := &keeper{Daemon: Daemon{store: storeDir}, log: log, program: program, origin: programID(program), signals: make(chan os.Signal, 1)}
	signal.Notify(k.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)
	if err := checkStore(storeDir); err != nil {
		return err
	}
	if k.files, err = take(linkFd); err != nil {
		return err
	}
	k.noteSockets()
	for !k.isToQuit && !k.isHandedOn && k.failures <= failedStarts {
		k.turn()
	}
	if !k.isHandedOn {
		k.removeSockets()
		k.stopWorker()
	}
	k.closing.Wait()
	if k.failures > failedStarts {
		return errors.New("no worker can take up the mounts, so they end")
	}
	return nil
}

// checkStore keeps a program whose workers could not use the store from taking the mounts of one that can.
func checkStore(dir string) error {
	s, err := store.Open(dir)
	if err != nil {
		return err
	}
	defer s.Close()
	mounts, err := mounttable.List()
	if slices.ContainsFunc(mounts, func(m mounttable.Mount) bool { return m.Store == dir && m.IsFolder }) {
		return s.MustExist()
	}
	return err
}

// turn sees to it that there is a worker, and waits a beat for something to do.
func (k *keeper) turn() {
	if k.worker == nil {
		time.Sleep(min(time.Duration(max(k.failures-2, 0))*20*time.Millisecond, time.Second/2))
		k.failures++
		command := k.command(k.workersProgram(), WorkerCommand)
		command.Env = append(os.Environ(), fmt.Sprint(crashesVariable, "=", k.crashes))
		var err error
		if k.worker, err = startWorker(command, k.files); err != nil {
			go k.log.Error("cannot start a worker", "error", err)
			if errors.Is(err, unix.EAGAIN) { // it has hung
				k.failures += missedBeats
			}
			return
		}
	}
	w := k.worker
	events := []unix.PollFd{{Fd: int32(w.link), Events: unix.POLLIN}, {Fd: int32(k.files[keeperSocketName]), Events: unix.POLLIN}}
	count, err := unix.Poll(events, int(beat/time.Millisecond))
	if w.isUp && len(k.signals) > 0 {
		_ = w.process.Signal(<-k.signals) // one that has just ended has nothing left to end
	}
	// Beats are counted, and no clock is read, since the whole machine may have been asleep.
	if count == 0 && err == nil {
		w.silence++
	}
	switch isOpen := k.listen(); {
	case k.isToQuit:
	case !isOpen:
		end := k.buryWorker()
		if end.ExitCode() <= 0 || time.Since(w.started) > 2*longestDelay {
			k.crashes = 0
		} else {
			k.crashes++
		}
		go k.log.Warn("the worker has ended, and another takes over", "how", end.String())
	case w.silence >= missedBeats:
		go k.log.Error("the worker does not answer, and is replaced")
		k.buryWorker()
	case events[1].Revents != 0:
		k.receiveCaller()
	case k.beats > 0:
		k.beats = 0
		k.restoreSockets()
	default:
		time.Sleep(2 * time.Millisecond) // a worker that opens many files must not have to wake the keeper for each
	}
}

// workersProgram is this one. A library opens the program's path as it starts, and no
// worker could answer that if a folder had been mounted over it. A copy in memory has no path.
func (k *keeper) workersProgram() string {
	if k.programCopy == nil && k.checkOutsideMounts(k.program) != nil {
		var err error
		if k.programCopy, err = copyThisProgram(); err != nil {
			go k.log.Error("cannot copy the program out of its folder", "error", err)
		}
	}
	if k.programCopy == nil {
		return thisProgram
	}
	return pathOf(k.programCopy)
}

// listen does what the worker has said so far, and reports whether it can say more.
func (k *keeper) listen() (isOpen bool) {
	var dropped, claims []int
	defer func() {
		if len(dropped)+len(claims) > 0 {
			k.close(append(dropped, claims...)) // whoever waits for a claim expects the rest to be closed
		}
	}()
	drop := func(name handover.Name) {
		if file, found := k.files[name]; found && (name.Kind == handover.Claim || name.Kind == handover.MountPoint) {
			claims = append(claims, file)
		} else if found {
			dropped = append(dropped, file)
		}
		delete(k.files, name)
	}
	for {
		m, err := k.worker.link.TryReceive()
		if err != nil {
			return errors.Is(err, unix.EAGAIN)
		}
		switch k.worker.silence = 0; m.Verb {
		case handover.Keep:
			if drop(m.Name); m.File != handover.NoFile {
				k.files[m.Name] = m.File
			} else {
				go k.log.Error("the keeper has too many files open: one will not survive the worker")
			}
		case handover.Drop:
			drop(m.Name)
		case handover.DropMount:
			for _, name := range slices.Collect(maps.Keys(k.files)) {
				if name.Mount == m.Mount {
					drop(name)
				}
			}
		case handover.Alive:
			k.failures, k.worker.isUp = 0, true
			k.beats++
		case handover.Quit:
			k.isToQuit = true
		default:
		}
		if len(dropped) >= 256 { // a worker may never pause
			k.close(dropped)
			dropped = nil
		}
	}
}

func (k *keeper) close(files []int) {
	k.closing.Go(func() {
		for _, file := range files {
			_ = unix.Close(file)
		}
	})
}

// stopWorker lets the worker finish the requests that take only a moment.
func (k *keeper) stopWorker() {
	if k.worker == nil {
		return
	}
	_ = k.worker.link.Say(handover.Stop, 0) // it may have ended
	for start := time.Now(); time.Since(start) < 2*time.Second && k.listen(); {
		time.Sleep(time.Millisecond)
	}
	k.buryWorker()
}

// buryWorker returns how the worker has ended, once it can do nothing more and its last words have been heard.
func (k *keeper) buryWorker() (end *os.ProcessState) {
	end = k.worker.kill()
	k.listen()
	k.worker.link.Close()
	k.worker = nil
	return end
}

// receiveCaller answers a keeper that is to take over, or a command that asks for one.
func (k *keeper) receiveCaller() {
	socket, _, err := unix.Accept4(k.files[keeperSocketName], unix.SOCK_CLOEXEC)
	if err != nil {
		return
	}
	caller := handover.Link(socket)
	defer caller.Close()
	limitWaits(caller, patience)
	m, err := k.awaitMessage(caller)
	switch {
	case err != nil:
		return
	case m.Verb != handover.Restart:
		err = give(caller, m, k.files, k.stopWorker)
	case m.ID != 0 && m.ID != k.origin:
		_, _ = unix.Close(m.File), caller.Say(handover.Refuse, otherProgram)
		return
	default:
		if err = k.restart(os.NewFile(uintptr(m.File), "program")); err == nil {
			_ = caller.Say(handover.Start, 0) // it need not have waited
		} else {
			_ = caller.Say(handover.Refuse, successorFailed)
		}
	}
	if k.isHandedOn = err == nil; err != nil {
		go k.log.Error("another keeper has not taken over", "error", err)
	}
}

// awaitMessage goes on listening to the worker, which would soon have to wait for that.
func (k *keeper) awaitMessage(from handover.Link) (handover.Message, error) {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		m, err := from.TryReceive()
		if !errors.Is(err, unix.EAGAIN) || time.Since(start) > patience {
			return m, err
		}
		k.listen()
	}
}

// restart starts the successor from here, so that it has this keeper's user, limits and control group.
func (k *keeper) restart(program *os.File) error {
	defer program.Close()
	ours, theirs, err := handover.NewLink()
	if err != nil {
		return err
	}
	defer ours.Close()
	successor := k.command(pathOf(program), KeeperCommand)
	successor.Stderr = os.Stderr
	if err := startDetached(successor, theirs); err != nil {
		return err
	}
	limitWaits(ours, patience)
	first, err := k.awaitMessage(ours)
	if err != nil {
		return fmt.Errorf("its program has not answered: %w", err)
	}
	return give(ours, first, k.files, k.stopWorker)
}
