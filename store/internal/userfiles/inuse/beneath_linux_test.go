package inuse

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// TestMain runs the tests in a mount namespace of their own, where that is allowed.
func TestMain(m *testing.M) {
	if os.Getenv("INUSE_ISOLATED") == "" {
		again := exec.Command("/proc/self/exe", os.Args[1:]...)
		again.Env = append(os.Environ(), "INUSE_ISOLATED=1")
		again.Stdout, again.Stderr = os.Stdout, os.Stderr
		again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		if again.Start() == nil {
			_ = again.Wait()
			os.Exit(again.ProcessState.ExitCode())
		}
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mount(t *testing.T, source, target, kind string, flags uintptr, data string) {
	t.Helper()
	if os.Getenv("INUSE_ISOLATED") == "" {
		t.Skip("this user cannot mount")
	}
	must(t, unix.Mount(source, target, kind, flags, data))
	t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
}

// furnish makes top/folder and its neighbours in the working directory, and opens it.
func furnish(t *testing.T) *os.File {
	for _, dir := range []string{"top/folder/sub", "top/folder2", "inside"} {
		must(t, os.MkdirAll(dir, 0o755))
	}
	must(t, os.WriteFile("top/folder/sub/a file", make([]byte, 4096), 0o644))
	root, err := os.Open("top/folder")
	must(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

// start returns once the command has printed a line, and keeps it waiting for input.
func start(t *testing.T, args ...string) int {
	t.Helper()
	if _, err := exec.LookPath(args[0]); err != nil {
		t.Skip(err)
	}
	command := exec.Command(args[0], args[1:]...)
	command.Stderr = os.Stderr
	input, err := command.StdinPipe()
	must(t, err)
	output, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() {
		input.Close()
		_ = command.Wait()
	})
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)
	return command.Process.Pid
}

func python(t *testing.T, code string) int {
	const prelude = `import ctypes, fcntl, os, struct
name = "top/folder/sub/a file"
def map_and_close(protection, flags):
    fd = os.open(name, os.O_RDWR)
    ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4096), protection, flags, fd, ctypes.c_long(0))
    os.close(fd)
`
	return start(t, "python3", "-c", prelude+code+"\nprint(flush=True); os.read(0, 1)")
}

// expect checks that only pid is listed, or nobody if there is no reason.
func expect(t *testing.T, root *os.File, pid int, reason string) {
	t.Helper()
	found, err := Beneath(root)
	must(t, err)
	if reason == "" && len(found) == 0 {
		return
	}
	if len(found) != 1 || reason == "" || found[0].PID != pid || found[0].Name == "" || !strings.Contains(found[0].Reason, reason) {
		t.Errorf("got %v, want process %d with the reason %q", found, pid, reason)
	}
}

var uses = map[string]string{
	`os.chdir("top/folder")`:                                   "has its working directory in it",
	`os.chdir("top/folder/sub")`:                               "has its working directory in it",
	`f = open(name, "a")`:                                      "is writing sub/a file",
	`f = open(name, "r+")`:                                     "is writing sub/a file",
	`f = open("top/folder/x (deleted)", "w")`:                  "is writing x (deleted)",
	`f = open(name); fcntl.flock(f, fcntl.LOCK_SH)`:            "holds a lock on sub/a file",
	`f = open(name); fcntl.lockf(f, fcntl.LOCK_SH)`:            "holds a lock on sub/a file",
	`f = open(name); fcntl.fcntl(f, 37, bytes(32))`:            "holds a lock on sub/a file", // F_OFD_SETLK
	`fcntl.flock(os.open("top/folder", 0), fcntl.LOCK_EX)`:     "holds a lock on it",
	`map_and_close(3, 1)`:                                      "has sub/a file mapped for writing",
	`map_and_close(1, 1); map_and_close(3, 2); f = open(name)`: "",
	`f = open(name, "w"); os.unlink(name)`:                     "",
	`os.chdir("top/folder2"); f = open("log", "w")`:            "",
	`os.chdir("top")`:                                          "",
}

func TestWhatCountsAsUse(t *testing.T) {
	for code, reason := range uses {
		t.Run("", func(t *testing.T) {
			t.Log(code)
			t.Chdir(t.TempDir())
			root := furnish(t)
			pid := python(t, code)
			expect(t, root, pid, reason)

			mount(t, "none", "top/folder", "tmpfs", 0, "")
			furnish(t)
			python(t, code) // this one works through the mount
			expect(t, root, pid, reason)
		})
	}
}

func TestProcessesComeOnceInOrderAndWithoutOurOwn(t *testing.T) {
	t.Chdir(t.TempDir())
	root := furnish(t)
	t.Chdir("top/folder")
	want := []int{python(t, `f = open("a", "w")`), python(t, `f = open("b", "w")`)}
	slices.Sort(want)
	found, err := Beneath(root)
	must(t, err)
	if len(found) != 2 || found[0].PID != want[0] || found[1].PID != want[1] {
		t.Errorf("got %v, want %v", found, want)
	}
}

func TestNamespaces(t *testing.T) {
	for _, c := range []struct {
		host                        uintptr
		propagation, script, reason string
	}{
		{unix.MS_PRIVATE, "private", "true", ""},
		{unix.MS_PRIVATE, "private", "mount --rbind top/folder inside", "/inside in a container"},
		{unix.MS_PRIVATE, "private", "mount --rbind top inside", "/inside/folder in a container"},
		{unix.MS_PRIVATE, "private", "mount --rbind top/folder2 inside", ""},
		{unix.MS_SHARED, "private", "true", "/top/folder in a container"},
		{unix.MS_SHARED, "private", "mount -t tmpfs none top", ""},
		{unix.MS_SHARED, "private", `mount -t tmpfs none "$(dirname "$PWD")"`, ""},
		{unix.MS_SHARED, "unchanged", "true", ""},
		{unix.MS_SHARED, "slave", "mount --rbind top/folder inside", ""},
		{unix.MS_SHARED, "slave", "mount --make-rshared /", ""},
		{unix.MS_SHARED, "slave", "mount --bind top/folder/sub inside", "has sub at "},
		{unix.MS_SHARED, "slave", "mount --bind top inside && exec 3>inside/folder/log", "is writing log"},
	} {
		t.Run("", func(t *testing.T) {
			t.Log(c)
			dir := t.TempDir()
			mount(t, "none", dir, "tmpfs", 0, "")
			must(t, unix.Mount("", dir, "", c.host, ""))
			t.Chdir(dir)
			root := furnish(t)
			// The shell and cat are two processes in one namespace.
			pid := start(t, "unshare", "--mount", "--propagation", c.propagation, "sh", "-c", c.script+" && echo && (exec cat 3>&-); true")
			expect(t, root, pid, c.reason)
			mount(t, "none", "top/folder", "tmpfs", 0, "")
			expect(t, root, pid, c.reason)
		})
	}
}

func TestAContainerThatGotTheMountDoesNotCount(t *testing.T) {
	t.Chdir(t.TempDir())
	root := furnish(t)
	mount(t, "none", "top/folder", "tmpfs", 0, "")
	start(t, "unshare", "--mount", "sh", "-c", "mount --rbind top inside && cd inside/folder && echo && exec cat")
	expect(t, root, 0, "")
	expect(t, root, python(t, `os.chroot("top/folder2")`), "")
}

func TestAMountThatDoesNotAnswerIsNotAsked(t *testing.T) {
	t.Chdir(t.TempDir())
	root := furnish(t)
	pid := python(t, `f = open(name, "a")`)
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Skip(err)
	}
	defer unix.Close(device)
	mount(t, "none", "top/folder", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device))
	python(t, `os.open("top/folder", os.O_PATH)`)
	expect(t, root, pid, "is writing sub/a file")
}
