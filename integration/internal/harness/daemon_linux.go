package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	keeperName = "tensorfs-keeper"
	// workerAttribute is on the top directory of each mount.
	workerAttribute = "user.tensorfs.pid"
)

// Daemon is what serves mounts in the background: a keeper with its worker, or the single process of an old release.
type Daemon struct {
	// Pid is the process that served when the daemon was found. See WorkerAt.
	Pid int
	// Keeper is 0 if there is none.
	Keeper int
	t      testing.TB
	// top is the keeper, or the single process. It cannot be mistaken for a later one with its ID.
	top     *os.Process
	log     string
	sockets []string
}

// ReportedDaemon returns the daemon that adopt or mount --daemon has named.
func ReportedDaemon(t testing.TB, report string) *Daemon {
	t.Helper()
	match := regexp.MustCompile(`by process (\d+)`).FindStringSubmatch(report)
	if match == nil {
		t.Fatalf("no process is named in %q", report)
	}
	worker, _ := strconv.Atoi(match[1])
	return DaemonOf(t, worker)
}

// DaemonOf returns the daemon that a worker belongs to.
func DaemonOf(t testing.TB, worker int) *Daemon {
	d, top := &Daemon{Pid: worker, t: t}, worker
	if parent := describe(worker).parent; describe(parent).name == keeperName {
		d.Keeper, d.sockets, top = parent, SocketsOf(parent), parent
		d.log, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/2", parent))
	}
	d.top, _ = os.FindProcess(top) // it never fails on Linux
	return d
}

// WorkerAt asks the mount on dir who serves it. Between two workers, it waits for the second.
func WorkerAt(dir string) (int, error) {
	value := make([]byte, 32)
	size, err := syscall.Getxattr(dir, workerAttribute, value)
	if err != nil {
		return 0, fmt.Errorf("asking %s for its worker: %w", dir, err)
	}
	return strconv.Atoi(strings.TrimSpace(string(value[:size])))
}

// Kill ends all of the daemon at once, which leaves dead mounts behind. The daemon may have ended already.
func (d *Daemon) Kill() {
	d.t.Helper()
	// A keeper that runs would start another worker, and a worker that loses its keeper would tidy up.
	if d.top.Signal(syscall.SIGSTOP) != nil {
		return
	}
	d.await("stops", func() bool { return describe(d.top.Pid).state == 'T' || HasEnded(d.top.Pid) })
	var workers []int
	if d.Keeper != 0 {
		workers = childrenOf(d.Keeper)
	}
	for _, worker := range workers {
		_ = syscall.Kill(worker, syscall.SIGKILL) // its ID is taken for as long as the keeper is stopped
	}
	_ = d.top.Kill()
	for _, pid := range append(workers, d.top.Pid) {
		d.await("ends", func() bool { return HasEnded(pid) })
	}
}

// End is Kill for the end of a test, which fails if a worker has crashed: the keeper hides that from everyone else.
func (d *Daemon) End() {
	d.t.Helper()
	d.Kill()
	for _, socket := range d.sockets {
		_ = os.Remove(socket) // a daemon that has ended by itself has done that
	}
	if crash := regexp.MustCompile(`(?ms)^(panic|fatal error): .*`).FindString(d.Log()); crash != "" {
		d.t.Errorf("the daemon's log has\n%.4000s", crash)
	}
}

// Log returns what keepers and workers have logged.
func (d *Daemon) Log() string {
	text, _ := os.ReadFile(d.log)
	return string(text)
}

// Wait returns once the daemon has ended by itself.
func (d *Daemon) Wait() {
	d.t.Helper()
	d.await("ends", func() bool { return HasEnded(d.top.Pid) && HasEnded(d.Pid) })
}

func (d *Daemon) await(what string, done func() bool) {
	d.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			d.t.Fatalf("gave up waiting until the daemon %s (process %d)", what, d.top.Pid)
		}
	}
}

// HasEnded is also true of a zombie, as a daemon is not ours to reap.
func HasEnded(pid int) bool {
	p := describe(pid)
	return p.state == 0 || p.state == 'Z' && p.threads == 1
}

// SocketsOf returns the addresses of the Unix sockets on which processes listen.
func SocketsOf(pids ...int) (addresses []string) {
	owned := map[string]bool{}
	for _, pid := range pids {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, link := range links {
			target, _ := os.Readlink(link)
			owned[target] = true
		}
	}
	const listening = "00010000"
	table, _ := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) == 8 && fields[3] == listening && owned["socket:["+fields[6]+"]"] {
			addresses = append(addresses, fields[7])
		}
	}
	return addresses
}

type process struct {
	name            string
	state           byte
	parent, threads int
}

// describe returns the zero value for a process that is gone.
func describe(pid int) (p process) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); key {
		case "Name":
			p.name = value
		case "State":
			p.state = value[0]
		case "PPid":
			p.parent, _ = strconv.Atoi(value)
		case "Threads":
			p.threads, _ = strconv.Atoi(value)
		}
	}
	return p
}

func childrenOf(parent int) (children []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && describe(pid).parent == parent {
			children = append(children, pid)
		}
	}
	return children
}
