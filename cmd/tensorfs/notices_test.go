package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
)

func TestNoticesArePlainLines(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stderr := os.Stderr
	os.Stderr = file
	log := slog.New(notices{})
	log.Debug("not for users")
	log.Info("raised /a\x1b[2J\nb")
	log.With("pack", "p\r").Warn("corrected", "sectors", 2)
	os.Stderr = stderr

	want := `tensorfs: raised /a\x1b[2J\nb` + "\n" + `tensorfs: corrected sectors=2 pack=p\r` + "\n"
	if got, err := os.ReadFile(file.Name()); string(got) != want {
		t.Errorf("stderr has %q (error: %v), want %q", got, err, want)
	}
}
