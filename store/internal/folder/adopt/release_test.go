//go:build linux

package adopt

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

func (x fixture) wantPlain(name string, want []byte) {
	x.T.Helper()
	if got, err := os.ReadFile(x.path(name)); !slices.Equal(got, want) {
		x.T.Errorf("%s reads as %s (error: %v), want %s", name, digest(got), err, digest(want))
	}
}

// wantLeft checks that a release has left one stub, and that the next brings it back.
func (x fixture) wantLeft(result Released, name, reason string, want []byte) {
	x.T.Helper()
	if len(result.Problems) != 1 || result.Problems[0].Path != name || !strings.Contains(result.Problems[0].Reason, reason) {
		x.T.Errorf("the release gives %+v", result)
	}
	x.GC(gc.Options{})
	storetest.Must(x.release(hooks{}, ReleaseOptions{}))
	x.wantPlain(name, want)
}

func (x fixture) packs() []string { return storetest.Must(filepath.Glob(x.Path("packs/*"))) }

func TestAReleaseKeepsAStubThatTurnsUpMeanwhile(t *testing.T) {
	for _, c := range []struct {
		how, name string
		bring     func(from, to string) error
	}{
		{"moved back", tuned, os.Rename},
		{"moved elsewhere", "elsewhere", os.Rename},
		{"copied", "copy", func(from, to string) error { return os.Symlink(storetest.Must(os.Readlink(from)), to) }},
	} {
		t.Run(c.how, func(t *testing.T) {
			x := newAbsorbed(t)
			away := x.dir + ".away"
			storetest.Check(t, os.Rename(x.path(tuned), away))
			bring := sync.OnceFunc(func() { storetest.Check(t, c.bring(away, x.path(c.name))) })
			result := storetest.Must(x.release(hooks{}, ReleaseOptions{DropMissing: true, Progress: func(int64, int64) { bring() }}))
			x.wantLeft(result, c.name, "release again", originals[tuned])
		})
	}
}

func TestAReleaseKeepsAStubInADirectoryThatItCannotRead(t *testing.T) {
	if !isRoot() {
		t.Skip("this test needs root")
	}
	x := newAbsorbed(t)
	storetest.Check(t, errors.Join(os.Chown(x.path("new"), 1234, 1234), os.Chmod(x.path("new"), 0o700)))
	var result Released
	ended := make(chan error)
	go func() {
		runtime.LockOSThread() // the thread gives up root's way past modes, and ends with the goroutine
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		err := unix.Capget(&header, &sets[0])
		sets[0].Effective &^= 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH
		if err = errors.Join(err, unix.Capset(&header, &sets[0])); err == nil {
			result, err = x.release(hooks{}, ReleaseOptions{DropMissing: true})
		}
		ended <- err
	}()
	storetest.Check(t, <-ended)
	x.wantLeft(result, tuned, "cannot be read", originals[tuned])
}

func TestDamageToAModelDoesNotStopAReleaseWithLittleRoom(t *testing.T) {
	x := newFixture(t)
	x.dir = filepath.Join(storetest.Must(filepath.EvalSymlinks(newLoopDisk(t).dir)), "folder")
	x.fill()
	x.with(x.absorbAll)
	ours := x.packs()
	x.Run("add other m")
	x.DropParity()
	for _, name := range x.packs() {
		if !slices.Contains(ours, name) {
			storetest.Check(t, os.Remove(name))
		}
	}
	if result := storetest.Must(x.release(hooks{}, ReleaseOptions{})); len(result.Problems) > 0 {
		t.Errorf("the release gives %+v", result)
	}
	x.wantPlain(base, originals[base])
	x.wantPlain(tuned, originals[tuned])
}

func TestAnUnreadablePackHoldsUpOnlyItsOwnFile(t *testing.T) {
	x := newAbsorbed(t)
	older := x.packs()
	newest := modeltest.Safetensors(modeltest.Weights("other", 9, 5000))
	modeltest.Files{"newest": newest}.WriteTo(t, x.dir)
	x.with(x.absorbAll)
	added := slices.DeleteFunc(x.packs(), func(name string) bool { return slices.Contains(older, name) })
	// A directory opens as a pack does, and fails each read.
	aside := t.TempDir()
	for _, name := range added {
		storetest.Check(t, errors.Join(os.Rename(name, filepath.Join(aside, filepath.Base(name))), os.Mkdir(name, 0o700)))
	}
	result, err := x.release(hooks{}, ReleaseOptions{})
	storetest.Check(t, err)
	x.wantPlain(base, originals[base])
	x.wantPlain(tuned, originals[tuned])
	for _, name := range added {
		storetest.Check(t, errors.Join(os.Remove(name), os.Rename(filepath.Join(aside, filepath.Base(name)), name)))
	}
	x.wantLeft(result, "newest", "once the store can be read", newest)
}

func TestARescuedFileIsForItsOwnerAlone(t *testing.T) {
	x := newAbsorbed(t)
	displaced := x.path(Reserved + "/" + backing.Old + "X")
	storetest.Check(t, errors.Join(os.WriteFile(displaced, []byte("secret"), 0o600), os.Chmod(displaced, 0o666)))
	x.with(func(*Folder) {})
	x.wantPlain("tensorfs-recovered-X", []byte("secret"))
	if mode := storetest.Must(os.Stat(x.path("tensorfs-recovered-X"))).Mode(); mode != 0o600 {
		t.Errorf("its mode is %v", mode)
	}
}

func TestADisplacedOriginalGoesOnlyIfTheStoreHasItsBytes(t *testing.T) {
	for _, changed := range []bool{false, true} {
		x := newFixture(t)
		crashed := false
		crashBeforeUnlink := func(op disk.Op) error {
			if crashed = crashed || op.Verb == disk.Remove && strings.HasPrefix(op.Path, backing.Old); crashed {
				return unix.EIO
			}
			return nil
		}
		storetest.Check(t, x.try(hooks{inFolder: crashBeforeUnlink}, func(f *Folder) error { return f.Absorb(t.Context(), nil) }))
		// Without its stub it has no place to go back to.
		storetest.Check(t, os.Remove(x.path(base)))
		displaced := storetest.Must(filepath.Glob(x.path(Reserved + "/" + backing.Old + "*")))[0]
		data, mtime := slices.Clone(originals[base]), storetest.Must(os.Stat(displaced)).ModTime()
		if changed {
			data[len(data)-1]++
		}
		storetest.Check(t, errors.Join(os.WriteFile(displaced, data, 0), os.Chtimes(displaced, mtime, mtime)))
		x.with(func(*Folder) {})
		rescued := storetest.Must(filepath.Glob(x.path("tensorfs-recovered-*")))
		if (len(rescued) == 1) != changed {
			t.Fatalf("with changed=%v, these are rescued: %q", changed, rescued)
		} else if changed {
			x.wantPlain(filepath.Base(rescued[0]), data)
		}
	}
}

func TestNoLinkIsFollowedToAFolder(t *testing.T) {
	x := newFixture(t)
	storetest.Check(t, errors.Join(os.Symlink(x.dir, x.dir+".link"), os.Symlink("nothing", x.dir+".dangling")))
	for path, want := range map[string]string{".link": "symbolic link", ".link/old": "symbolic link", ".dangling": "no such file"} {
		err := fixture{x.World, x.dir + path}.try(hooks{}, func(*Folder) error { return nil })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("adopting %s gives %v", path, err)
		}
	}
}

// A release on a full disk needs the space of one file for the next.
func TestADeletedPackIsNotKeptOpen(t *testing.T) {
	x := newAbsorbed(t)
	x.with(func(f *Folder) {
		x.wantContent(f, tuned, originals[tuned])
		storetest.Check(t, errors.Join(remove(f, tuned), f.reclaim(t.Context())))
		for _, fd := range storetest.Must(filepath.Glob("/proc/self/fd/*")) {
			if name, _ := os.Readlink(fd); strings.HasPrefix(name, x.Path("packs")) && strings.HasSuffix(name, "(deleted)") {
				t.Errorf("%s is open", name)
			}
		}
	})
}
