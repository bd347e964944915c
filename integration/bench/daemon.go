//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// daemonMount is a mount that the store's daemon serves.
type daemonMount struct {
	adoption
	dir string
	// startup is the time until it answered, and ran what its command took.
	startup time.Duration
	ran     cost
	// worker is the first one.
	worker, keeper int
}

// inDaemon runs a command that has the daemon mount dir.
func (a adoption) inDaemon(dir string, args ...string) *daemonMount {
	m, command := &daemonMount{adoption: a, dir: dir}, a.as.runs(a.onStore(a.store, args...))
	command.Env = append(os.Environ(), "XDG_STATE_HOME="+a.newDirOf(a.as))
	start, ended, answered := time.Now(), make(chan struct{}), make(chan time.Duration, 1)
	go func() {
		for !answers(dir) {
			select {
			case <-ended:
				return
			case <-time.After(200 * time.Microsecond):
			}
		}
		answered <- time.Since(start)
	}()
	defer close(ended)
	m.ran = run(command)
	m.startup = <-answered
	m.worker = must(strconv.Atoi(regexp.MustCompile(`by process (\d+)`).FindStringSubmatch(m.ran.output)[1]))
	m.keeper = statusOf(m.worker, "PPid")
	return m
}

// statusOf returns a number of /proc/PID/status.
func statusOf(pid int, field string) (number int) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "\n"+field+":")
	must(fmt.Sscan(rest, &number))
	return number
}

// mebibytes adds up a field of the keeper and the first worker. What they share counts twice.
func (m *daemonMount) mebibytes(field string) float64 {
	return float64(statusOf(m.keeper, field)+statusOf(m.worker, field)) / 1024
}

func (m *daemonMount) peakMiB() float64 { return m.mebibytes("VmHWM") }

func (m *daemonMount) unmount() {
	if m.as.runs(m.onStore(m.store, "unmount", m.dir)).Run() != nil { // as after Ctrl-C
		_ = unix.Unmount(m.dir, unix.MNT_DETACH)
	}
}

// stop ends the daemon's last mount, so that the next one finds nothing cached.
func (m *daemonMount) stop() {
	m.unmount()
	for deadline := time.Now().Add(time.Minute); !harness.HasEnded(m.keeper); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			check(fmt.Errorf("process %d outlives its last mount, %s", m.keeper, m.dir))
		}
	}
}

func measureDaemon(b *bench) []*table {
	const folders, files = 5, 2_000
	memory, pauses := newTable("keeper and worker, MiB"), newTable("pause, ms")
	a := b.newAdoption(root)
	var mounts []*daemonMount
	for i := range folders {
		dir := b.newRun(files, filesInEach)
		m := a.inDaemon(dir, "adopt", dir, "--no-service", "--settle=0s")
		if mounts = append(mounts, m); i == 0 {
			defer m.stop()
		} else {
			defer m.unmount()
		}
	}
	first := mounts[0]
	note := func(row string) {
		memory.add(row, "RSS", first.mebibytes("VmRSS"))
		memory.add(row, "peak RSS", first.peakMiB())
	}
	note("five folders adopted")
	for _, m := range mounts {
		eachFile(m.dir, func(path string, _ int64) { must(os.ReadFile(path)) })
	}
	note("every file read")

	for _, m := range mounts {
		for step := range historyCheckpoints {
			defer must(os.Open(filepath.Join(m.dir, fmt.Sprint("checkpoint-", step), weightsFile))).Close()
		}
	}
	for range 2 * b.runs {
		const column = "five folders, with 10,000 files known and 20 open"
		pauses.add("kill -9 of the worker", column, longestPause(first.dir, func() {
			check(syscall.Kill(must(harness.WorkerAt(first.dir)), syscall.SIGKILL))
		}))
		pauses.add("service restart", column, longestPause(first.dir, func() { run(b.onStore(a.store, "service", "restart")) }))
	}
	return []*table{memory, pauses}
}

// longestPause returns the most milliseconds that a request waits while the worker of dir is replaced.
func longestPause(dir string, replace func()) float64 {
	time.Sleep(time.Second) // the worker scans its folders as it starts
	old := must(harness.WorkerAt(dir))
	var longest time.Duration
	failed := make(chan error, 1)
	go func() {
		var err error
		for worker := old; worker == old && err == nil; time.Sleep(200 * time.Microsecond) {
			start := time.Now()
			worker, err = harness.WorkerAt(dir)
			longest = max(longest, time.Since(start))
		}
		failed <- err
	}()
	replace()
	check(<-failed)
	return longest.Seconds() * 1000
}
