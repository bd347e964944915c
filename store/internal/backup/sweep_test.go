package backup_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/remotetest"
	"tensorfs/store/internal/testutil/testenv"
)

// scenario is a command that leaves a store's contents as they are.
type scenario struct {
	name string
	// setup has commands with commas between them.
	setup, command string
	contents       string
	// backedUp is what the backup has beforehand, if that differs.
	backedUp string
	// evicted counts the packs that are once the command has finished, and kept those that the backup then has.
	evicted, kept int
}

const nothing = "nothing"

var scenarios = []scenario{
	{"first copy", "add one a, item small k", "set", "a=one @k=small", nothing, 0, 2},
	{"later copy", "add one a, set, folder two", "backup", "a=one /folder=two", "a=one", 0, 2},
	{"copy across a rollup", "add one a, set, churn 25, compact, add two a", "backup", "a=one,two", "a=one", 0, 2},
	{"copy and evict", "add base a, set, add tuned b, add one c", "evict", "a=base b=tuned c=one", "a=base", 2, 3},
	{"evict", "add one a, folder two, set", "evict", "a=one /folder=two", "", 2, 2},
	{"evict again", "add one a, set, evict, fetch", "backup", "a=one", "", 1, 1},
	{"evict format 1", "add one a, lower, set", "evict", "a=one", "", 1, 1},
	{"read", "add base a, add tuned b, set, evict", "read b", "a=base b=tuned", "", 0, 2},
	{"pin", "add one a, add two b, set, evict", "pin a", "a=one b=two", "", 1, 2},
	{"gc", "add base a, add tuned b, add one c, set, evict, rm a, rm c", "gc", "b=tuned", "a=base b=tuned c=one", 1, 3},
	{"gc after a re-add", "add one a, set, evict, add one b", "gc", "a=one b=one", "a=one", 0, 1},
	{"free", "add base a, add half b, set, rm a, gc", "backup", "b=half", "a=base b=half", 0, 3},
	{"expire", "add one a, add two b, set, evict, rm a, gc, backup, wait 200h", "backup", "b=two", "", 1, 1},
	{"stop", "add one a, add two b, set, evict", "stop", "a=one b=two", "", 0, 2},
	{"takeover", "add one a, item small k, set, wipe, recover, add two b", "takeover", "a=one b=two @k=small", "a=one @k=small", 1, 3},
	{"recover", "add one a, churn 25, compact, set, item small k, backup, wipe", "recover", "a=one @k=small", "", 1, 2},
}

func eachScenario(t *testing.T, sweep func(*testing.T, scenario, world)) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			sweep(t, s, newWorld(t, strings.Split(s.setup, ", ")...))
		})
	}
}

// strides returns the steps of a sweep: 1 in a soak, and otherwise a seeded choice of up to widest.
func strides(seed, widest int) func() int {
	random := rand.New(rand.NewPCG(uint64(seed), 3))
	return func() int {
		if testenv.Longest() {
			return 1
		}
		return 1 + random.IntN(testenv.Count(widest, 4*widest))
	}
}

// holds expects nothing to be lost where the command has stopped. It only looks at copies, as a read would fetch and sync.
func (s scenario) holds(w world, when string, isDone bool) {
	w.T.Helper()
	w = w.twin()
	defer w.discard()
	if s.command == "recover" && !isDone {
		// Half a recovery must not pass for a store. One that has said what it lacks may.
		if got, err := w.Contents(); err == nil && got != "" && got != s.contents {
			w.T.Fatalf("%s: the store holds %q", when, got)
		}
		return
	}
	status, err := w.status(false)
	if err != nil && !errors.Is(err, link.ErrNone) {
		w.T.Fatalf("%s: status: %v", when, err)
	}
	switch {
	case status.Current || s.backedUp == "":
		w.recovers(when, s.contents)
	case s.backedUp != nothing:
		w.recovers(when, s.backedUp, s.contents)
	case w.elsewhere().try(nil, "recover") == nil:
		w.recovers(when, s.contents)
	}
	w.ExpectContents(when, s.contents)
}

// finishes runs the command again, as a user would.
func (s scenario) finishes(w world, hook disk.Hook, when string) {
	w.T.Helper()
	err := w.try(hook, s.command)
	wasDone := s.command == "stop" && errors.Is(err, link.ErrNone) ||
		s.command == "recover" && strings.Contains(fmt.Sprint(err), "holds a store already")
	if err != nil && !wasDone {
		w.T.Fatalf("%s; a second try: %v", when, err)
	}
}

// isFinished expects all that the command promises, and that the backup goes on from there.
func (s scenario) isFinished(w world, when string) {
	w.T.Helper()
	mayFetch := s.command == "recover" || s.command == "takeover" // a pack whose outline came wrong
	if evicted, kept := w.evicted(), w.objects("packs/"); len(evicted) > s.evicted || len(evicted) < s.evicted && !mayFetch || len(kept) != s.kept {
		w.T.Fatalf("%s: the store has evicted %v, and the backup has %v", when, evicted, kept)
	}
	switch s.command {
	case "stop":
		w.site.goAway()
	case "recover":
	default:
		if err := w.try(nil, "backup"); err != nil {
			w.T.Fatalf("%s; then a backup: %v", when, err)
		}
		w.isSound(when, s.contents)
	}
	w.Expect(when, s.contents)
}

func TestFailEveryRequest(t *testing.T) {
	eachScenario(t, func(t *testing.T, s scenario, start world) {
		stride, runs := strides(len(s.setup), 40), 0
		for _, m := range []mishap{refused, unheard, nicked, garbled} {
			for _, lasting := range []bool{false, true} {
				for n := stride(); s.failRequest(start.twin(), &fault{mishap: m, n: n, lasting: lasting}); n += stride() {
					runs++
				}
			}
		}
		t.Logf("%d runs", runs)
	})
}

func (s scenario) failRequest(w world, f *fault) (struck bool) {
	defer w.discard()
	w.site.befall(f)
	err := w.try(nil, s.command)
	if struck = w.site.befall(nil); !struck {
		noError(w.T, err)
		s.isFinished(w, "without a fault")
		return false
	}
	when := fmt.Sprintf("%v, and the command gave %v", f, err)
	if s.command == "recover" && errors.Is(err, errProblems) { // it has taken the backup for damaged, and said so
		w.run("wipe")
	}
	s.holds(w, when, err == nil)
	if f.mishap == garbled && f.lasting && s.command != "recover" { // a fetch keeps what has come twice alike
		w.run("repair")
	}
	s.finishes(w, nil, when)
	if f.mishap.spoils() && f.lasting && s.command != "stop" && s.command != "recover" { // it has written again what seemed wrong
		w.run("mend")
	}
	if f.mishap.spoils() && s.name == "expire" { // a state that seemed damaged may have started the week anew
		w.run("wait 200h", "backup")
	}
	s.isFinished(w, when+"; then a second try")
	return true
}

func TestFailEveryOperation(t *testing.T) {
	eachScenario(t, func(t *testing.T, s scenario, start world) {
		stride, checked, runs := strides(len(s.setup), 120), map[string]bool{}, 0
		for _, cause := range []error{syscall.EIO, syscall.ENOSPC} {
			for _, lasting := range []bool{false, true} {
				for n := stride(); s.failOperation(start.twin(), &faulttest.Plan{N: n, Cause: cause, Lasting: lasting}, checked); n += stride() {
					runs++
				}
			}
		}
		t.Logf("%d runs, %d outcomes", runs, len(checked))
	})
}

// failOperation examines the outcome unless another plan has led to it.
func (s scenario) failOperation(w world, plan *faulttest.Plan, checked map[string]bool) (struck bool) {
	defer w.discard()
	medium := faulttest.NewMedium(w.World)
	err := w.try(plan.Hook(medium.Observe), s.command)
	_, changes := w.site.counts()
	// Packs are worked on in any order.
	outcome := fmt.Sprint(err == nil, changes, slices.Sorted(strings.SplitSeq(plan.Changes(), "}")))
	if checked[outcome] {
		return plan.Struck()
	}
	checked[outcome] = true
	when := fmt.Sprintf("operation %d, %v, failed with %v (lasting: %t), and the command gave %v", plan.N, plan.First, plan.Cause, plan.Lasting, err)
	outlastsCut := func(when string) {
		cut := w.afterCut(medium.Bleakest(), w.site.Bucket)
		defer cut.discard()
		cut.ExpectContents(when+" a power cut", s.contents)
	}
	s.holds(w, when, err == nil)
	if err == nil || s.command != "recover" {
		outlastsCut(when + "; then")
	}
	s.finishes(w, medium.Observe, when)
	outlastsCut(when + "; then a second try and")
	s.isFinished(w, when+"; then a second try")
	return plan.Struck()
}

func TestPowerLossAtEveryOperation(t *testing.T) {
	type cut struct {
		image  faulttest.Image
		bucket remotetest.Bucket
		isDone bool
	}
	eachScenario(t, func(t *testing.T, s scenario, w world) {
		var mu sync.Mutex
		medium, cuts := faulttest.NewMedium(w.World), map[string]cut{}
		note := func(isDone bool) {
			_, changes := w.site.counts()
			bucket := w.site.Copy()
			for _, image := range medium.Images() {
				cuts[fmt.Sprintf("a cut after %d changes to the backup left%v", changes, image)] = cut{image, bucket, isDone}
			}
		}
		noError(t, w.try(func(op disk.Op) error {
			mu.Lock()
			defer mu.Unlock()
			note(false)
			return medium.Observe(op)
		}, s.command))
		note(true)
		stride, all := strides(len(s.setup), 16), slices.Sorted(maps.Keys(cuts))
		for i := stride() - 1; i < len(all); i += stride() {
			when, c := all[i], cuts[all[i]]
			left := w.afterCut(c.image, c.bucket)
			s.holds(left, when, c.isDone)
			s.finishes(left, nil, when)
			s.isFinished(left, when+"\nand after a second try")
			left.discard()
		}
		t.Logf("%d states", len(cuts))
	})
}
