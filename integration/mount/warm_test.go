//go:build linux

package mount

import (
	"os"
	"strings"
	"sync"
	"testing"

	"tensorfs/integration/internal/harness"
)

// spoil flips a byte and leaves the modification time, as a faulty disk or a restore would.
func spoil(t *testing.T, path string) {
	info, err := os.Stat(path)
	must(t, err)
	flipMiddleByte(t, path)
	must(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
}

func warmStore(t *testing.T) (s *harness.Store, weights []byte, warmCopy string) {
	s, weights = harness.NewStore(t), harness.Safetensors(map[string][]byte{"w": harness.Weights(1, 8<<20)})
	add(s, "m", harness.Files{weightsFile: weights})
	s.Run("warm", "m")
	return s, weights, s.Dir + "/warm/" + hash(weights)
}

func openTogether(t *testing.T, path string) {
	var openers sync.WaitGroup
	for range 8 {
		openers.Go(func() { failsWith(t, "an open", openError(path), nil) })
	}
	openers.Wait()
}

func TestADamagedWarmCopyIsLoggedOnceAndNotServed(t *testing.T) {
	s, weights, warmCopy := warmStore(t)
	spoil(t, warmCopy)
	m := s.Mount()
	openTogether(t, m.Path("models/m", weightsFile))
	for _, path := range []string{"models/m/" + weightsFile, "objects/" + hash(weights)} {
		equal(t, path, hash(read(t, m.Path(path))), hash(weights))
	}
	equal(t, "lines in the log", strings.Count(m.Log(), "warm copy is damaged"), 1)
}

func TestAWarmCopyIsCheckedOnceAndAgainWhenItChanges(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		weights := harness.Safetensors(map[string][]byte{"w": harness.Weights(1, 8<<20)})
		a.add("m", harness.Files{weightsFile: weights})
		a.run("warm", "m")
		dir, pid := a.mount()
		path := dir + "/models/m/" + weightsFile
		opens := func() {
			output(t, a.command("sh", "-c", `for i in 1 2 3 4; do true <"$0" & done; wait; true <"$0"`, path))
		}
		equal(t, "readings of the copy", ioOf(t, pid, "rchar", opens)/len(weights), 1)
		holder := a.hold(opened, path, weights)
		spoil(t, a.store+"/warm/"+hash(weights))
		a.reads(path, weights)
		holder.release()
	})
}

func TestAWarmCopyOutlivesItsPacks(t *testing.T) {
	s, weights, _ := warmStore(t)
	m := s.Mount()
	stat(t, m.Path("models/m", weightsFile))
	s.DropParity()
	for _, pack := range packs(t, s.Dir) {
		must(t, os.Truncate(pack, 0))
	}
	equal(t, "the file", hash(read(t, m.Path("models/m", weightsFile))), hash(weights))
}
