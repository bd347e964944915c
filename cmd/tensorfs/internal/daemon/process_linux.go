package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"tensorfs/store/handover"
)

// workerProcess is a worker as its keeper sees it.
type workerProcess struct {
	process *os.Process
	link    handover.Link
	ended   chan *os.ProcessState
	started time.Time
	// isUp is set once it has taken up the mounts. silence counts the beats since its last word.
	isUp    bool
	silence int
}

func startWorker(command *exec.Cmd, files handover.Files) (*workerProcess, error) {
	ours, theirs, err := handover.NewLink()
	if err != nil {
		return nil, err
	}
	command.Stderr = os.Stderr
	if err := startWith(command, theirs); err != nil {
		ours.Close()
		return nil, err
	}
	w := &workerProcess{process: command.Process, link: ours, ended: make(chan *os.ProcessState, 1), started: time.Now()}
	go func() {
		_ = command.Wait()
		w.ended <- command.ProcessState
	}()
	limitWaits(ours, missedBeats*beat)
	if _, err = ours.Receive(); err == nil {
		err = ours.SendFiles(files)
	}
	if err != nil {
		defer ours.Close()
		return nil, fmt.Errorf("%w (%s)", err, w.kill())
	}
	return w, nil
}

// kill returns how the worker has ended, if that is known yet. It waits for a write that the disk still has, which must not land after the next worker's.
func (w *workerProcess) kill() (end *os.ProcessState) {
	_ = w.process.Kill() // it may have ended
	for {
		select {
		case end := <-w.ended:
			return end
		case <-time.After(100 * time.Millisecond):
		}
		// A thread that has made a request of the daemon's own mount ends only when the next worker has answered.
		isStillActive := func(t thread) bool { return t.state != 'Z' && t.waitsIn != "request_wait_answer" }
		if !slices.ContainsFunc(threadsOf(w.process.Pid), isStillActive) {
			return nil
		}
	}
}

type thread struct {
	// state is as ps gives it, and waitsIn a function of the kernel.
	state   byte
	waitsIn string
}

func threadsOf(process int) (threads []thread) {
	dirs, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", process)) // the pattern is valid
	for _, dir := range dirs {
		t := threadAt(dir)
		function, _ := os.ReadFile(dir + "/wchan")
		if t.waitsIn = string(function); t.state != 0 {
			threads = append(threads, t)
		}
	}
	return threads
}

// threadAt gives only the state, which is 0 for one that has ended.
func threadAt(dir string) (t thread) {
	stat, _ := os.ReadFile(dir + "/stat")
	if afterName := bytes.LastIndexByte(stat, ')') + 2; afterName < len(stat) {
		t.state = stat[afterName]
	}
	return t
}

// pathOf is one by which a child can run an open program.
func pathOf(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

func copyThisProgram() (*os.File, error) {
	program, err := os.Open(thisProgram)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	memory, err := handover.NewMemory("program")
	if err != nil {
		return nil, err
	}
	if _, err := memory.ReadFrom(program); err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return memory, nil
}
