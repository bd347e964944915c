//go:build linux

package neuron

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/neuron"
)

// race runs 8 workers, each on 6 shared keys and 2 of its own, and returns each key's NEFF.
func race(t *testing.T, mounts ...*harness.Mount) map[string]string {
	var workers []*worker
	for i := range 8 {
		keys := []string{module(1), module(2), module(100 + i), module(3), module(4), module(200 + i), module(5), module(6)}
		workers = append(workers, startWorker(t, mounts[i%len(mounts)], never, keys...))
	}
	compiles, neffs := map[string]int{}, map[string]string{}
	for _, w := range workers {
		for _, got := range w.finish() {
			if got.how == "compiled" {
				compiles[got.key]++
			}
			if neff, seen := neffs[got.key]; seen {
				equal(t, "the NEFF of "+got.key, got.neff, neff)
			}
			neffs[got.key] = got.neff
		}
	}
	equal(t, "keys", len(neffs), 22)
	for key := range neffs {
		equal(t, "compiles of "+key, compiles[key], 1)
	}
	return neffs
}

func checkHits(t *testing.T, m *harness.Mount, neffs map[string]string) {
	t.Helper()
	outcomes := startWorker(t, m, never, slices.Collect(maps.Keys(neffs))...).finish()
	equal(t, "lookups", len(outcomes), len(neffs))
	for _, got := range outcomes {
		equal(t, "outcome", got, outcome{"hit", got.key, neffs[got.key]})
	}
}

func TestRacingWorkersCompileEachKeyOnce(t *testing.T) {
	asOrdinaryUser(t, func(t *testing.T) {
		s := harness.NewStore(t)
		m := s.Mount()
		neffs := race(t, m)
		m = remountEmpty(s, m) // ending a mount stores what has finished
		checkHits(t, m, neffs)
		for key := range neffs {
			equal(t, key, slices.Sorted(maps.Keys(readFiles(t, m.Path("neuron/cache", key)))),
				[]string{"compile_flags.json", "model.done", "model.hlo_module.pb", "model.neff", "wrapped_neff.hlo"})
		}
		equal(t, "hits made a scratch layer", exists(s.Dir+"/neuron"), false)
		s.Run("verify")
	})
}

func TestTwoMountsShareLocksAndEntries(t *testing.T) {
	asOrdinaryUser(t, func(t *testing.T) {
		s := harness.NewStore(t)
		first, second := s.Mount(), s.Mount()
		neffs := race(t, first, second)
		waitUntilStored(s, len(neffs))
		must(t, second.Stop())
		equal(t, "the second mount's log", second.Log(), "")
		checkHits(t, remountEmpty(s, first), neffs)
	})
}

func TestKilledCompilerBlocksNobody(t *testing.T) {
	asOrdinaryUser(t, func(t *testing.T) {
		s := harness.NewStore(t)
		m := s.Mount()
		for i, at := range []string{afterLock, inNEFF, afterDone} {
			victim := startWorker(t, m, at, module(i))
			waiter := startWorker(t, m, never, module(i))
			equal(t, "locking a locked entry", errors.Is(lock(m.Path("neuron/cache", module(i))), fs.ErrExist), true)
			must(t, victim.command.Process.Kill()) // it stays a zombie until the test ends
			equal(t, "a waiter compiles after a kill at "+at, waiter.finish()[0].how == "compiled", at != afterDone)
			waitUntilStored(s, i+1)
		}
		equal(t, "scratch", status(s).Scratch, []neuron.Verdict{})
	})
}

func TestKilledMountLosesNoFinishedEntry(t *testing.T) {
	asOrdinaryUser(t, func(t *testing.T) {
		s := harness.NewStore(t)
		m, neffs := s.Mount(), map[string]string{}
		// The mount dies with entries stored, being stored, waiting for that, and still locked.
		for round := range harness.Rounds(4) {
			var keys []string
			for i := range 1 + 6*(round%4) {
				keys = append(keys, module(100*round+i))
			}
			heldKey := module(100*round + 99)
			held := startWorker(t, m, afterDone, heldKey)
			neffs[heldKey] = fmt.Sprintf("%x", sha256.Sum256(read(t, m.Path("neuron/cache", heldKey, "model.neff"))))
			for _, got := range startWorker(t, m, never, keys...).finish() {
				neffs[got.key] = got.neff
			}
			m.Kill()
			must(t, held.command.Process.Kill())
			m = s.MountOn(m.Dir)
			checkHits(t, m, neffs)
		}
		eventually(t, "the scratch layer is empty", func() bool { return len(status(s).Scratch) == 0 })
		checkHits(t, remountEmpty(s, m), neffs)
		s.Run("verify")
	})
}

func TestUnfinishedWorkAndItsLockSurviveARemount(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	graph := harness.Files{"model.hlo_module.pb": []byte("graph"), "compile_flags.json": []byte("[]")}
	graph.Write(t, m.Path("neuron/cache", module(1)))
	compiler := startWorker(t, m, afterLock, module(2))
	must(t, m.Stop())
	m = s.MountOn(m.Dir)

	graph.Check(t, m.Path("neuron/cache", module(1)))
	equal(t, "locking a locked entry", errors.Is(lock(m.Path("neuron/cache", module(2))), fs.ErrExist), true)
	scratch := status(s).Scratch
	equal(t, "scratch", states(scratch), map[neuron.State]int{neuron.GraphOnly: 1, neuron.Locked: 1})
	equal(t, scratch[1].Cause+" names the compiler", strings.Contains(scratch[1].Cause, fmt.Sprint(compiler.command.Process.Pid)), true)
	equal(t, "outcome", compiler.finish()[0].how, "compiled")
	waitUntilStored(s, 1)
}

func TestLockOfAnUnknownOwnerStays(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	compiler := startWorker(t, m, afterLock, module(1))
	must(t, os.RemoveAll(s.Dir+"/neuron/owners"))
	must(t, compiler.command.Process.Kill())
	_ = compiler.command.Wait()

	dir := m.Path("neuron/cache", module(1))
	equal(t, "locking a locked entry", errors.Is(lock(dir), fs.ErrExist), true)
	equal(t, "status says why", strings.Contains(s.Run("neuron", "status"), "owner is unknown"), true)
	must(t, os.Remove(dir+"/"+lockName))
	equal(t, "outcome", startWorker(t, m, never, module(1)).finish()[0].how, "compiled")
}

// Parallel precompilation writes graphs with no lock, also into entries that are finished.
func TestUnlockedWritersDisturbNoEntry(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	importPath(s, finished(module(1), "neff").Write(t, t.TempDir()))
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for round := range 24 {
				dir := m.Path("neuron/cache", module(round%2))
				err := os.MkdirAll(dir, 0o777)
				if err == nil {
					err = writeGraph(dir)
				}
				if graph, readErr := os.ReadFile(dir + "/model.hlo_module.pb"); err != nil || string(graph) != "graph" {
					t.Errorf("writing: %v; reading: %q, %v", err, graph, readErr)
				}
				time.Sleep(time.Duration(round%6/5) * 400 * time.Millisecond) // lets the entry move
			}
		})
	}
	writers.Wait()
	waitUntilStored(s, 1)
	equal(t, "scratch", states(status(s).Scratch), map[neuron.State]int{neuron.GraphOnly: 1})
	finished(module(1), "neff").Check(t, remountEmpty(s, m).Path("neuron/cache"))
}
