//go:build linux

package adopt

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/testutil/storetest"
)

// TestMain makes this program a worker that notes its priority in a file, if it is called as one.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "worker" {
		os.Exit(m.Run())
	}
	if Work(context.Background()) != nil || os.WriteFile(os.Args[2], []byte(priorityOf(ownNiceness(), sessionNiceness())), 0o600) != nil {
		os.Exit(1)
	}
}

func ownNiceness() int { return 20 - storetest.Must(unix.Getpriority(unix.PRIO_PROCESS, os.Getpid())) }

// autogroup is missing where the kernel does not group by session. It is there, but empty,
// for a process that is still in the session of init, as this test may be and a worker never is.
const autogroup = "/proc/self/autogroup"

func sessionNiceness() string {
	group, _ := os.ReadFile(autogroup)
	_, niceness, _ := strings.Cut(strings.TrimSpace(string(group)), " nice ")
	return niceness
}

func priorityOf(own int, session string) string {
	if _, err := os.Stat(autogroup); err != nil {
		session = "none"
	}
	return fmt.Sprintf("niceness %d, in a session with %s", own, session)
}

func TestOnlyAbsorbingInTheBackgroundHasALowerPriority(t *testing.T) {
	x, noted := newFixture(t), filepath.Join(t.TempDir(), "priority")
	storetest.Check(t, os.Remove(x.path(tuned)))
	wantAbsorbed := func(name, want string) {
		t.Helper()
		if got, err := os.ReadFile(noted); string(got) != want || !x.isStub(name) {
			t.Errorf("the worker for %s had %s (error: %v), want %s", name, got, err, want)
		}
	}
	x.with(func(f *Folder) {
		f.worker = []string{"/proc/self/exe", "worker", noted}
		x.absorbAll(f)
		wantAbsorbed(base, priorityOf(ownNiceness(), "0"))

		storetest.Check(t, os.WriteFile(x.path(tuned), originals[tuned], 0o600))
		f.rescan()
		storetest.Must(f.round(t.Context(), false, nil))
		wantAbsorbed(tuned, priorityOf(min(ownNiceness()+10, 19), "10"))
	})
}

// withCountedWorkers gives f workers that each add a line to a file, and returns how to count those.
func withCountedWorkers(t *testing.T, f *Folder) (started func() int) {
	dir := t.TempDir()
	f.worker = []string{"sh", "-c", `echo >>"$1/starts"; exec "$0" worker "$1/priority"`, storetest.Must(os.Executable()), dir}
	return func() int { return len(storetest.Must(os.ReadFile(filepath.Join(dir, "starts")))) }
}

func TestOneWorkerStoresAllFilesOfARound(t *testing.T) {
	x, files := newFixture(t), manyFiles(10)
	files.WriteTo(t, x.dir)
	x.with(func(f *Folder) {
		started := withCountedWorkers(t, f)
		if x.absorbAll(f); started() != 1 {
			t.Errorf("%d workers were started", started())
		}
		for name, content := range files {
			x.wantContent(f, name, content)
		}
	})
}

func TestAWorkerThatIsStoppedForAWriterIsReplaced(t *testing.T) {
	x := newFixture(t)
	x.with(func(f *Folder) {
		started := withCountedWorkers(t, f)
		openFirst := sync.OnceFunc(func() {
			storetest.Check(t, useOpen(f, base, os.O_WRONLY, func(*Handle) error { return nil }))
		})
		storetest.Check(t, f.Absorb(t.Context(), func(int64, int64) { openFirst() }))
		if got := fmt.Sprint(started(), x.isStub(base), x.isStub(tuned)); got != "2 false true" {
			t.Errorf("the workers, and whether the first and the second file are absorbed: %s", got)
		}
		x.wantPlain(base, originals[base])
		x.wantContent(f, tuned, originals[tuned])
	})
}

func TestAWorkerThatCannotStartLeavesTheFiles(t *testing.T) {
	x := newFixture(t)
	x.with(func(f *Folder) {
		f.worker = []string{x.path("none")}
		storetest.Check(t, f.Absorb(t.Context(), nil))
		if left := x.status(f).LeftAlone; len(left) != 2 || !strings.Contains(left[0].Reason, "no such file") {
			t.Errorf("these are left alone: %v", left)
		}
		x.wantPlain(base, originals[base])
	})
}

func TestAWorkerHasALowerPriority(t *testing.T) {
	niceness := func(run func(*exec.Cmd) error) int {
		var output strings.Builder
		command := exec.Command("nice")
		command.Stdout = &output
		ended := make(chan error)
		go func() { ended <- run(command) }() // runMeekly keeps its goroutine's thread
		storetest.Check(t, <-ended)
		return storetest.Must(strconv.Atoi(strings.TrimSpace(output.String())))
	}
	usual := niceness((*exec.Cmd).Run)
	got := fmt.Sprint(niceness(runLowPriority), niceness((*exec.Cmd).Run))
	if want := fmt.Sprint(min(usual+10, 19), usual); got != want {
		t.Errorf("the niceness of a worker and of what is started after it is %s, want %s", got, want)
	}
}
