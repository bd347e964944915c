//go:build linux

package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/inuse"
)

// setup is the first line of a worker's input. Each later one is a job, whose leased file comes over a link.
type setup struct {
	// Store and Folder are paths, which as strings JSON would make valid UTF-8.
	Store, Folder []byte
	InBackground  bool
}

// message is a line of a worker's output. The last of a job has Proved or Error.
type message struct {
	Read   int64  `json:",omitempty"`
	Proved bool   `json:",omitempty"`
	Error  string `json:",omitempty"`
	Full   bool   `json:",omitempty"`
}

// workerStorer has another process do the jobs. Starting one costs more than
// a small file, so it goes on to the next job unless it has failed or been killed.
type workerStorer struct {
	folder       *Folder
	inBackground bool
	// running is nil until there is a job.
	running *worker
}

func (s *workerStorer) store(ctx context.Context, j job, lease *inuse.Lease, advance func(int64)) (err error) {
	if s.running == nil {
		if s.running, err = s.folder.startWorker(s.inBackground); err != nil {
			return err
		}
	}
	spare := context.AfterFunc(ctx, s.running.kill)
	last := s.running.do(j, lease, advance)
	if spare() && last.Proved {
		return nil
	}
	err, s.running = s.running.end(), nil
	switch {
	case last.Full:
		return errNoRoom
	case last.Error != "":
		return errors.New(last.Error)
	}
	_ = s.folder.repo.SweepStaging() // or the next write will
	return fmt.Errorf("the process that was storing it has ended early: %w", errors.Join(err, io.ErrUnexpectedEOF))
}

func (s *workerStorer) close() {
	if s.running != nil {
		const patience = 10 * time.Second // one that has been stopped would never end
		defer time.AfterFunc(patience, s.running.kill).Stop()
		_ = s.running.end() // all its jobs are done
	}
}

// worker is a process that calls Work.
type worker struct {
	files   handover.Link
	input   io.Writer
	output  *os.File
	answers *json.Decoder
	kill    func()
	ended   chan error
}

func (f *Folder) startWorker(inBackground bool) (*worker, error) {
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	files, link, err := handover.NewLink()
	if err != nil {
		return nil, errors.Join(err, output.Close(), theirOutput.Close())
	}
	theirFiles := os.NewFile(uintptr(link), "link")
	ctx, kill := context.WithCancel(context.Background())
	w := &worker{files: files, output: output, answers: json.NewDecoder(output), kill: kill, ended: make(chan error, 1)}
	command := exec.CommandContext(ctx, f.worker[0], f.worker[1:]...)
	command.Stdout, command.Stderr = theirOutput, os.Stderr
	// It shares our leases and our claim, and must not outlive us.
	command.ExtraFiles = []*os.File{theirFiles, f.dir.Root, f.dir.Staging}
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	finish := func(outcome error) {
		_, _ = theirOutput.Close(), theirFiles.Close()
		w.ended <- outcome
	}
	if w.input, err = command.StdinPipe(); err != nil {
		finish(err)
		return nil, w.end()
	}
	go func() {
		if inBackground {
			finish(runLowPriority(command))
			return
		}
		runtime.LockOSThread() // Pdeathsig goes by the thread
		defer runtime.UnlockOSThread()
		finish(command.Run())
	}()
	_ = json.NewEncoder(w.input).Encode(setup{[]byte(f.repo.Dir()), []byte(f.path), inBackground}) // or the first job fails too
	return w, nil
}

// do returns the job's last message, which is empty if the worker has given none.
func (w *worker) do(j job, lease *inuse.Lease, advance func(int64)) message {
	if w.files.Send(handover.Message{Verb: handover.Keep, File: int(lease.File.Fd())}) != nil || json.NewEncoder(w.input).Encode(j) != nil {
		w.kill() // it may have said why it takes no job
	}
	for {
		var m message
		if w.answers.Decode(&m) != nil {
			w.kill()
			return message{}
		} else if m.Proved || m.Error != "" {
			return m
		}
		advance(m.Read)
	}
}

// end returns once the process is gone.
func (w *worker) end() error {
	defer w.kill()
	defer w.output.Close()
	w.files.Close()
	return <-w.ended
}

// niceness is how much lower the priority is in the background. It leaves a ninth of the usual weight.
const niceness = 10

// runLowPriority lowers the priority of its own thread, which the command inherits.
// The thread stays locked, and so ends with the goroutine.
func runLowPriority(command *exec.Cmd) error {
	const ofThread, lowestBestEffort = 1, 2<<13 | 7
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() { // the first thread never ends, and stands for the process
		defer runtime.UnlockOSThread()
		result := make(chan error)
		go func() { result <- runLowPriority(command) }()
		return <-result
	}
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, unix.Gettid()); err == nil {
		_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), 20-priority+niceness) // the first call counts down from 20
	}
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, ofThread, uintptr(unix.Gettid()), lowestBestEffort)
	return command.Run()
}

// Work is the body of the program that Options.Worker names. It does jobs until one fails or none is left, and reports on stdout.
func Work(ctx context.Context) error {
	output := json.NewEncoder(os.Stdout)
	if err := work(ctx, func(m message) { _ = output.Encode(m) }); err != nil {
		return output.Encode(message{Error: err.Error(), Full: disk.IsFull(err)})
	}
	return nil
}

func work(ctx context.Context, say func(message)) error {
	input := json.NewDecoder(os.Stdin)
	var s setup
	if err := input.Decode(&s); err != nil {
		return err
	}
	// Where the scheduler groups processes by session, their own niceness counts only within that, so the two do not add up.
	if session, _ := unix.Getsid(0); s.InBackground && session == os.Getpid() {
		_ = os.WriteFile("/proc/self/autogroup", []byte(strconv.Itoa(niceness)), 0) // many kernels lack it
	}
	r, err := repo.Open(string(s.Store), nil)
	if err != nil {
		return err
	}
	defer r.Close()
	dir, err := backing.Inherit(os.NewFile(4, string(s.Folder)), os.NewFile(5, backing.StagingName))
	if err != nil {
		return err
	}
	local := &localStorer{repo: r, finder: &finder{dir: dir, reader: read.Local(r)}}
	for {
		sent, err := handover.Link(3).Receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var j job
		if err := input.Decode(&j); err != nil {
			return err
		}
		lease, err := inuse.LeaseOn(os.NewFile(uintptr(sent.File), j.Record.FullPath()))
		if err != nil {
			return err
		}
		err = local.store(ctx, j, lease, func(size int64) { say(message{Read: size}) })
		// Before the answer, on which our parent goes on with the same lease.
		if lease.Leave(); err != nil {
			return err
		}
		say(message{Proved: true})
	}
}
