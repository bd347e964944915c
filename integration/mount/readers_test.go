//go:build linux

package mount

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func TestHeldFileStaysWhole(t *testing.T) {
	// The held weights are a delta, so that their base must be spared too.
	base := harness.Weights(1, 3<<20)
	tuned := harness.Tuned(2, base)
	asModel := func(w []byte) harness.Files {
		return harness.Files{weightsFile: harness.Safetensors(map[string][]byte{"w": w})}
	}
	files := asModel(tuned)
	for _, how := range holds {
		for view, file := range map[string]struct {
			path string
			data []byte
		}{
			"models":  {"m/" + weightsFile, files[weightsFile]},
			"objects": {hash(files[weightsFile]), files[weightsFile]},
			"tvm":     {"m/params_shard_0.bin", nil},
		} {
			// The race detector is slow, so it takes each view with one way of holding.
			if harness.Race && !harness.Soak() && (how == mapped) != (view == "models") {
				continue
			}
			t.Run(how+" in "+view, func(t *testing.T) {
				s := harness.NewStore(t)
				add(s, "base", asModel(base))
				s.Run("add", files.Write(t, t.TempDir()), "m", "--base", "base")
				if file.data == nil { // from another process, so as to leave this one's caches cold
					file.data = read(t, s.Mount().Path(view, file.path))
				}
				m := s.Mount()
				h := hold(t, how, m.Path(view, file.path), file.data)
				next := model(3)
				add(s, "m", next)
				next.Check(t, m.Path("models/m"))
				for _, command := range [][]string{{"rm", "m"}, {"rm", "base"}, {"gc"}, {"reindex"}, {"gc"}} {
					s.Run(command...)
				}
				h.check()
				h.release()
				eventually(t, "gc frees the closed file", func() bool {
					s.Run("gc")
					return len(packs(t, s.Dir)) == 0
				})
				equal(t, "log", m.Log(), "")
			})
		}
	}
}

func TestSecondReadStaysInTheKernel(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		files := model(1)
		a.add("m", files)
		dir, pid := a.mount()
		load := func() { a.reads(dir+"/models/m/"+weightsFile, files[weightsFile]) }
		equal(t, "the first read reaches the mount", reachesMount(t, pid, load), true)
		equal(t, "the second does", reachesMount(t, pid, load), false)
		files["README.md"] = []byte("new")
		a.add("m", files)
		equal(t, "one after a change to another file does", reachesMount(t, pid, load), false)
	})
}

func TestWarmAndDropSpareReaders(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		files := model(1)
		a.add("m", files)
		dir, _ := a.mount()
		path := dir + "/models/m/" + weightsFile
		var holders []*holder
		join := func() {
			for _, how := range holds {
				holders = append(holders, a.hold(how, path, files[weightsFile]))
			}
		}
		check := func() {
			t.Helper()
			for _, h := range holders {
				h.check()
			}
		}
		join()
		for _, command := range [][]string{{"warm", "m"}, {"warm", "--drop", "m"}, {"warm", "m"}} {
			a.run(command...)
			join()
			check()
		}
		a.run("rm", "m")
		a.run("gc")
		check()
		for _, h := range holders {
			h.release()
		}
		eventually(t, "gc frees the copies", func() bool {
			a.run("gc")
			return listing(t, a.store+"/warm") == ""
		})
	})
}

func TestRootReadsWarmFilesPastTheMount(t *testing.T) {
	var system unix.Utsname
	var major, minor int
	must(t, unix.Uname(&system))
	if _, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor); err != nil || major*100+minor < 609 {
		harness.Lacking(t, "passthrough needs Linux 6.9")
	}
	a, files := newAccount(t, root), model(1)
	a.add("m", files)
	dir, pid := a.mount()
	reaches := func(how string) bool {
		h := a.hold(how, dir+"/models/m/"+weightsFile, files[weightsFile])
		return reachesMount(t, pid, h.check)
	}
	for _, how := range holds {
		a.run("warm", "m")
		equal(t, how+" and warm, it reaches the mount", reaches(how), false)
		a.run("warm", "--drop", "m")
		equal(t, how+" and dropped, it reaches the mount", reaches(how), true)
	}
}

func TestWarmReplacesADamagedCopy(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		files := model(1)
		a.add("m", files)
		a.run("warm", "m")
		dir, _ := a.mount()
		path, warmCopy := dir+"/models/m/"+weightsFile, a.store+"/warm/"+hash(files[weightsFile])
		flipMiddleByte(t, warmCopy)
		a.hold(opened, path, files[weightsFile]).check()
		refused(t, a.try("verify"), weightsFile, "warm copy")
		a.run("warm", "m")
		a.run("verify")
		a.reads(path, files[weightsFile])
		must(t, os.Truncate(warmCopy, 100))
		a.reads(path, files[weightsFile])
	})
}
