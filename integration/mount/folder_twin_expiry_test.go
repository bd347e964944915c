//go:build linux

package mount

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// A tenth of the disk's free space holds three of the checkpoints that each round saves and removes.
func TestVersionsOfATwinExpireWhileRestoreAndGCAreKilled(t *testing.T) {
	const steps = 6
	a := newAccount(t, root)
	disk := newDisk(a, 48<<20, "mkfs.ext4", "-m0", "-b4096", "-I256")
	a.store = disk + "/store"
	w := newTwins(newAdoption(a, disk+"/models"), 4, a)
	defer w.closeFiles()
	k := &killer{twins: w, longest: map[string]time.Duration{}}
	for round := range harness.Rounds(1) {
		w.operate(40)
		var ids []string
		for step := range steps {
			ids = append(ids, k.saveRestoreAndRemove(uint64(round*steps+step)))
		}
		w.waitForVersion()
		eventually(t, "the first checkpoint has expired", func() bool { return !slices.Contains(w.versionIDs(), ids[0]) })
		w.killDaemon()
		w.wantRestored(ids[steps-1])
		w.wantWhatIsLeft()

		for range 4 {
			k.interrupt("gc", "gc")
			w.compare()
			w.run("verify")
			w.wantWhatIsLeft()
		}
		w.wantRestored(w.forceVersion())
		w.run("gc")
		equal(t, "versions after gc", len(w.versionIDs()), 1)
		if stored := w.storedBytes(); stored > checkpointSize/2+int64(len(w.now))*64<<10 {
			t.Errorf("gc has left %d bytes", stored)
		}
	}
	w.closeFiles()
	w.run("verify")
	w.run("release", w.dir)
	w.compare()
	t.Logf("%d commands were killed", k.kills)
}

const checkpointSize = 3 << 19

// killer ends commands at random moments.
type killer struct {
	*twins
	// longest is, for each kind of command, the latest moment that is worth trying.
	longest map[string]time.Duration
	kills   int
}

// interrupt kills a command unless it ends first. The next of its kind is then killed sooner, and otherwise later.
func (k *killer) interrupt(kind string, args ...string) {
	command, longest := k.command(harness.Binary, args...), max(k.longest[kind], 40*time.Millisecond)
	delay := time.Duration((1 + k.random.Float64()) / 2 * float64(longest))
	k.history = append(k.history, fmt.Sprintf("%q, killed after %v", args, delay))
	must(k.t, command.Start())
	timer := time.AfterFunc(delay, func() { _ = command.Process.Kill() })
	_ = command.Wait() // what follows checks what it has done
	if timer.Stop(); command.ProcessState.Exited() {
		k.longest[kind] = delay
	} else {
		k.longest[kind], k.kills = 2*delay, k.kills+1
	}
}

// saveRestoreAndRemove returns the version that has a new checkpoint.
func (k *killer) saveRestoreAndRemove(step uint64) (id string) {
	name := fmt.Sprint("checkpoint-", step)
	files := harness.Files{
		name + "/" + weightsFile: harness.Safetensors(map[string][]byte{"w": harness.Weights(100+step, checkpointSize)}),
		name + "/state.json":     []byte(name), name + "/rng/0": harness.Weights(step, 100),
	}
	for _, s := range k.sides {
		files.Write(k.t, s.dir)
	}
	k.compare()
	k.age()
	id = k.forceVersion()
	k.interrupt("elsewhere", k.restoreArguments(id)...)
	k.wantRestored(id) // into what that has left

	// The plain twin keeps its checkpoint meanwhile.
	must(k.t, os.RemoveAll(k.path(name)))
	inPlace := []string{"restore", k.path(name), "--version", id}
	k.interrupt("in place", inPlace...)
	k.run(inPlace...)
	for _, s := range k.sides {
		must(k.t, s.setTime(".", k.clock))
	}
	k.compare()

	for _, s := range k.sides {
		must(k.t, os.RemoveAll(s.path(name)))
	}
	k.compare()
	k.age()
	return id
}

// wantWhatIsLeft checks that each forced version is either whole or gone.
func (w *twins) wantWhatIsLeft() {
	w.t.Helper()
	listed := w.versionIDs()
	maps.DeleteFunc(w.forced, func(id string, _ state) bool { return !slices.Contains(listed, id) })
	for id, s := range w.forced {
		got, want, err := w.restore(id, s)
		if err == nil {
			w.wantSame(got, want)
		} else if slices.Contains(w.versionIDs(), id) {
			w.fail("%v", err)
		}
	}
}
