package compat

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

// newName is the one model that today's binary adds.
const newName = "new"

func TestStoresAndRemotes(t *testing.T) {
	forEachRelease(t, func(t *testing.T, commit string) {
		f := newFixture(t, commit)
		t.Run("store", f.testReading)
		// Each command is once the first to write, as that one may change the format for the others.
		for _, order := range []string{"add gc reindex", "gc reindex add", "reindex add gc"} {
			t.Run(order, func(t *testing.T) { f.testWriting(t, strings.Fields(order)) })
		}
		t.Run("removed version", f.testRemovedVersion)
		t.Run("remote", f.testRemote)
	})
}

// copyOfStore returns the store as the release left it, for today's binary.
func (f *fixture) copyOfStore(t *testing.T) *harness.Store {
	s := harness.NewStore(t)
	must(t, os.CopyFS(s.Dir, os.DirFS(f.storeDir)))
	return s
}

func (f *fixture) testReading(t *testing.T) {
	s := f.copyOfStore(t)
	f.checkStore(t, s)
	includesJSON(t, "du", answer(s, "du"), answer(s.Using(f.release), "du"))

	must(t, os.Remove(filepath.Join(s.Dir, "index.db")))
	f.checkStore(t, s)
	if got, want := formatOf(t, s.Dir), formatOf(t, f.storeDir); got != want {
		t.Errorf("reading has changed the format from %q to %q", want, got)
	}
}

func formatOf(t *testing.T, dir string) string {
	text, err := os.ReadFile(filepath.Join(dir, "format"))
	must(t, err)
	return string(text)
}

func (f *fixture) testWriting(t *testing.T, commands []string) {
	s, later := f.copyOfStore(t), llama(2)
	for _, command := range commands {
		t.Log(command)
		switch command {
		case "add":
			var version added
			s.JSON(&version, "add", later.Write(t, t.TempDir()), newName)
			if size := len(later["model.safetensors"]); version.Stored > size/3 {
				t.Errorf("a fine-tune of %d bytes takes %d, so it has not found its base", size, version.Stored)
			}
		case "gc":
			var collected struct{ Freed int }
			if s.JSON(&collected, "gc"); collected.Freed <= 0 {
				t.Error("gc has freed nothing")
			}
		default:
			s.Run(command)
		}
		f.checkStore(t, s)
	}
	m := s.Mount()
	later.Check(t, m.Path("models", newName))
	var usage struct{ Warm int }
	if s.JSON(&usage, "du"); usage.Warm == 0 {
		t.Error("the warm copy is gone")
	}
}

func (f *fixture) testRemovedVersion(t *testing.T) {
	s := f.copyOfStore(t)
	s.Run("tag", f.removed.ID, newName)
	s.Run("gc")
	equals(t, "export", export(t, s, "export", newName), f.removed.files)
}

func (f *fixture) testRemote(t *testing.T) {
	url := "file://" + f.remoteDir
	check := func() *harness.Store {
		f.checkMount(t, harness.NewStore(t).Mount("--remote", url))
		s := harness.NewStore(t)
		s.Run("pull", url)
		f.checkStore(t, s)
		return s
	}
	s, later := check(), llama(2)
	s.Run("add", later.Write(t, t.TempDir()), newName)
	s.Run("push", url)
	dir := filepath.Join(t.TempDir(), "out")
	check().Run("export", newName, dir)
	later.Check(t, dir)
}

// checkStore reads all that the release stored, in every way that there is.
func (f *fixture) checkStore(t *testing.T, s *harness.Store) {
	t.Helper()
	s.Run("verify")
	m := s.Mount()
	for id, want := range f.objects {
		if got, err := os.ReadFile(m.Path("objects", id)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("objects/%s differs from its original (error: %v)", id, err)
		}
	}
	f.checkMount(t, m)
	for path, want := range f.originals {
		if view, ref, _ := strings.Cut(path, "/"); view == "snapshots" || ref == "org/hub" {
			equals(t, "export "+ref, export(t, s, "export", ref), want)
		}
	}
	for line, want := range f.exported {
		equals(t, line, export(t, s, strings.Fields(line)...), want)
	}
	for line, want := range f.answers {
		got := answer(s, line)
		if models, ok := got.([]any); ok && line == "ls" {
			got = slices.DeleteFunc(models, func(model any) bool { return model.(map[string]any)["name"] == newName })
		}
		includesJSON(t, "`"+line+"`", got, want)
	}
	if t.Failed() {
		t.FailNow()
	}
}

// checkMount reads the whole mount, and ends it.
func (f *fixture) checkMount(t *testing.T, m *harness.Mount) {
	t.Helper()
	got := readTree(t, m.Dir)
	for path, want := range f.originals {
		equals(t, path+" against its original", got.under(path), want)
	}
	includes(t, "the mount against the release's", got, f.mounted)
	if _, shown := got["snapshots/"+f.removed.ID]; shown {
		t.Error("the removed version is back")
	}
	must(t, m.Stop())
	if log := m.Log(); strings.Contains(log, "level=ERROR") {
		t.Errorf("the mount has logged:\n%s", log)
	}
}
