package crash_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// killPlan says how many worlds to make, and how often to kill in each. Many short lives keep
// the journal, and with it each check, small.
func killPlan() (worlds, kills int) {
	switch {
	case harness.Soak() && !harness.Race:
		return 50, 200
	case harness.Race && !harness.Soak():
		return 1, 0 // each command still gets one
	}
	return 1, 200
}

// TestKills runs random commands and sends them SIGKILL at random moments. What a command has
// acknowledged must stay, and a killed one must have happened wholly or not at all.
func TestKills(t *testing.T) {
	worlds, kills := killPlan()
	killAll(t, commands, worlds, kills, func(*world) {})
}

func killAll(t *testing.T, commands []command, worlds, kills int, prepare func(*world)) {
	in, all := newInputs(t), newScoreboard(commands)
	// This returns once all its parallel subtests have.
	t.Run("worlds", func(t *testing.T) {
		for seed := range uint64(worlds) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				w := &world{inputs: in, t: t, store: harness.NewStore(t), random: rand.New(rand.NewPCG(seed, 1)), scratch: t.TempDir(), now: histories{}}
				must(t, os.Mkdir(w.store.Dir, 0o700))
				prepare(w)
				w.live(kills, all)
				w.removeEverything()
			})
		}
	})
	t.Log(all)
}

// live goes on until it has had its kills, and every command has had one.
func (w *world) live(kills int, all *scoreboard) {
	watcher := watch(w.t, w.store.Dir)
	for runs, done := 0, 0; done < kills || len(all.neverKilled()) > 0; runs++ {
		if runs > 10*kills+1000 {
			w.t.Fatalf("%d runs have led to %d kills, and none of %q", runs, done, all.neverKilled())
		}
		name, step := w.draw(done >= kills, all)
		killed, start := false, time.Now()
		if window := all.window(name); window == 0 {
			w.runAndKill(watcher, never, step)
			all.calibrate(name, time.Since(start))
		} else {
			killed = w.runAndKill(watcher, time.Duration(w.random.Float64()*float64(window)), step)
		}
		if killed && step.rerun {
			w.store.Run(step.args...)
		}
		got := w.observe(step)
		if !got.equal(step.after) && (!killed || !step.mayLeave(got, w.now)) {
			w.t.Fatalf("after %q (killed: %t) the state is\n%v, want\n%v; it was\n%v", step.args, killed, got, step.after, w.now)
		}
		if step.check != nil {
			step.check(got, killed)
		}
		all.record(name, killed, !got.equal(w.now))
		if killed {
			done++
		}
		w.now = got
		must(w.t, os.RemoveAll(w.scratch))
		must(w.t, os.Mkdir(w.scratch, 0o700))
	}
}

// draw plans a random command. To catch up, it prefers those that have not yet been killed.
func (w *world) draw(catchUp bool, all *scoreboard) (string, *step) {
	var lots []command
	for _, c := range all.commands {
		weight := c.weight
		if catchUp && slices.Contains(all.neverKilled(), c.name) {
			weight = 50
		}
		lots = append(lots, slices.Repeat([]command{c}, weight)...)
	}
	for {
		c := lots[w.random.IntN(len(lots))]
		if step := c.plan(w); step != nil {
			return c.name, step
		}
	}
}

// mayLeave reports whether the step, killed, may have turned the state before into got.
func (s *step) mayLeave(got, before histories) bool {
	if !s.piecemeal {
		return got.equal(before)
	}
	for _, state := range []histories{got, before} {
		for key := range state {
			if !slices.Equal(got[key], before[key]) && !slices.Equal(got[key], s.after[key]) {
				return false
			}
		}
	}
	return true
}

const never time.Duration = -1

// runAndKill runs a command that must succeed, unless it is killed first. The delay counts from
// its first touch of the store, since a kill while the program is loading shows nothing.
func (w *world) runAndKill(watcher *watcher, delay time.Duration, s *step) (killed bool) {
	var stderr strings.Builder
	command := w.store.Command(s.args...)
	command.Stderr = &stderr
	watcher.reset()
	must(w.t, command.Start())
	var killer sync.WaitGroup
	killer.Go(func() {
		if delay != never && watcher.waitAndSleep(delay) {
			_ = command.Process.Kill() // it may have ended
		}
	})
	var ended atomic.Bool
	if s.stopWhen != nil {
		killer.Go(func() {
			for !ended.Load() && !s.stopWhen() {
				time.Sleep(time.Millisecond)
			}
			_ = command.Process.Signal(os.Interrupt) // it may have been killed
		})
	}
	err := command.Wait()
	ended.Store(true)
	watcher.interrupt()
	killer.Wait()
	if err != nil && command.ProcessState.String() != "signal: killed" {
		w.t.Fatalf("tensorfs %q: %v: %s", s.args, err, &stderr)
	}
	return err != nil
}

// removeEverything checks that no kill has left anything that gc cannot free.
func (w *world) removeEverything() {
	for _, name := range w.names() {
		w.store.Run("rm", name)
	}
	for _, item := range w.items {
		if w.now[item.key] != nil {
			w.store.Run(item.remove...)
		}
	}
	w.store.Run("gc")
	for _, dir := range []string{"packs", "outlines", "tmp", "warm"} {
		left, err := os.ReadDir(filepath.Join(w.store.Dir, dir))
		if len(left) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
			w.t.Errorf("gc leaves %v in %s (error: %v)", left, dir, err)
		}
	}
}

// scoreboard counts, for all worlds, how each command's runs have ended.
type scoreboard struct {
	commands []command
	mu       sync.Mutex
	scores   map[string]*score
}

type score struct {
	killed, killedAfterChange, finished int
	// window is the time within which a kill falls. It seeks the time that the command takes on this machine.
	window time.Duration
}

func newScoreboard(commands []command) *scoreboard {
	b := &scoreboard{commands: commands, scores: map[string]*score{}}
	for _, c := range commands {
		b.scores[c.name] = &score{}
	}
	return b
}

func (b *scoreboard) window(name string) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.scores[name].window
}

// calibrate starts a command's window from a run that was left alone.
func (b *scoreboard) calibrate(name string, took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.scores[name].window = took
}

func (b *scoreboard) record(name string, killed, changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.scores[name]
	// These factors balance when about seven runs in ten are killed.
	if !killed {
		s.finished++
		s.window = s.window * 2 / 3
		return
	}
	s.killed++
	s.window = s.window * 6 / 5
	if changed {
		s.killedAfterChange++
	}
}

func (b *scoreboard) neverKilled() (names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.commands {
		if b.scores[c.name].killed == 0 {
			names = append(names, c.name)
		}
	}
	return names
}

func (b *scoreboard) String() string {
	text, total := fmt.Sprintf("\n%-16s %7s %15s %9s\n", "command", "killed", "after a change", "finished"), 0
	for _, name := range slices.Sorted(maps.Keys(b.scores)) {
		s := b.scores[name]
		text += fmt.Sprintf("%-16s %7d %15d %9d\n", name, s.killed, s.killedAfterChange, s.finished)
		total += s.killed
	}
	return text + fmt.Sprintf("%-16s %7d", "in all", total)
}
