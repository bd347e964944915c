package view_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/remote"
	"tensorfs/store/view"
)

// publicModel writes a model that every user can read.
func publicModel(t *testing.T) string {
	was := syscall.Umask(0o022)
	t.Cleanup(func() { syscall.Umask(was) })
	dir := must(os.MkdirTemp("/tmp", "tensorfs-test-")) //nolint:usetesting // $TMPDIR may be private
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Files{"config": []byte("{}"), "a.npy": NPY(Floats("a", 1)), "b.npy": NPY(Floats("b", 2)), "sub/f": nil}.WriteTo(t, dir+"/m")
	chmod(0o755, dir, dir+"/m", dir+"/m/sub")
	chmod(0o644, dir+"/m/config", dir+"/m/a.npy", dir+"/m/b.npy", dir+"/m/sub/f")
	return dir + "/m"
}

func chmod(mode fs.FileMode, paths ...string) {
	for _, path := range paths {
		must(0, os.Chmod(path, mode))
	}
}

const everything = ". a.npy b.npy config sub sub/f"

// wantOpen exports ref, and checks which paths give other users any right.
func wantOpen(t *testing.T, tree *view.FS, ref string, as view.Container, want string) {
	t.Helper()
	out := t.TempDir() + "/out"
	result := must(tree.Export(t.Context(), must(tree.Store().Resolve(ref)), out, view.ExportOptions{As: as}))
	var open []string
	private := 0
	must(0, fs.WalkDir(os.DirFS(out), ".", func(path string, entry fs.DirEntry, err error) error {
		if must(entry.Info()).Mode()&0o077 != 0 {
			open = append(open, path)
		} else if !entry.IsDir() {
			private++
		}
		return err
	}))
	if got := strings.Join(open, " "); got != want || result.Private != private {
		t.Errorf("%s opens %q, want %q; it reports %d of %d private files", ref, got, want, result.Private, private)
	}
}

func TestExportOpensOnlyWhatWasPublic(t *testing.T) {
	for _, c := range []struct {
		path             string
		mode             fs.FileMode
		plain, converted string
	}{
		{".", 0o755, everything, ". config model.safetensors sub sub/f"},
		{"..", 0o711, everything, ". config model.safetensors sub sub/f"},
		{"..", 0o750, "", ""},
		{".", 0o700, "", ""},
		{"sub", 0o700, ". a.npy b.npy config", ". config model.safetensors"},
		{"config", 0o604, ". a.npy b.npy sub sub/f", ". model.safetensors sub sub/f"},
		{"b.npy", 0o640, ". a.npy config sub sub/f", ". config sub sub/f"},
	} {
		tree, dir := NewFS(t), publicModel(t)
		chmod(c.mode, filepath.Join(dir, c.path))
		Add(t, tree, "m", dir)
		wantOpen(t, tree, "m", "", c.plain)
		wantOpen(t, tree, "m", view.Safetensors, c.converted)
	}
}

func TestExportJudgesALinkByItsTargetAndOneFileByItself(t *testing.T) {
	tree, dir, hidden := NewFS(t), publicModel(t), publicModel(t)
	chmod(0o700, hidden)
	must(0, os.Symlink(hidden+"/config", dir+"/secret"))
	must(0, os.Symlink("config", dir+"/z"))
	Add(t, tree, "m", dir)
	wantOpen(t, tree, "m", "", everything+" z")
	Add(t, tree, "open", dir+"/config")
	wantOpen(t, tree, "open", "", ". config")
	Add(t, tree, "closed", dir+"/secret")
	wantOpen(t, tree, "closed", "", "")
}

func TestWhatWasPublicFollowsTheName(t *testing.T) {
	tree, dir := NewFS(t), publicModel(t)
	s := tree.Store()
	first := Add(t, tree, "m", dir)
	must(s.Tag("m", "before"))
	chmod(0o600, dir+"/config")
	if again := Add(t, tree, "m", dir); again.Snapshot != first.Snapshot || len(must(s.Model("m")).Versions) != 1 {
		t.Error("a change of mode has made a version")
	}
	must(s.Tag("m", "after"))
	must(s.Rename("m", "moved"))
	for range 2 {
		wantOpen(t, tree, "before", "", everything)
		wantOpen(t, tree, "after", "", ". a.npy b.npy sub sub/f")
		wantOpen(t, tree, "moved", "", ". a.npy b.npy sub sub/f")
		must(s.Reindex())
	}
	chmod(0o700, dir)
	Add(t, tree, "before", dir)
	wantOpen(t, tree, "before", "", "")
}

func TestExportKeepsPrivateWhatItKnowsNothingOf(t *testing.T) {
	tree, other := NewFS(t), NewFS(t)
	version := Add(t, tree, "m", publicModel(t))
	bucket := must(remote.Open(t.Context(), "file://"+t.TempDir()))
	must(tree.Store().Push(t.Context(), bucket, store.TransferOptions{}))
	must(other.Store().Pull(t.Context(), bucket, store.TransferOptions{}))
	wantOpen(t, other, "m", "", "")

	must(tree.Store().Remove("m", store.RemoveOptions{}))
	wantOpen(t, tree, version.Snapshot.String(), "", "")
	must(tree.Store().Tag(version.Snapshot.String(), "m"))
	wantOpen(t, tree, "m", "", "")
	storetest.WantSound(t, tree.Store())
}
