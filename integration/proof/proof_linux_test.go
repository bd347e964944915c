// Package proof_test runs the proof before deleting, and `add --move`, on real file systems.
package proof_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// noise does not compress, so a pack has it as it is.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

var model = harness.Files{"weights": noise(1, 64<<10), "sub/config": []byte("{}")}

// mount runs mount(8) with args and dir, and undoes that when the test ends.
func mount(t *testing.T, dir string, args ...string) string {
	harness.NeedRoot(t)
	must(t, os.MkdirAll(dir, 0o755))
	if output, err := exec.Command("mount", append(args, dir)...).CombinedOutput(); err != nil {
		harness.Lacking(t, string(output))
	}
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// newDisk returns the directory of a new ext4 that lies in the file image.
func newDisk(t *testing.T, image, size string) string {
	harness.NeedTools(t, "mkfs.ext4")
	must(t, exec.Command("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-O", "^has_journal", image, size).Run())
	return mount(t, t.TempDir(), "-o", "loop", image)
}

func expect(t *testing.T, result harness.Result, code int, phrase string) {
	t.Helper()
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, phrase) {
		t.Fatalf("want exit %d and %q, got %+v", code, phrase, result)
	}
}

func TestAPathThatOverlapsTheStoreIsNeverHeld(t *testing.T) {
	for name, arrange := range map[string]func(t *testing.T, s *harness.Store, dir string) (phrase string){
		"the store is bound from under it": func(t *testing.T, s *harness.Store, dir string) string {
			must(t, os.Mkdir(dir+"/hidden", 0o700))
			s.Dir = mount(t, t.TempDir(), "--bind", dir+"/hidden")
			return "the store lies under"
		},
		"the store's packs are bound into it": func(t *testing.T, s *harness.Store, dir string) string {
			s.Run("add", dir, "other")
			mount(t, dir+"/hidden", "--bind", s.Dir+"/packs")
			return "part of the store"
		},
		"the store's disk is an image in it": func(t *testing.T, s *harness.Store, dir string) string {
			s.Dir = newDisk(t, dir+"/hidden", "8M") + "/store"
			return "part of the store"
		},
		"the store is mounted in it": func(_ *testing.T, s *harness.Store, dir string) string {
			s.Run("add", dir, "other")
			s.MountOn(dir + "/hidden")
			return "lies in a tensorfs mount"
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir := harness.NewStore(t), model.Write(t, t.TempDir())
			phrase := arrange(t, s, dir)
			expect(t, s.Try("add", dir, "m", "--move", "--exclude", "hidden"), 1, phrase)
			expect(t, s.Try("diff", "m", dir, "--exclude", "hidden"), 1, phrase)
			for name := range model {
				_, err := os.Stat(filepath.Join(dir, name))
				must(t, err)
			}
		})
	}
}

func TestTheStoresOwnMountIsNoOriginal(t *testing.T) {
	s := harness.NewStore(t)
	s.Run("add", model.Write(t, t.TempDir()), "m")
	shown := s.Mount().Path("models/m")
	link := t.TempDir() + "/weights"
	must(t, os.Symlink(shown+"/weights", link))
	for _, path := range []string{shown, shown + "/weights", link, mount(t, t.TempDir(), "--bind", shown)} {
		expect(t, s.Try("diff", "m", path), 1, "lies in a tensorfs mount")
	}
}

func TestADoubtFailsTheProof(t *testing.T) {
	for name, arrange := range map[string]func(t *testing.T, s *harness.Store) (dir, phrase string){
		"a store on tmpfs": func(t *testing.T, s *harness.Store) (string, string) {
			s.Dir = mount(t, t.TempDir(), "-t", "tmpfs", "tmpfs") + "/store"
			return t.TempDir(), "the store is in memory"
		},
		"a store in an image on tmpfs": func(t *testing.T, s *harness.Store) (string, string) {
			s.Dir = newDisk(t, mount(t, t.TempDir(), "-t", "tmpfs", "tmpfs")+"/image", "8M") + "/store"
			return t.TempDir(), "the store is in memory"
		},
		"files on overlayfs": func(t *testing.T, _ *harness.Store) (string, string) {
			options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", t.TempDir(), t.TempDir(), t.TempDir())
			return mount(t, t.TempDir(), "-t", "overlay", "-o", options, "overlay"), "cannot be ruled out"
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.NewStore(t)
			dir, phrase := arrange(t, s)
			model.Write(t, dir)
			expect(t, s.Try("add", dir, "m", "--move"), 1, phrase)
			expect(t, s.Try("diff", "m", dir), 1, phrase)
			if vouched := s.Try("diff", "m", dir, "--assume-no-writers"); (vouched.Code == 0) != (name == "files on overlayfs") {
				t.Errorf("with the user's word that nothing writes: %+v", vouched)
			}
			model.Check(t, dir)
		})
	}
}

func TestExtendedAttributesGoOnlyIfGivenUp(t *testing.T) {
	s, dir := harness.NewStore(t), model.Write(t, t.TempDir()+"/m")
	must(t, syscall.Setxattr(dir+"/weights", "user.origin", []byte("here"), 0))
	expect(t, s.Try("add", dir, "m", "--move"), 1, "--drop-xattrs")
	expect(t, s.Try("add", "--each", dir, "--move"), 1, "--drop-xattrs")
	expect(t, s.Try("diff", "m", dir), 1, "do not delete it")
	model.Check(t, dir)
	expect(t, s.Try("diff", "m", dir, "--drop-xattrs"), 0, "user.origin")
	expect(t, s.Try("add", dir, "m", "--move", "--drop-xattrs"), 0, "user.origin")
	if _, err := os.Lstat(dir); err == nil {
		t.Error("the directory is still there")
	}
}

func TestAnotherUsersFileIsADoubt(t *testing.T) {
	harness.NeedRoot(t)
	const nobody = 65534
	home := t.TempDir()
	dir := model.Write(t, home+"/m")
	program, err := os.ReadFile(harness.Binary)
	must(t, err, os.WriteFile(home+"/tensorfs", program, 0o755), os.Chmod(filepath.Dir(home), 0o755))
	for _, path := range []string{home, dir, dir + "/sub", dir + "/sub/config"} {
		must(t, os.Chown(path, nobody, nobody))
	}
	try := func(args ...string) harness.Result {
		command := exec.Command(home+"/tensorfs", append(args, "--store", home+"/store")...)
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		output, _ := command.CombinedOutput()
		return harness.Result{Stderr: string(output), Code: command.ProcessState.ExitCode()}
	}
	expect(t, try("add", dir, "--move"), 1, "a writer of weights cannot be ruled out, as it belongs to another user")
	expect(t, try("diff", "m", dir), 1, "another user")
	model.Check(t, dir)
	must(t, os.Chown(dir+"/weights", nobody, nobody))
	expect(t, try("add", dir, "--move"), 0, "deleted 2 files")
}

// The page cache has the right bytes throughout.
func TestTheProofReadsTheDevice(t *testing.T) {
	for where, c := range map[string]struct {
		warm   bool
		phrase string
	}{"packs": {false, "--repair"}, "warm": {true, "warm copy"}} {
		t.Run(where, func(t *testing.T) {
			s, image, dir := harness.NewStore(t), t.TempDir()+"/image", model.Write(t, t.TempDir())
			s.Dir = newDisk(t, image, "8M") + "/store"
			s.Run("add", dir, "m")
			s.Run("warm", "m")
			s.Run("diff", "m", dir)
			cached, err := harness.ReadFiles(s.Dir + "/" + where)
			must(t, err)
			spoilOnDevice(t, image, model["weights"][:64], c.warm)
			cached.Check(t, s.Dir+"/"+where)
			expect(t, s.Try("diff", "m", dir), 1, c.phrase)
		})
	}
}

func TestVerifyReadsTheDevice(t *testing.T) {
	for where, c := range map[string]struct {
		needle  []byte
		aligned bool
	}{
		"packs":   {model["weights"][:64], false},
		"warm":    {model["weights"][:64], true},
		"journal": {[]byte(`{"number":1,`), true},
	} {
		t.Run(where, func(t *testing.T) {
			s, image := harness.NewStore(t), t.TempDir()+"/image"
			s.Dir = newDisk(t, image, "8M") + "/store"
			s.Run("add", model.Write(t, t.TempDir()), "m")
			s.Run("warm", "m")
			cached, err := harness.ReadFiles(s.Dir + "/" + where)
			must(t, err)
			spoilOnDevice(t, image, c.needle, c.aligned)
			cached.Check(t, s.Dir+"/"+where)
			expect(t, s.Try("verify"), 1, where)
			s.Run("verify", "--repair")
			s.Run("verify")
		})
	}
}

// spoilOnDevice flips a bit where an image has needle: at the start of a block, or elsewhere.
func spoilOnDevice(t *testing.T, image string, needle []byte, aligned bool) {
	data, err := os.ReadFile(image)
	must(t, err)
	file, err := os.OpenFile(image, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	for at := range data {
		if bytes.HasPrefix(data[at:], needle) && (at%4096 == 0) == aligned {
			_, err := file.WriteAt([]byte{data[at] ^ 1}, int64(at))
			must(t, err)
			return
		}
	}
	t.Fatal("the image does not have the bytes")
}

func TestANearlyFullDiskCanBeEmptied(t *testing.T) {
	const models, size = 8, 2 << 20
	s, disk := harness.NewStore(t), newDisk(t, t.TempDir()+"/image", "32M")
	s.Dir = disk + "/store"
	for i := range byte(models) {
		repository := harness.Files{"blobs/1": noise(i, size)}.Write(t, fmt.Sprint(disk, "/hub/models--m", i))
		snapshot := repository + "/snapshots/" + strings.Repeat("a", 40)
		must(t, os.MkdirAll(snapshot, 0o755), os.Symlink("../../blobs/1", snapshot+"/weights"))
	}
	var stat unix.Statfs_t
	must(t, unix.Statfs(disk, &stat))
	must(t, os.WriteFile(disk+"/filler", make([]byte, int(stat.Bavail)*int(stat.Bsize)-2*size), 0o600))

	s.Run("add", disk+"/hub", "--move")
	harness.Files{}.Check(t, disk+"/hub")
	for i := range byte(models) {
		out := t.TempDir() + "/out"
		s.Run("export", fmt.Sprint("m", i), out)
		harness.Files{"weights": noise(i, size)}.Check(t, out)
	}
}
