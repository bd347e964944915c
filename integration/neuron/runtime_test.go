//go:build linux

package neuron

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// runtimeArg makes the test binary replay the file operations of the Neuron runtime.
const runtimeArg = "runtime"

const lockName = "model.hlo_module.pb.lock"

// The steps after which a replay can pause until its input ends.
const (
	never     = "never"
	afterLock = "lock"
	inNEFF    = "neff"
	afterDone = "done"
)

// runRuntime prints "compiled" or "hit", the key and the NEFF's hash, for each key.
func runRuntime(cache, pauseAt string, keys []string) error {
	step := func(name string) error {
		if name != pauseAt {
			return nil
		}
		fmt.Println("paused")
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	for _, key := range keys {
		dir := filepath.Join(cache, key)
		outcome, err := obtain(dir, step)
		var neff []byte
		if err == nil {
			neff, err = copyOut(dir + "/model.neff")
		}
		if err != nil {
			return err
		}
		fmt.Printf("%s %s %x\n", outcome, key, sha256.Sum256(neff))
	}
	return nil
}

func isThere(path string) (bool, error) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func obtain(dir string, step func(string) error) (outcome string, err error) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return "", err
		}
		if done, err := isThere(dir + "/model.done"); done || err != nil {
			return "hit", err
		}
		if err := lock(dir); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return "", err
		}
		done, err := isThere(dir + "/model.done")
		if outcome = "hit"; !done && err == nil {
			outcome, err = "compiled", compile(dir, step)
		}
		unlockErr := os.Remove(dir + "/" + lockName)
		return outcome, errors.Join(err, unlockErr)
	}
}

// lock uses a thread that ends at once, as one of the runtime's may.
func lock(dir string) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		file, err := os.OpenFile(dir+"/"+lockName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			err = file.Close()
		}
		result <- err
	}()
	return <-result
}

func compile(dir string, step func(string) error) error {
	if err := step(afterLock); err != nil {
		return err
	}
	if err := writeGraph(dir); err != nil {
		return err
	}
	failed, err := isThere(dir + "/model.log")
	if err != nil {
		return err
	}
	if failed {
		return errors.New("an earlier compile failed")
	}
	neff := harness.Weights(uint64(time.Now().UnixNano()), 300<<10) // each compile gives other bytes
	if err := upload(dir+"/model.neff", neff, func() error { return step(inNEFF) }); err != nil {
		return err
	}
	if err := os.WriteFile(dir+"/model.done", nil, 0o666); err != nil {
		return err
	}
	if err := step(afterDone); err != nil {
		return err
	}
	return os.WriteFile(dir+"/wrapped_neff.hlo", neff[:1000], 0o666)
}

// writeGraph writes the files that come before a compile.
func writeGraph(dir string) error {
	if err := upload(dir+"/model.hlo_module.pb", []byte("graph"), func() error { return nil }); err != nil {
		return err
	}
	return os.WriteFile(dir+"/compile_flags.json", []byte("[]"), 0o666)
}

// upload writes by temporary file, chmod and rename.
func upload(path string, data []byte, halfway func() error) error {
	file, err := os.CreateTemp(filepath.Dir(path), "tmp")
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(data[:len(data)/2]); err != nil {
		return err
	}
	if err := halfway(); err != nil {
		return err
	}
	if _, err := file.Write(data[len(data)/2:]); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	if err := os.Chmod(file.Name(), 0o666); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// copyOut copies a file with its mode to one place, twice.
func copyOut(path string) (data []byte, err error) {
	dir, err := os.MkdirTemp("", "runtime")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	for range 2 {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if data, err = os.ReadFile(path); err != nil {
			return nil, err
		}
		if err := os.WriteFile(dir+"/neff", data, 0o666); err != nil {
			return nil, err
		}
		if err := os.Chmod(dir+"/neff", info.Mode()); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// worker is a process that replays the runtime.
type worker struct {
	t       *testing.T
	command *exec.Cmd
	input   io.Closer
	output  *bufio.Reader
	stderr  bytes.Buffer
}

// startWorker returns once the worker has paused, if it is to.
func startWorker(t *testing.T, m *harness.Mount, pauseAt string, keys ...string) *worker {
	t.Helper()
	w := &worker{t: t, command: exec.Command("/proc/self/exe", append([]string{runtimeArg, m.Path("neuron/cache"), pauseAt}, keys...)...)}
	input, err := w.command.StdinPipe()
	must(t, err)
	output, err := w.command.StdoutPipe()
	must(t, err)
	w.input, w.output, w.command.Stderr = input, bufio.NewReader(output), &w.stderr
	must(t, w.command.Start())
	t.Cleanup(func() {
		_ = w.command.Process.Kill()
		_ = w.command.Wait()
	})
	if pauseAt != never {
		line, _ := w.output.ReadString('\n')
		equal(t, "the worker's first line", line, "paused\n")
	}
	return w
}

type outcome struct{ how, key, neff string }

func (w *worker) finish() (outcomes []outcome) {
	w.t.Helper()
	_ = w.input.Close()
	stuck := time.AfterFunc(2*time.Minute, func() { _ = w.command.Process.Kill() })
	defer stuck.Stop()
	text, _ := io.ReadAll(w.output)
	if err := w.command.Wait(); err != nil {
		w.t.Fatalf("a worker failed (%v): %s", err, &w.stderr)
	}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		outcomes = append(outcomes, outcome{fields[0], fields[1], fields[2]})
	}
	return outcomes
}
