//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	megabyte = 1e6
	mebibyte = 1 << 20
)

// An account is a user and group ID.
type account uint32

const (
	root   account = 0
	nobody account = 65534
)

func (b *bench) command(name string, args ...string) *exec.Cmd {
	return exec.CommandContext(b.ctx, name, args...)
}

func (b *bench) build(program, pkg string) *exec.Cmd {
	return b.command("go", "build", "-buildvcs=false", "-o", program, pkg)
}

func (b *bench) child(name string, args ...string) *exec.Cmd {
	return b.command(b.self, append([]string{name}, args...)...)
}

func (b *bench) python(script string, args ...string) *exec.Cmd {
	return b.command("python", append([]string{filepath.Join("integration", "bench", script)}, args...)...)
}

// onStore returns a tensorfs command.
func (b *bench) onStore(store string, args ...string) *exec.Cmd {
	return b.command(b.tensorfs, append([]string{"--store", store}, args...)...)
}

func (a account) runs(command *exec.Cmd) *exec.Cmd {
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(a), Gid: uint32(a)}}
	return command
}

// cost is what a finished process took.
type cost struct {
	seconds, cpuSeconds, peakMiB float64
	output                       string
}

func costOf(command *exec.Cmd) cost {
	state := command.ProcessState
	return cost{
		cpuSeconds: (state.UserTime() + state.SystemTime()).Seconds(),
		peakMiB:    float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024,
	}
}

// run runs a command that must succeed.
func run(command *exec.Cmd) cost {
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	start := time.Now()
	if err := command.Run(); err != nil {
		check(fmt.Errorf("%v: %w\n%s", command, err, &stderr))
	}
	c := costOf(command)
	c.seconds, c.output = time.Since(start).Seconds(), stdout.String()
	return c
}

// mount is a file system served by a process in the foreground.
type mount struct {
	dir     string
	daemon  *exec.Cmd
	ended   chan struct{}
	startup time.Duration
}

// mount starts the daemon that serve returns, and waits until it answers.
func (b *bench) mount(as account, serve func(dir string) *exec.Cmd) *mount {
	dir := b.newDirOf(as)
	m := &mount{dir: dir, daemon: as.runs(serve(dir)), ended: make(chan struct{})}
	var stderr strings.Builder
	m.daemon.Stderr = &stderr
	start := time.Now()
	check(m.daemon.Start())
	go func() {
		_ = m.daemon.Wait() // some peers end every mount with an error
		close(m.ended)
	}()
	for !answers(dir) {
		select {
		case <-m.ended:
			check(fmt.Errorf("%v ended: %s", m.daemon, &stderr))
		case <-time.After(200 * time.Microsecond):
		}
	}
	m.startup = time.Since(start)
	return m
}

func answers(dir string) bool {
	var info unix.Statfs_t
	return unix.Statfs(dir, &info) == nil && info.Type == unix.FUSE_SUPER_MAGIC
}

// stop may be called again.
func (m *mount) stop() cost {
	_ = unix.Unmount(m.dir, unix.MNT_DETACH)
	<-m.ended
	return costOf(m.daemon)
}

// bytesSent counts all that the daemon has written, which is its answers to the kernel.
func (m *mount) bytesSent() (sent float64) {
	var received float64
	counters := must(os.ReadFile(fmt.Sprintf("/proc/%d/io", m.daemon.Process.Pid)))
	must(fmt.Sscanf(string(counters), "rchar: %g\nwchar: %g", &received, &sent))
	return sent
}

// newDir returns an empty directory that lasts as long as the section.
func (b *bench) newDir() string {
	dir := must(os.MkdirTemp(b.scratch, ""))
	check(os.Chmod(dir, 0o755))
	return dir
}

func (b *bench) newDirOf(as account) string {
	dir := b.newDir()
	check(os.Chown(dir, int(as), int(as)))
	return dir
}

func eachFile(dir string, visit func(path string, size int64)) {
	check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			visit(path, must(entry.Info()).Size())
		}
		return err
	}))
}

func sizeOf(dir string) (total float64) {
	eachFile(dir, func(_ string, size int64) { total += float64(size) })
	return total
}

func sizeOfAll(dirs []string) (total float64) {
	for _, dir := range dirs {
		total += sizeOf(dir)
	}
	return total
}

// evict drops the files under dir from the page cache.
func evict(dir string) {
	eachFile(dir, func(path string, _ int64) {
		file := must(os.Open(path))
		defer file.Close()
		// Dirty pages would stay.
		check(cmp.Or(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)))
	})
}

// touchFreeMemory uses and frees more memory than a read will need. The host of a virtual machine may take
// free pages back within seconds, and whichever program came to them first would pay for their return.
// It runs in a child, as programs started from here inherit this process's peak RSS.
func touchFreeMemory([]string) {
	memory := must(unix.Mmap(-1, 0, 1<<30, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // it is the large blocks that the host takes
	check(unix.Madvise(memory, unix.MADV_POPULATE_WRITE))
	check(unix.Munmap(memory))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
