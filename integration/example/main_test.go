package main

import (
	"os/exec"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestExampleRunsWithoutComplaint(t *testing.T) {
	harness.NeedFUSE(t)
	output, err := exec.Command("go", "run", "-buildvcs=false", ".").CombinedOutput()
	if text := string(output); err != nil || strings.Contains(text, "\ntensorfs: ") || !strings.Contains(text, "\nidentical\n") {
		t.Fatalf("the example ended with %v, and printed:\n%s", err, text)
	}
}
