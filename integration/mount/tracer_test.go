//go:build linux

package mount

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// A kill by the clock seldom falls between a change to the disk and its answer. This one always does.

const tracing = "tracing"

// changingCalls are the system calls by which a worker changes a folder, or what its keeper holds.
var changingCalls = []uint64{
	unix.SYS_RENAMEAT2, unix.SYS_RENAMEAT, unix.SYS_UNLINKAT, unix.SYS_LINKAT, unix.SYS_SYMLINKAT, unix.SYS_MKDIRAT,
	unix.SYS_OPENAT, unix.SYS_PWRITEV2, unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_FSYNC,
	unix.SYS_SETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_UTIMENSAT, unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_SENDMSG,
}

// killAfterAChange kills a worker just after one of changingCalls, or when done is closed.
func killAfterAChange(worker int, seed uint64, done <-chan struct{}) error {
	process, err := os.FindProcess(worker)
	if err != nil {
		return err
	}
	defer process.Release()
	// Another process traces, as the runtime here may stop the world while a page fault waits for the worker.
	ended := make(chan error, 1)
	go func() {
		said, err := exec.Command(self, tracing, fmt.Sprint(worker), fmt.Sprint(seed)).CombinedOutput()
		if err != nil {
			err = fmt.Errorf("tracing the worker: %w: %s", err, said)
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		if err == nil && !harness.HasEnded(worker) {
			return errors.New("the worker cannot be traced")
		}
		return err
	case <-done:
		_ = process.Kill() // the tracer may have been first
		return <-ended
	}
}

// The test binary, run as `tracing PID SEED`, is that process. An init function keeps to one thread, as ptrace needs.
func init() {
	if len(os.Args) != 4 || os.Args[1] != tracing {
		return
	}
	worker, _ := strconv.Atoi(os.Args[2])
	seed, _ := strconv.ParseUint(os.Args[3], 10, 64)
	traceAndKill(worker, rand.New(rand.NewPCG(seed, 0)))
	os.Exit(0)
}

// traceAndKill returns when the worker is gone, or at once if this machine forbids tracing.
func traceAndKill(worker int, random *rand.Rand) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", worker))
	for _, entry := range threads {
		thread, _ := strconv.Atoi(entry.Name())
		const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE
		// This fails for a thread that has ended, or that another has brought along.
		if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(thread), 0, options, 0, 0); errno == 0 {
			_ = unix.PtraceInterrupt(thread)
		}
	}
	// A few kinds of call are drawn, so that the frequent ones do not get every kill.
	calls := slices.Clone(changingCalls)
	random.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
	calls = calls[:4]
	// A thread stops on its way into each call and out of it.
	chosen, stopsLeft := 0, 1+random.IntN(2)*random.IntN(12)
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
		case chosen == 0 && isEntering(thread, calls):
			chosen = thread
		case chosen == thread:
			if stopsLeft--; stopsLeft == 0 {
				_ = unix.Kill(worker, unix.SIGKILL) // a traced process keeps its ID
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
