//go:build linux

package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func TestChangesShowAtOnceInEveryMount(t *testing.T) {
	s := harness.NewStore(t)
	mounts := []*harness.Mount{s.Mount(), s.Mount()}
	absent(t, s.Dir)
	// Each look also fills the kernel's caches with what the next command outdates.
	expect := func(top string, models map[string]harness.Files) {
		t.Helper()
		for _, m := range mounts {
			for _, view := range []string{"models", "tvm", "safetensors"} {
				equal(t, view, listing(t, m.Path(view)), top)
			}
			for _, name := range []string{"org/model", "copy"} {
				if files, ok := models[name]; ok {
					files.Check(t, m.Path("models", name))
				} else {
					absent(t, m.Path("models", name, weightsFile))
				}
			}
		}
	}
	first, second := model(1), model(2)
	reshaped := harness.Files{"config.json/now-a-directory": []byte("x"), weightsFile: harness.Safetensors(nil)}
	expect("", nil)
	add(s, "org/model", first)
	expect("org", map[string]harness.Files{"org/model": first})
	s.Run("tag", "org/model", "copy")
	id := add(s, "org/model", second)
	expect("copy org", map[string]harness.Files{"org/model": second, "copy": first})
	s.Run("rm", "org/model@"+id)
	s.Run("tag", id, "copy")
	expect("copy org", map[string]harness.Files{"org/model": first, "copy": second})
	s.Run("rm", "org/model")
	expect("copy", map[string]harness.Files{"copy": second})
	add(s, "copy", reshaped)
	for _, m := range mounts {
		reshaped.Check(t, m.Path("models/copy"))
	}
	s.Run("rm", "copy")
	expect("", nil)
}

func TestOpenDirectoryShowsTheNextVersion(t *testing.T) {
	s := harness.NewStore(t)
	add(s, "m", harness.Files{"old": []byte("1")})
	dir, err := os.OpenRoot(s.Mount().Path("models/m"))
	must(t, err)
	defer dir.Close()
	add(s, "m", harness.Files{"new": []byte("2")})
	data, err := dir.ReadFile("new")
	must(t, err)
	equal(t, "new", string(data), "2")
	_, err = dir.Stat("old")
	failsWith(t, "old", err, fs.ErrNotExist)
}

// Containers get a model by a bind mount, or by an overlay when they must write.
func TestBindMountAndOverlayAboveTheMount(t *testing.T) {
	s, source := harness.NewStore(t), oddTree(t)
	addDir(s, "m", source)
	dir, bound, merged, layers := s.Mount().Path("models/m"), t.TempDir(), t.TempDir(), t.TempDir()
	systemMount(t, dir, bound, "", syscall.MS_BIND)
	systemMount(t, "tmpfs", layers, "tmpfs", 0)
	must(t, os.Mkdir(layers+"/upper", 0o755))
	must(t, os.Mkdir(layers+"/work", 0o755))
	must(t, unix.Mount("overlay", merged, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", dir, layers)))
	defer func() { must(t, unix.Unmount(merged, unix.MNT_DETACH)) }()
	// The other twin has the same content, and must keep it.
	change := harness.Files{"a/twin": []byte("changed")}
	sameTree(t, change.Write(t, merged), change.Write(t, source))

	next := model(2)
	add(s, "m", next)
	next.Check(t, bound)
}

func TestOddTreeComesBack(t *testing.T) {
	s, source := harness.NewStore(t), oddTree(t)
	id := addDir(s, "größe/模型 1", source)
	m := s.Mount()
	dir := m.Path("models/größe/模型 1")
	sameTree(t, dir, source)
	sameTree(t, m.Path("snapshots", id), source)
	equal(t, "through the link", string(read(t, dir+"/link/twin")), "twin")
	equal(t, "script", output(t, exec.Command(dir+"/run.sh")), "ran\n")
	failsWith(t, "access to execute", unix.Access(dir+"/config.json", unix.X_OK), syscall.EACCES)
	output(t, exec.Command("sync", dir, dir+"/"+weightsFile))
	// cp seeks for holes, tries to clone, and copies attributes.
	copied := t.TempDir() + "/copy"
	output(t, exec.Command("cp", "-a", "--sparse=always", dir, copied))
	sameTree(t, copied, source)
	for _, view := range []string{"models", "tvm", "safetensors", "snapshots", "objects", "hf"} {
		absent(t, m.Path(view, "caf\xe9"))
		absent(t, m.Path(view, "a@b"))
	}
	equal(t, "log", m.Log(), "")
}

func TestLongDirectoryIsListedWhole(t *testing.T) {
	s, files := harness.NewStore(t), harness.Files{}
	for i := range 600 {
		files[fmt.Sprintf("%0250d", i)] = nil
	}
	source := files.Write(t, t.TempDir())
	addDir(s, "m", source)
	if listing(t, s.Mount().Path("models/m")) != listing(t, source) {
		t.Error("the listings differ")
	}
}

func TestSnapshotsNeverChange(t *testing.T) {
	s := harness.NewStore(t)
	m, first, second := s.Mount(), model(1), model(2)
	older := add(s, "m", first)
	before := survey(t, m.Path("snapshots", older), factsOf)
	newer := add(s, "m", second)
	first.Check(t, m.Path("snapshots", older))
	second.Check(t, m.Path("snapshots", newer))
	sameSurvey(t, survey(t, m.Path("snapshots", older), factsOf), before)
	equal(t, "snapshots", listing(t, m.Path("snapshots")), min(older, newer)+" "+max(older, newer))
	s.Run("rm", "m@"+older)
	absent(t, m.Path("snapshots", older))
	equal(t, "snapshots", listing(t, m.Path("snapshots")), newer)
}

func TestObjectsAreLookedUpAndNeverListed(t *testing.T) {
	s := harness.NewStore(t)
	m, tensor := s.Mount(), harness.Weights(1, 3<<19)
	file := harness.Safetensors(map[string][]byte{"w": tensor})
	absent(t, m.Path("objects", hash(file)))
	add(s, "m", harness.Files{weightsFile: file, "empty": nil})
	var inspected struct{ Tensors []struct{ ID string } }
	s.JSON(&inspected, "inspect", "m")
	objects := map[string][]byte{hash(file): file, inspected.Tensors[0].ID: tensor}
	for id, data := range objects {
		equal(t, id, hash(read(t, m.Path("objects", id))), hash(data))
	}
	equal(t, "empty file", len(read(t, m.Path("objects", hash(nil)))), 0)
	equal(t, "listing", listing(t, m.Path("objects")), "")
	s.Run("rm", "m")
	s.Run("gc")
	for id := range objects {
		absent(t, m.Path("objects", id))
	}
}

func TestFileIDEqualsB3sum(t *testing.T) {
	harness.NeedTools(t, "b3sum")
	s, source := harness.NewStore(t), oddTree(t)
	addDir(s, "m", source)
	m, buffer := s.Mount(), make([]byte, 100)
	for _, name := range []string{weightsFile, "empty", "a/twin"} {
		path, want := m.Path("models/m", name), output(t, exec.Command("b3sum", "--no-names", source+"/"+name))
		n, err := unix.Getxattr(path, idAttribute, buffer)
		must(t, err)
		equal(t, name, string(buffer[:n]), strings.TrimSpace(want))
		equal(t, name, output(t, exec.Command("b3sum", "--no-names", path)), want)
		n, err = unix.Listxattr(path, buffer)
		must(t, err)
		equal(t, "attributes", string(buffer[:n]), idAttribute+"\x00")
		n, err = unix.Getxattr(path, idAttribute, nil)
		must(t, err)
		equal(t, "size of the attribute", n, 64)
		_, err = unix.Getxattr(path, idAttribute, buffer[:10])
		failsWith(t, "short buffer", err, syscall.ERANGE)
	}
	for _, path := range []string{"tvm/m/params_shard_0.bin", "tvm/m/ndarray-cache.json", "models/m", "models/m/link"} {
		_, err := unix.Lgetxattr(m.Path(path), idAttribute, buffer)
		failsWith(t, path, err, syscall.ENODATA)
		n, err := unix.Llistxattr(m.Path(path), buffer)
		must(t, err)
		equal(t, "attributes of "+path, n, 0)
	}
}

func TestEveryWriteGetsEROFS(t *testing.T) {
	s, source := harness.NewStore(t), oddTree(t)
	addDir(s, "m", source)
	m := s.Mount()
	file := m.Path("models/m", weightsFile)
	open := func(path string, flags int) error {
		file, err := os.OpenFile(path, flags, 0o644)
		return errors.Join(err, file.Close())
	}
	check := func(path string, attempts map[string]error) {
		for what, err := range attempts {
			failsWith(t, what+" "+path, err, syscall.EROFS)
		}
	}
	dirs := []string{m.Dir, m.Path("models"), m.Path("models/m"), m.Path("tvm/m"), m.Path("snapshots"), m.Path("objects"), m.Path("hf")}
	for _, dir := range dirs {
		path := dir + "/new"
		check(path, map[string]error{
			"create": open(path, os.O_CREATE), "mkdir": os.Mkdir(path, 0o755), "mkfifo": unix.Mkfifo(path, 0o644),
			"link": os.Link(file, path), "symlink": os.Symlink("x", path), "rename": unix.Rename(file, path),
		})
	}
	files := []string{file, m.Path("models/m/empty"), m.Path("tvm/m/params_shard_0.bin")}
	for _, path := range files {
		check(path, map[string]error{
			"write": open(path, os.O_WRONLY), "update": open(path, os.O_RDWR), "append": open(path, os.O_WRONLY|os.O_APPEND),
			"open to truncate": open(path, os.O_TRUNC), "truncate": os.Truncate(path, 1), "unlink": unix.Unlink(path),
		})
	}
	for _, path := range append(dirs, files...) {
		check(path, map[string]error{
			"chmod": os.Chmod(path, 0o600), "chown": os.Chown(path, 1, 1), "touch": unix.Utimes(path, nil), "access": unix.Access(path, unix.W_OK),
			"setxattr": unix.Setxattr(path, idAttribute, []byte("x"), 0), "removexattr": unix.Removexattr(path, idAttribute),
		})
	}
	check("models/m", map[string]error{
		"rmdir": unix.Rmdir(m.Path("models/m/hollow")), "unlink a link": unix.Unlink(m.Path("models/m/link")),
		"exchange": unix.Renameat2(0, file, 0, m.Path("models/m/empty"), unix.RENAME_EXCHANGE), "remove all": os.RemoveAll(m.Path("models")),
	})
	sameTree(t, m.Path("models/m"), source)
}

func TestExportReadsDotDotAfterALinkAsTheKernelDoes(t *testing.T) {
	s, files := harness.NewStore(t), model(1)
	add(s, "m", files)
	disk, link := harness.Files{"project/f": nil}.Write(t, t.TempDir()), t.TempDir()+"/link"
	must(t, os.Symlink(disk+"/project", link))
	s.Run("export", "m", link+"/../out")
	files.Check(t, disk+"/out")
}
