//go:build linux

package adopt

import (
	"bytes"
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

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/prove"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/volume"
)

// job is the long part of absorbing: to store a file, stage its stub, commit its item and prove it.
type job struct {
	// Store is a path, which as a string JSON would make valid UTF-8.
	Store  []byte
	Staged string
	Record *stub.Metadata
	// Floor is the free space of the store's disk at which it gives up.
	Floor int64
	// Background lowers the worker's priority.
	Background bool
}

// message is a line of a worker's output. The last has Proved or Error.
type message struct {
	Read   int64  `json:",omitempty"`
	Proved bool   `json:",omitempty"`
	Error  string `json:",omitempty"`
	Full   bool   `json:",omitempty"`
}

func (j job) run(ctx context.Context, r *repo.Repo, dir *backing.Dir, lease *inuse.Lease, advance func(int64)) error {
	r = r.Until(ctx)
	layout, err := j.commit(ctx, r, dir, lease, advance)
	if err != nil {
		return err
	}
	defer advance(j.Record.Size)
	return proveStored(ctx, r, layout, lease)
}

// proveStored succeeds only if the leased file can be deleted, as the store has it under layout, with parity.
func proveStored(ctx context.Context, r *repo.Repo, layout object.ID, lease *inuse.Lease) error {
	if err := check.Protect(ctx, r, layout); err != nil {
		return err
	}
	extent, err := volume.ExtentOf(r.Dir())
	if err != nil {
		return err
	}
	return r.WithoutGC(func() error {
		stored, err := read.NewChecker(r).Listing(layout)
		if err != nil {
			return err
		}
		return prove.File(ctx, r, extent, stored, 0, lease)
	})
}

func (j job) commit(ctx context.Context, r *repo.Repo, dir *backing.Dir, lease *inuse.Lease, advance func(int64)) (layout object.ID, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	input := (&finder{dir: dir, reader: read.Local(r)}).input(string(j.Record.Path), lease.File, j.Record.Size)
	b, err := batch.Begin(r)
	if err != nil {
		return layout, err
	}
	defer b.Close()
	input.Advance = func(size int64) {
		advance(size)
		if !lease.Intact() {
			stop(errChanged)
		} else if volume.Free(r.Dir()) < j.Floor {
			stop(errNoRoom)
		}
	}
	version, err := add.Store(ctx, b, input)
	if ctx.Err() != nil {
		return layout, context.Cause(ctx)
	} else if err != nil {
		return layout, err
	}
	a := &absorbed{stub: stub.New(version.Layout), Metadata: j.Record}
	link, err := dir.Link(j.Staged, a.stub.Target(), stubAttr(j.Record))
	if err != nil {
		return layout, err
	}
	a.link = link.ID
	return version.Layout, b.Commit(func(commit *journal.Record) error {
		commit.Items = []journal.Item{a.item()}
		return nil
	})
}

// runJob succeeds only if the file has been proved.
func (f *Folder) runJob(ctx context.Context, j job, lease *inuse.Lease, advance func(int64)) error {
	if f.worker == nil {
		return j.run(ctx, f.repo, f.dir, lease, advance)
	}
	request, err := json.Marshal(j)
	if err != nil {
		return err
	}
	output, writeEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	worker := exec.CommandContext(ctx, f.worker[0], f.worker[1:]...)
	worker.Stdin, worker.Stdout, worker.Stderr = bytes.NewReader(request), writeEnd, os.Stderr
	// It shares our lease and our claim, and must not outlive us.
	worker.ExtraFiles = []*os.File{lease.File, f.dir.Root, f.dir.Staging}
	worker.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	ended := make(chan error, 1)
	go func() {
		defer writeEnd.Close()
		if j.Background {
			ended <- runLowPriority(worker)
			return
		}
		runtime.LockOSThread() // Pdeathsig goes by the thread
		defer runtime.UnlockOSThread()
		ended <- worker.Run()
	}()
	var last message
	for lines := json.NewDecoder(output); ; advance(last.Read) {
		var next message
		if lines.Decode(&next) != nil {
			break
		}
		last = next
	}
	switch err := <-ended; {
	case last.Full:
		return errNoRoom
	case last.Error != "":
		return errors.New(last.Error)
	case err != nil || !last.Proved:
		_ = f.repo.SweepStaging() // or the next write will
		return fmt.Errorf("the process that was storing it has ended early: %w", errors.Join(err, io.ErrUnexpectedEOF))
	}
	return nil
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

// Work is the body of the program that Options.Worker names. It does one job, and reports on stdout.
func Work(ctx context.Context) error {
	output := json.NewEncoder(os.Stdout)
	err := work(ctx, func(size int64) { _ = output.Encode(message{Read: size}) })
	if err != nil {
		return output.Encode(message{Error: err.Error(), Full: disk.IsFull(err)})
	}
	return output.Encode(message{Proved: true})
}

func work(ctx context.Context, advance func(int64)) error {
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return err
	}
	// Where the scheduler groups processes by session, their own niceness counts only within that, so the two do not add up.
	if session, _ := unix.Getsid(0); j.Background && session == os.Getpid() {
		_ = os.WriteFile("/proc/self/autogroup", []byte(strconv.Itoa(niceness)), 0) // many kernels lack it
	}
	r, err := repo.Open(string(j.Store), nil)
	if err != nil {
		return err
	}
	defer r.Close()
	dir, err := backing.Inherit(os.NewFile(4, j.Record.Folder), os.NewFile(5, backing.StagingName))
	if err != nil {
		return err
	}
	// The lease is our parent's too, so it is never closed here.
	lease, err := inuse.LeaseOn(os.NewFile(3, j.Record.FullPath()))
	if err != nil {
		return err
	}
	return j.run(ctx, r, dir, lease, advance)
}
