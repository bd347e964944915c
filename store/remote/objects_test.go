package remote_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/remote"
)

// wantObjectsToWork checks what a Bucket promises, on an empty remote.
func wantObjectsToWork(t *testing.T, at *remote.Bucket) {
	t.Helper()
	ctx := t.Context()
	want(t, "objects at first", len(must(at.List(ctx, ""))), 0)
	for _, name := range []string{"format", "fort/a/b", "other", "packs/1", "packs/2", "packs/30", "packs/4"} {
		check(t, at.Write(ctx, name, []byte("replaced")))
		check(t, at.Write(ctx, name, []byte(name)))
	}
	for prefix, listing := range map[string]string{
		"format":  "map[format:6]",
		"for":     "map[format:6 fort/a/b:8]",
		"packs/":  "map[packs/1:7 packs/2:7 packs/30:8 packs/4:7]",
		"packs/3": "map[packs/30:8]",
		"tables/": "map[]",
	} {
		want(t, "objects under "+prefix, fmt.Sprint(must(at.List(ctx, prefix))), listing)
	}
	part := make([]byte, 3)
	check(t, at.ReadAt(ctx, "format", part, 3))
	want(t, "the last bytes", string(part), "mat")
	check(t, at.ReadAt(ctx, "format", nil, 0))
	for name, offset := range map[string]int64{"absent": 0, "packs": 0, "format": 4, "other": 100} {
		if err := at.ReadAt(ctx, name, part, offset); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s at %d: %v", name, offset, err)
		}
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	want(t, "a cancelled write", at.Write(cancelled, "late", nil), context.Canceled)
	want(t, "a cancelled delete", at.Delete(cancelled, "other"), context.Canceled)

	for _, name := range []string{"packs/2", "packs/2", "absent", "packs", "fort/a/b"} {
		check(t, at.Delete(ctx, name))
	}
	want(t, "objects at last", scanned(t, at, ""), "format other packs/1 packs/30 packs/4")
}

func scanned(t *testing.T, at *remote.Bucket, prefix string) string {
	var names []string
	check(t, at.Scan(t.Context(), prefix, func(name string, _ int64, _ time.Time) { names = append(names, name) }))
	slices.Sort(names)
	return strings.Join(names, " ")
}

func openDirectory(t *testing.T, dir string) *remote.Bucket {
	return must(remote.Open(t.Context(), "file://"+dir))
}

func TestListingsHaveTheServersTimes(t *testing.T) {
	dir := t.TempDir()
	inFiles, inS3 := openDirectory(t, dir), newServer(t).open("")
	check(t, inFiles.Write(t.Context(), "x", nil))
	check(t, inS3.Write(t.Context(), "x", nil))
	check(t, os.Chtimes(filepath.Join(dir, "x"), serverTime, serverTime))
	for _, at := range []*remote.Bucket{inFiles, inS3} {
		var listed time.Time
		check(t, at.Scan(t.Context(), "", func(_ string, _ int64, modified time.Time) { listed = modified }))
		want(t, at.String(), listed.UTC(), serverTime)
	}
}

func TestObjectsInADirectory(t *testing.T) {
	wantObjectsToWork(t, openDirectory(t, t.TempDir()+"/a/b"))
}

func TestObjectsUnderOddPrefixes(t *testing.T) {
	for _, prefix := range []string{"", "a b/c+d/", "100%/", "modèles/模型/", `a&<"\?#/`, "__0x2f__/", "..a/"} {
		s := newServer(t)
		location := url.URL{Scheme: "s3", Host: "bucket", Path: "/" + prefix}
		wantObjectsToWork(t, must(remote.Open(t.Context(), location.String())))
		want(t, "the object under "+prefix, string(s.objects[prefix+"format"]), "format")
	}
}

func modeOf(elements ...string) fs.FileMode {
	return must(os.Stat(filepath.Join(elements...))).Mode() &^ fs.ModeDir
}

func TestWhatADirectoryHolds(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	at := newPlace(t)
	check(t, at.Write(t.Context(), "packs/a", []byte("data")))
	want(t, "the remote's mode", modeOf(at.dir), 0o700)
	want(t, "a directory's mode", modeOf(at.dir, "packs"), 0o700)
	want(t, "a file's mode", modeOf(at.dir, "packs/a"), 0o644)
	for _, name := range []string{"../outside", "/x", "", ".", "packs"} {
		if at.Write(t.Context(), name, nil) == nil {
			t.Errorf("wrote %q", name)
		}
	}
	wantText(t, fmt.Sprint(openDirectory(t, at.dir+"/other").Delete(t.Context(), "../packs/a")), "cannot name an object")
	want(t, "files", fmt.Sprint(must(at.List(t.Context(), ""))), "map[packs/a:4]")
	want(t, "files beside the remote", len(glob(at.dir, "../*")), 1)
}

func TestASetgidDirectoryPassesOnItsGroupsRights(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	for _, mode := range []fs.FileMode{0o770 | fs.ModeSetgid, 0o750 | fs.ModeSetgid} {
		parent := t.TempDir()
		check(t, os.Chmod(parent, mode))
		at := openDirectory(t, parent+"/remote")
		var writers errgroup.Group
		for i := range 8 {
			writers.Go(func() error { return at.Write(t.Context(), fmt.Sprint("records/hour/", i), nil) })
		}
		check(t, writers.Wait())
		for _, dir := range []string{"remote", "remote/records", "remote/records/hour"} {
			want(t, dir, modeOf(parent, dir), mode)
			want(t, "entries beside "+dir, len(glob(parent, dir, "../*")), 1)
		}
		want(t, "a file's mode", modeOf(parent, "remote/records/hour/0"), 0o640)
		want(t, "objects", len(must(at.List(t.Context(), ""))), 8)
	}
}

func TestStrayFilesInADirectoryAreHarmless(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	a.add("m", note("text"))
	a.push(at)
	for name := range must(at.List(t.Context(), "")) {
		for _, suffix := range []string{".18c2f.tmp", ".attrs"} {
			check(t, os.WriteFile(filepath.Join(at.dir, name+suffix), []byte("stray"), 0o600))
		}
	}
	want(t, "files listed", len(must(at.List(t.Context(), "format"))), 3)
	restored(t, at).wantFiles("m", note("text"))
}
