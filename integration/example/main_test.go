package main

import (
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestExampleRuns(t *testing.T) {
	harness.NeedFUSE(t)
	if err := run(t.TempDir()); err != nil {
		t.Fatal(err)
	}
}
