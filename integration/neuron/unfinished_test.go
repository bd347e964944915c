//go:build linux

package neuron

import (
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/neuron"
)

// wholeNEFF has a header that gives its length.
func wholeNEFF() string {
	neff := make([]byte, 5000)
	binary.LittleEndian.PutUint64(neff[8:], 1024)
	binary.LittleEndian.PutUint64(neff[16:], 5000-1024)
	return string(neff)
}

func TestUnfinishedEntryGivesWayToAStoredOne(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	cache, good := m.Path("neuron/cache"), harness.Files{}
	harness.Files{
		module(1) + "/model.neff": []byte(wholeNEFF()[:2000]), module(2) + "/model.neff": []byte("junk"),
		"moved/model.neff": []byte("junk"), module(4) + "/model.hlo_module.pb": []byte("another graph"),
	}.Write(t, cache)
	must(t, os.Rename(cache+"/moved", filepath.Join(cache, module(3))))
	for i := 1; i <= 4; i++ {
		maps.Copy(good, finished(module(i), wholeNEFF()))
	}
	importPath(s, good.Write(t, t.TempDir()))
	touched := filepath.Join(cache, module(2), "touched")
	must(t, os.WriteFile(touched, nil, 0o666))
	must(t, os.RemoveAll(touched))
	eventually(t, "the stored entries show", func() bool {
		for name := range good {
			if !exists(filepath.Join(cache, name)) {
				return false
			}
		}
		return len(status(s).Scratch) == 0
	})
	good.Check(t, cache)
	good.Check(t, remountEmpty(s, m).Path("neuron/cache"))
}

func TestRunningCompileIsNotMixedWithAStoredEntry(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	dir := m.Path("neuron/cache", module(1))
	compiler := startWorker(t, m, inNEFF, module(1))
	imported := finished(module(1), "imported")
	imported[module(1)+"/extra"] = nil
	importPath(s, imported.Write(t, t.TempDir()))
	equal(t, "the stored marker shows", exists(dir+"/model.done"), false)
	compiled := compiler.finish()[0]
	checkHits(t, remountEmpty(s, m), map[string]string{module(1): compiled.neff})
	equal(t, "a file of the other compile shows", exists(dir+"/extra"), false)
}

func TestShortNEFFIsNoHit(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	cache := m.Path("neuron/cache")
	importPath(s, finished(module(4), wholeNEFF()).Write(t, t.TempDir()))
	for i := 1; i <= 4; i++ {
		harness.Files{module(i) + "/model.neff": []byte(wholeNEFF()[:2000])}.Write(t, cache)
		if i < 4 {
			harness.Files{module(i) + "/model.done": nil}.Write(t, cache)
		}
		eventually(t, "the marker is hidden", func() bool { return !exists(filepath.Join(cache, module(i), "model.done")) })
	}
	equal(t, "outcome", startWorker(t, m, never, module(1)).finish()[0].how, "compiled")
	must(t, os.RemoveAll(filepath.Join(cache, module(2))))
	var removed neuron.Removed
	s.JSON(&removed, "neuron", "rm", "--failed")
	equal(t, "removed", removed.Entries, []string{module(3), module(4)})
	finished(".", wholeNEFF()).Check(t, filepath.Join(cache, module(4)))
	waitUntilStored(s, 2)
}

func TestHalfWrittenExportIsNotStored(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	export := versionDir + "/MODULE_0123456789abcdef012"
	harness.Files{export + "0/model.neuron": []byte("PK\x03\x04 and no end"), export + "1/config.json": []byte("{}")}.Write(t, m.Path("neuron/cache"))
	must(t, m.Stop())
	now := status(s)
	equal(t, "stored entries", now.Entries, 0)
	equal(t, "scratch", states(now.Scratch), map[neuron.State]int{neuron.Incomplete: 2})
}

func TestCacheInASubdirectory(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	key := "job1/" + module(1)
	must(t, startWorker(t, m, afterLock, key).command.Process.Kill())
	equal(t, "outcome", startWorker(t, m, never, key).finish()[0].how, "compiled")
	equal(t, "stray files", len(status(s).Stray), 5)
	equal(t, "status names one", strings.Contains(s.Try("neuron", "status").Stderr, key), true)
}
