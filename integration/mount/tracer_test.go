//go:build linux

package mount

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A kill by the clock seldom falls between a change to the disk and its answer. An ambush always does.

const tracing = "tracing"

// changingCalls are the system calls by which a worker changes a folder, or what its keeper holds.
var changingCalls = []uint64{
	unix.SYS_RENAMEAT2, unix.SYS_RENAMEAT, unix.SYS_UNLINKAT, unix.SYS_LINKAT, unix.SYS_SYMLINKAT, unix.SYS_MKDIRAT,
	unix.SYS_OPENAT, unix.SYS_PWRITEV2, unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_FSYNC,
	unix.SYS_SETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_UTIMENSAT, unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_SENDMSG,
}

// ambush says when a worker is to be killed: as one of its threads returns from one of Calls.
type ambush struct {
	Worker int
	Calls  []uint64
	// Skip is the number of those that pass first, and Further that of any calls which the thread may make after it.
	Skip, Further int
}

// lay returns once the worker is being watched. sprung is closed when it has been killed, or after lift.
// Another process traces, as the runtime here may stop the world while a page fault waits for the worker.
func (a ambush) lay() (sprung <-chan struct{}, lift func() (hasKilled bool), err error) {
	plan, _ := json.Marshal(a) // it has only numbers
	tracer := exec.Command(self, tracing, string(plan))
	stdout, err := tracer.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	if err := tracer.Start(); err != nil {
		return nil, nil, err
	}
	lines, ended, hasKilled := bufio.NewScanner(stdout), make(chan struct{}), false
	if lines.Scan(); lines.Text() != tracing {
		end(tracer)
		return nil, nil, fmt.Errorf("cannot trace the worker: %s", lines.Text())
	}
	go func() {
		hasKilled = lines.Scan()
		_ = tracer.Wait() // it may have been killed
		close(ended)
	}()
	return ended, func() bool {
		_ = tracer.Process.Kill() // it may have ended
		<-ended
		return hasKilled
	}, nil
}

// The test binary, run as `tracing AMBUSH`, is that process. An init function keeps to one thread, as ptrace needs.
func init() {
	var a ambush
	if len(os.Args) != 3 || os.Args[1] != tracing || json.Unmarshal([]byte(os.Args[2]), &a) != nil {
		return
	}
	if err := seize(a.Worker); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println(tracing)
	a.watch()
	os.Exit(0)
}

// seize stops each thread of a process. It fails only if it gets none, as some end, and some come along with others.
func seize(pid int) error {
	const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	seized := 0
	for _, entry := range threads {
		thread, _ := strconv.Atoi(entry.Name())
		if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(thread), 0, options, 0, 0); errno != 0 {
			err = errno
		} else if unix.PtraceInterrupt(thread) == nil {
			seized++
		}
	}
	if seized > 0 {
		return nil
	}
	return err
}

// watch returns when the worker is gone.
func (a ambush) watch() {
	// A thread stops on its way into each call and out of it.
	chosen, stopsLeft := 0, 1+2*a.Further
	for {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if errors.Is(err, unix.ECHILD) {
			return
		} else if err != nil || !status.Stopped() {
			continue
		}
		signal := 0
		switch isEvent := status>>16 != 0; {
		case isEvent:
		case status.StopSignal() != unix.SIGTRAP|0x80:
			signal = int(status.StopSignal())
		case chosen == 0 && isEntering(thread, a.Calls):
			if a.Skip--; a.Skip < 0 {
				chosen = thread
			}
		case chosen == thread:
			if stopsLeft--; stopsLeft == 0 {
				fmt.Println("killing")
				_ = unix.Kill(a.Worker, unix.SIGKILL) // a traced process keeps its ID
			}
		}
		_ = unix.PtraceSyscall(thread, signal) // it may have been killed
	}
}

// isEntering reports whether a stopped thread is about to make one of calls. Of opens, only those that create count.
func isEntering(thread int, calls []uint64) bool {
	var info struct {
		op        uint8
		_         [23]byte
		call      uint64
		arguments [6]uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	return errno == 0 && info.op == unix.PTRACE_SYSCALL_INFO_ENTRY && slices.Contains(calls, info.call) &&
		(info.call != unix.SYS_OPENAT || info.arguments[2]&unix.O_CREAT != 0)
}
