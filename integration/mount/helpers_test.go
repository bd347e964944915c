//go:build linux

package mount

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/integration/internal/harness"
)

const (
	weightsFile = "model.safetensors"
	idAttribute = "user.tensorfs.id"
)

// model returns files whose sizes are the same for every seed, and of which only the weights differ.
func model(seed uint64) harness.Files {
	return harness.Files{
		weightsFile: harness.Safetensors(map[string][]byte{
			"embedding": harness.Weights(2*seed, 5<<19),
			"head":      harness.Weights(2*seed+1, 300_000),
		}),
		"config.json": []byte(`{"model_type": "test"}`),
	}
}

// oddTree writes a model among everything else that a directory can hold.
func oddTree(t *testing.T) string {
	dir := model(1).Write(t, t.TempDir())
	harness.Files{
		"empty": nil, "run.sh": []byte("#!/bin/sh\necho ran\n"), "a/b/twin": []byte("twin"), "a/twin": []byte("twin"),
		"模型/naïve file.txt": []byte("UTF-8"), "caf\xe9": []byte("Latin-1"), "-line\nbreak": []byte("control"),
		strings.Repeat("n", 255): []byte("longest"),
	}.Write(t, dir)
	must(t, os.Chmod(dir+"/run.sh", 0o755))
	must(t, os.Mkdir(dir+"/hollow", 0o755))
	must(t, os.Symlink("a/b", dir+"/link"))
	return dir
}

// add returns the ID of the snapshot.
func add(s *harness.Store, name string, files harness.Files) string {
	s.T.Helper()
	return addDir(s, name, files.Write(s.T, s.T.TempDir()))
}

func addDir(s *harness.Store, name, dir string) string {
	s.T.Helper()
	var added struct{ ID string }
	s.JSON(&added, "add", dir, name)
	return added.ID
}

// remount ends a mount, runs commands, and mounts the same directory again.
func remount(s *harness.Store, m *harness.Mount, commands ...string) *harness.Mount {
	s.T.Helper()
	must(s.T, m.Stop())
	for _, command := range commands {
		s.Run(command)
	}
	return s.MountOn(m.Dir)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func failsWith(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got error %v, want %v", what, err, want)
	}
}

func mentions(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q does not mention %q", text, phrase)
		}
	}
}

// refused expects a command to have failed with a message.
func refused(t testing.TB, result harness.Result, phrases ...string) {
	t.Helper()
	equal(t, "exit code", result.Code, 1)
	mentions(t, result.Stdout+result.Stderr, phrases...)
}

func try(command *exec.Cmd) harness.Result {
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return harness.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: command.ProcessState.ExitCode()}
}

// output runs a command that must succeed.
func output(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	result := try(command)
	if result.Code != 0 {
		t.Fatalf("%q: %+v", command.Args, result)
	}
	return result.Stdout
}

func hash(data []byte) string { return fmt.Sprintf("%x", blake3.Sum256(data)) }

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func stat(t testing.TB, path string) *syscall.Stat_t {
	t.Helper()
	info, err := os.Lstat(path)
	must(t, err)
	return info.Sys().(*syscall.Stat_t)
}

func absent(t testing.TB, path string) {
	t.Helper()
	_, err := os.Lstat(path)
	failsWith(t, path, err, fs.ErrNotExist)
}

// listing returns a directory's names, separated by spaces.
func listing(t testing.TB, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

// survey describes everything under dir, by relative path.
func survey[T any](t testing.TB, dir string, describe func(path string, info *syscall.Stat_t) T) map[string]T {
	t.Helper()
	found := map[string]T{}
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && path != dir {
			found[path[len(dir)+1:]] = describe(path, stat(t, path))
		}
		return err
	}))
	return found
}

func sameSurvey[T comparable](t testing.TB, got, want map[string]T) {
	t.Helper()
	equal(t, "number of paths", len(got), len(want))
	for path := range want {
		equal(t, strconv.Quote(path), got[path], want[path])
	}
}

// sameTree compares all that a snapshot keeps, and that no file is a hard link.
func sameTree(t testing.TB, got, want string) {
	t.Helper()
	describe := func(path string, info *syscall.Stat_t) string {
		if info.Mode&syscall.S_IFMT == syscall.S_IFREG {
			return fmt.Sprint(hash(read(t, path)), info.Mode&0o100, info.Nlink)
		}
		target, _ := os.Readlink(path)
		return fmt.Sprint(info.Mode&syscall.S_IFMT, target)
	}
	sameSurvey(t, survey(t, got, describe), survey(t, want, describe))
}

func isMounted(t testing.TB, dir string) bool {
	t.Helper()
	dirs, err := mountPoints()
	must(t, err)
	return slices.Contains(dirs, dir)
}

// eventually waits for what another process does in its own time.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// numberAfter finds the number that follows a label.
func numberAfter(t testing.TB, text, label string) int {
	t.Helper()
	match := regexp.MustCompile(label + `\s*(\d+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no number after %q in %q", label, text)
	}
	number, err := strconv.Atoi(match[1])
	must(t, err)
	return number
}

// ioOf returns how much a counter of /proc/PID/io grows during fn.
func ioOf(t testing.TB, pid int, counter string, fn func()) int {
	t.Helper()
	count := func() int { return numberAfter(t, string(read(t, fmt.Sprintf("/proc/%d/io", pid))), counter+":") }
	before := count()
	fn()
	return count() - before
}

// reachesMount reports whether a mount's process sends the kernel more than a few lookups' worth during fn.
func reachesMount(t testing.TB, pid int, fn func()) bool {
	t.Helper()
	return ioOf(t, pid, "wchar", fn) >= 4096
}

// flipMiddleByte changes a file in place.
func flipMiddleByte(t testing.TB, path string) {
	t.Helper()
	data := read(t, path)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte{^data[len(data)/2]}, int64(len(data)/2))
	must(t, errors.Join(err, file.Close()))
}

func packs(t testing.TB, store string) (paths []string) {
	t.Helper()
	for path, isFile := range survey(t, store+"/packs", func(_ string, info *syscall.Stat_t) bool { return info.Mode&syscall.S_IFMT == syscall.S_IFREG }) {
		if isFile {
			paths = append(paths, filepath.Join(store, "packs", path))
		}
	}
	return paths
}
