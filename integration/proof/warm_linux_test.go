package proof_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func TestAKillEndsAnOpenThatWaitsForTheCheckOfAWarmCopy(t *testing.T) {
	s := harness.NewStore(t)
	s.Run("add", harness.Files{"weights": harness.Weights(1, 1<<20)}.Write(t, t.TempDir()), "m")
	s.Run("warm", "m")
	m := s.Mount()
	copies, err := filepath.Glob(s.Dir + "/warm/*")
	must(t, err)
	warm, err := os.Open(copies[0])
	must(t, err)
	defer warm.Close()
	// A lease holds the mount up as a large copy would.
	_, err = unix.FcntlInt(warm.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	must(t, err)
	reader := exec.Command("cat", m.Path("models/m/weights"))
	must(t, reader.Start())
	for lease := unix.F_WRLCK; lease == unix.F_WRLCK; time.Sleep(time.Millisecond) {
		lease, err = unix.FcntlInt(warm.Fd(), unix.F_GETLEASE, 0)
		must(t, err)
	}
	must(t, reader.Process.Kill())
	ended := make(chan error, 1)
	go func() { ended <- reader.Wait() }()
	select {
	case err := <-ended:
		if err == nil {
			t.Error("the reader has read the file before it was killed")
		}
	case <-time.After(20 * time.Second): // the kernel ends the lease after 45 s
		t.Error("the reader outlives SIGKILL")
	}
}
