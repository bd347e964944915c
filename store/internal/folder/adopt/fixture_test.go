//go:build linux

package adopt

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

const (
	base      = "old/base"
	tuned     = "new/tuned"
	attribute = "user.note"
)

var (
	weights = modeltest.Weights("w", 1, 20_000)
	// originals has two files to absorb, of which one becomes a delta, and one that is too small.
	originals = modeltest.Files{
		base:         modeltest.Safetensors(weights),
		tuned:        modeltest.Safetensors(weights.Tuned(2)),
		"old/config": []byte("{}"),
	}
	settings = Settings{MinSize: 4096}
)

// fixture is a store and a directory. Its Folders are used through their nodes, without a mount.
type fixture struct {
	faulttest.World
	dir string
}

func newFixture(t *testing.T) fixture {
	testenv.NeedProofs(t)
	x := fixture{faulttest.NewWorld(t), filepath.Join(storetest.Must(filepath.EvalSymlinks(t.TempDir())), "folder")}
	x.fill()
	return x
}

// fill makes the directory anew.
func (x fixture) fill() {
	storetest.Check(x.T, os.RemoveAll(x.dir))
	originals.WriteTo(x.T, x.dir)
	storetest.Check(x.T, unix.Setxattr(x.path(base), attribute, []byte("kept"), 0))
	storetest.Check(x.T, os.Chmod(x.path(base), 0o640))
	for i, name := range []string{base, tuned, "old/config", "old", "new"} {
		storetest.Check(x.T, os.Chtimes(x.path(name), time.Time{}, time.Unix(1e9+int64(i), 7)))
	}
}

func (x fixture) path(name string) string { return filepath.Join(x.dir, name) }

// hooks see the operations on the store and those on the folder.
type hooks struct{ inStore, inFolder disk.Hook }

// try runs fn on the adopted folder, as a new process would.
func (x fixture) try(h hooks, fn func(*Folder) error) error {
	return x.With(h.inStore, func(r *repo.Repo) error {
		f, err := Adopt(x.T.Context(), r, x.dir, Options{Settings: settings}, h.inFolder)
		if err != nil {
			return err
		}
		defer f.Close()
		return fn(f)
	})
}

func (x fixture) with(fn func(*Folder)) {
	x.T.Helper()
	storetest.Check(x.T, x.try(hooks{}, func(f *Folder) error { fn(f); return nil }))
}

// absorbAll must leave nothing that is large enough.
func (x fixture) absorbAll(f *Folder) {
	x.T.Helper()
	storetest.Check(x.T, f.Absorb(x.T.Context(), nil))
	if status := x.status(f); len(status.Waiting)+len(status.LeftAlone)+len(status.Damage) > 0 {
		x.T.Fatalf("not all is absorbed: %+v", status)
	}
}

func (x fixture) status(f *Folder) Status {
	x.T.Helper()
	status, err := f.Status(x.T.Context())
	storetest.Check(x.T, err)
	return status
}

func (x fixture) release(h hooks, options ReleaseOptions) (result Released, err error) {
	err = x.With(h.inStore, func(r *repo.Repo) error {
		result, err = Release(x.T.Context(), r, x.dir, options, h.inFolder)
		return err
	})
	return result, err
}

func (x fixture) isStub(name string) bool {
	target, _ := os.Readlink(x.path(name))
	_, isStub := stub.Parse(target)
	return isStub
}

func (x fixture) packBytes() (size int64) {
	for _, name := range storetest.Must(filepath.Glob(x.Path("packs/*"))) {
		size += storetest.Must(os.Stat(name)).Size()
	}
	return size
}

func useOpen(f *Folder, name string, flags int, fn func(*Handle) error) error {
	return f.withNode(name, func(n *Node) error {
		h, err := n.Open(flags)
		if err != nil {
			return err
		}
		defer h.Close()
		return fn(h)
	})
}

func remove(f *Folder, name string) error {
	return f.withNode(path.Dir(name), func(dir *Node) error { return dir.Remove(path.Base(name), false) })
}

func readAll(h *Handle) ([]byte, error) {
	parts, done, err := h.LendAt(make([]byte, 1<<20), 0)
	if err != nil {
		return nil, err
	}
	defer done()
	return slices.Concat(parts...), nil
}

func readFile(f *Folder, name string) (data []byte, err error) {
	err = useOpen(f, name, os.O_RDONLY, func(h *Handle) error {
		data, err = readAll(h)
		return err
	})
	return data, err
}

// look is what a program can see of a file or directory, but for its ctime and inode number.
type look struct {
	mode          uint32
	mtime         stub.Time
	content, note string
}

// looks are by path.
type looks map[string]look

func (l looks) String() (text string) {
	for _, name := range slices.Sorted(maps.Keys(l)) {
		text += fmt.Sprintf("\n%s %+v", name, l[name])
	}
	return text
}

func digest(data []byte) string { return fmt.Sprintf("%d:%.4x", len(data), blake3.Sum256(data)) }

// names lists all that is in the directory, but for the staging directory.
func (x fixture) names() (names []string) {
	storetest.Check(x.T, fs.WalkDir(os.DirFS(x.dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if name != "." && !strings.HasPrefix(name, Reserved) {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// plainLooks describes the directory as it really is.
func (x fixture) plainLooks() looks {
	all := looks{}
	for _, name := range x.names() {
		var stat unix.Stat_t
		storetest.Check(x.T, unix.Lstat(x.path(name), &stat))
		note := make([]byte, 16)
		size, _ := unix.Lgetxattr(x.path(name), attribute, note)
		l := look{mode: stat.Mode, mtime: stub.Time{Sec: stat.Mtim.Sec, Nsec: uint32(stat.Mtim.Nsec)}, note: string(note[:max(size, 0)])}
		if stat.Mode&unix.S_IFMT == unix.S_IFREG {
			l.content = digest(storetest.Must(os.ReadFile(x.path(name))))
		}
		all[name] = l
	}
	return all
}

// shownLooks describes the directory as a mount would show it.
func (x fixture) shownLooks(f *Folder) (looks, error) {
	all := looks{}
	for _, name := range x.names() {
		if err := f.withNode(name, func(n *Node) error {
			attr, err := n.Attr()
			note := make([]byte, 16)
			size, _ := n.Getxattr(attribute, note)
			l := look{mode: attr.Mode, mtime: attr.Mtime, note: string(note[:size])}
			if attr.Mode&unix.S_IFMT == unix.S_IFREG {
				data, readErr := readFile(f, name)
				l.content, err = digest(data), errors.Join(err, readErr)
			}
			all[name] = l
			return err
		}); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return all, nil
}

func (x fixture) wantContent(f *Folder, name string, want []byte) {
	x.T.Helper()
	if got, err := readFile(f, name); err != nil || !slices.Equal(got, want) {
		x.T.Fatalf("%s reads as %s (error: %v), want %s", name, digest(got), err, digest(want))
	}
}
