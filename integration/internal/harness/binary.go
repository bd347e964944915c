package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// Binary is the path of the program under test, which any user may run.
var Binary string

// Build makes Binary in dir. It has the race detector if the caller has.
func Build(dir string) error {
	Binary = filepath.Join(dir, "tensorfs")
	build := exec.Command("go", "build", "-race="+strconv.FormatBool(Race), "-buildvcs=false", "-o", Binary, "tensorfs/cmd/tensorfs")
	build.Stderr = os.Stderr
	return build.Run()
}

// Main builds Binary and runs the tests. Call it from TestMain.
// A data race in any process of Binary fails the package.
func Main(m *testing.M) {
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	dir, err := os.MkdirTemp("", "tensorfs-binary")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		return 0, err
	}
	if err := Build(dir); err != nil {
		return 0, err
	}
	races := filepath.Join(dir, "races")
	if err := collectRaces(races); err != nil {
		return 0, err
	}
	code = m.Run()
	return code, reportedRaces(races)
}

// collectRaces has every child process write its race reports into dir. Exit codes and stderr
// would not do: nobody reads those of a daemon, or of a process that a test kills.
func collectRaces(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o777|os.ModeSticky); err != nil { // tests run commands as other users
		return err
	}
	// By default the detector sleeps for a second at the end of each process.
	return os.Setenv("GORACE", fmt.Sprintf(`%s atexit_sleep_ms=0 log_path="%s/process"`, os.Getenv("GORACE"), dir))
}

// reportedRaces returns the reports in dir as an error.
func reportedRaces(dir string) error {
	reports, err := ReadFiles(dir)
	for name, report := range reports {
		err = errors.Join(err, fmt.Errorf("FAIL: the race detector has reported on %s:\n%s", name, report))
	}
	return err
}
