//go:build linux

package mount

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// The ways to hold a file.
const (
	opened = "opened"
	mapped = "mapped"
)

var holds = []string{opened, mapped}

// serveHeld is the child process. It reads nothing until asked, then answers
// each line with the file's hash. It drops the cached pages first, so that
// each answer comes from the mount.
func serveHeld(how, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	data := make([]byte, info.Size())
	read := func() error {
		_, err := file.ReadAt(data, 0)
		return err
	}
	forget := func() error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }
	if err := forget(); err != nil {
		return err
	}
	if how == mapped {
		// Loaders close the file and keep only the map.
		if data, err = unix.Mmap(int(file.Fd()), 0, len(data), unix.PROT_READ, unix.MAP_SHARED); err != nil {
			return err
		}
		if err := file.Close(); err != nil {
			return err
		}
		read, forget = func() error { return nil }, func() error { return unix.Madvise(data, unix.MADV_PAGEOUT) }
	}
	fmt.Println(how)
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		if err := forget(); err != nil {
			return err
		}
		if err := read(); err != nil {
			return err
		}
		fmt.Println(hash(data))
	}
	return nil
}

// holder is a child process that has a file open or mapped.
type holder struct {
	t        *testing.T
	command  *exec.Cmd
	requests io.Writer
	answers  *bufio.Reader
	want     string
}

// hold expects path to hold data for as long as it is held.
func hold(t *testing.T, how, path string, data []byte) *holder {
	t.Helper()
	return startHolder(t, exec.Command(self, how, path), data)
}

func startHolder(t *testing.T, command *exec.Cmd, data []byte) *holder {
	t.Helper()
	// Go preempts with a signal every 10 ms, and a signal starts a page fault over. A fault on
	// a damaged page would never end in SIGBUS where the mount takes longer than that to refuse it.
	command.Env = append(command.Environ(), "GODEBUG=asyncpreemptoff=1")
	requests, err := command.StdinPipe()
	must(t, err)
	answers, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	h := &holder{t, command, requests, bufio.NewReader(answers), hash(data)}
	t.Cleanup(h.release)
	h.expect(command.Args[1])
	return h
}

func (h *holder) expect(want string) {
	h.t.Helper()
	if got, err := h.answers.ReadString('\n'); strings.TrimSpace(got) != want {
		h.t.Fatalf("the holder of %q said %q (%v), want %q", h.command.Args[1:], got, err, want)
	}
}

// check reads the whole file.
func (h *holder) check() {
	h.t.Helper()
	fmt.Fprintln(h.requests)
	h.expect(h.want)
}

func (h *holder) release() {
	_ = h.command.Process.Kill()
	_ = h.command.Wait()
}
