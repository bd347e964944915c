//go:build linux

package adopt

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"tensorfs/store/internal/storetest"
)

func TestAWorkerHasALowerPriority(t *testing.T) {
	niceness := func(run func(*exec.Cmd) error) int {
		var output strings.Builder
		command := exec.Command("nice")
		command.Stdout = &output
		ended := make(chan error)
		go func() { ended <- run(command) }() // runMeekly keeps its goroutine's thread
		check(t, <-ended)
		return storetest.Must(strconv.Atoi(strings.TrimSpace(output.String())))
	}
	usual := niceness((*exec.Cmd).Run)
	got := fmt.Sprint(niceness(runMeekly), niceness((*exec.Cmd).Run))
	if want := fmt.Sprint(min(usual+10, 19), usual); got != want {
		t.Errorf("the niceness of a worker and of what is started after it is %s, want %s", got, want)
	}
}
