package faulttest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/testenv"
)

// scenario is a command, with the store's contents before and after it.
type scenario struct {
	name          string
	setup         []string
	command       string
	before, after string
}

var scenarios = []scenario{
	{"first add", nil, "add other a", "", "a=other"},
	{"re-add", []string{"add half a"}, "add other a", "a=half", "a=half,other"},
	{"delta add", []string{"add base a"}, "add tuned b", "a=base", "a=base b=tuned"},
	{"item", []string{"add other a"}, "item cache k", "a=other", "a=other @k=cache"},
	{"rm", []string{"add half a", "add other b"}, "rm a", "a=half b=other", "b=other"},
	{"tag", []string{"add other a"}, "tag a b", "a=other", "a=other b=other"},
	{"mv", []string{"add half a", "add other a"}, "mv a b", "a=half,other", "b=half,other"},
	{"gc that deletes", []string{"add other b", "add half a", "rm a"}, "gc", "b=other", "b=other"},
	{"gc that rewrites", []string{"add base a", "add half b", "rm a"}, "gc", "b=half", "b=half"},
	{"gc that encodes anew", []string{"add base a", "add tuned b", "rm a"}, "gc", "b=tuned", "b=tuned"},
	{"gc that shortens a chain", []string{"add other a", "add next b", "add last b", "add wide b", "rm a"}, "gc", "b=next,last,wide", "b=next,last,wide"},
	{"derived add", []string{"add matrix a"}, "add codes b", "a=matrix", "a=matrix b=codes"},
	{"gc that finds a source", []string{"add codes b", "add matrix a"}, "gc", "a=matrix b=codes", "a=matrix b=codes"},
	{"gc that frees a source", []string{"add matrix a", "add codes b", "rm a"}, "gc", "b=codes", "b=codes"},
	{"reclaim that finds a source", []string{"add codes b", "add matrix a"}, "reclaim", "a=matrix b=codes", "a=matrix b=codes"},
	{"gc that drops old versions", []string{"folder base", "folder half"}, "gc", "/folder=half", "/folder=half"},
	{"reclaim that deletes", []string{"folder wide", "folder half", "expire"}, "reclaim", "/folder=half", "/folder=half"},
	{"reclaim that rewrites and waits", []string{"folder base other wide", "folder half", "expire"}, "reclaim waiting", "/folder=half", "/folder=half"},
	{"reclaim that encodes anew", []string{"folder other next", "folder last", "expire"}, "reclaim", "/folder=last", "/folder=last"},
	{"reclaim of packs that wait", []string{"folder base other wide", "folder half", "expire", "reclaim waiting", "add other a"}, "reclaim", "a=other /folder=half", "a=other /folder=half"},
	{"add that raises", []string{"add last a", "lower"}, "add wide b", "a=last", "a=last b=wide"},
	{"reindex", []string{"add other a", "item cache k"}, "reindex", "a=other @k=cache", "a=other @k=cache"},
	{"compact", []string{"add other a", "item cache k", "churn 25"}, "compact", "a=other @k=cache", "a=other @k=cache"},
	{"compact again", []string{"add half a", "churn 25", "compact", "add other a", "churn 25"}, "compact", "a=half,other", "a=half,other"},
	{"compact that raises", []string{"add other a", "churn 25", "lower"}, "compact", "a=other", "a=other"},
	{"raise", []string{"add other a", "lower"}, "raise", "a=other", "a=other"},
	{"repair that gives parity", []string{"add base a", "lower"}, "repair", "a=base", "a=base"},
	{"repair that mends", []string{"add base a", "spoil"}, "repair", "a=base", "a=base"},
}

// finish runs the command again, as a user would, and reports whether it said that it was done.
func (s scenario) finish(w World, hook disk.Hook) bool {
	w.T.Helper()
	err := w.Try(hook, s.command)
	takesName := strings.HasPrefix(s.command, "rm ") || strings.HasPrefix(s.command, "mv ")
	if err != nil && (!takesName || !errors.Is(err, chunks.ErrNotFound)) {
		w.T.Fatalf("a second try of %q: %v", s.command, err)
	}
	return err == nil
}

func TestFailEveryOperation(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			start := NewWorld(t, s.setup...)
			w, scratch, checked, runs := start.Copy(), start.Copy(), map[string]bool{}, 0
			random, widest := rand.New(rand.NewPCG(3, 3)), testenv.Count(11, 47)
			stride := func() int {
				if testenv.Soak() {
					return 1
				}
				return 1 + random.IntN(widest)
			}
			for _, cause := range []error{syscall.EIO, syscall.ENOSPC} {
				for _, lasting := range []bool{false, true} {
					for n, struck := 1, true; struck; n += stride() {
						plan := &Plan{N: n, Cause: cause, Lasting: lasting}
						s.fail(start.CopyTo(w.Dir), scratch, plan, checked)
						struck, runs = plan.Struck(), runs+1
					}
				}
			}
			t.Logf("%d runs, %d outcomes", runs, len(checked))
		})
	}
}

// fail runs the command under plan, and examines the outcome unless another plan has led to it.
func (s scenario) fail(w, scratch World, plan *Plan, checked map[string]bool) {
	medium := NewMedium(w)
	err := w.Try(plan.Hook(medium.Observe), s.command)
	when := fmt.Sprintf("operation %d, %v, failed (lasting: %t) and the command gave %v", plan.N, plan.First, plan.Lasting, err)
	if err != nil && !errors.Is(err, plan.Cause) {
		w.T.Errorf("%s, which hides the cause", when)
	}
	outcome := fmt.Sprint(err == nil, plan.Changes())
	if checked[outcome] {
		return
	}
	if checked[outcome] = true; err == nil {
		medium.Images()[0].Restore(scratch).Expect(when+"; then a power cut", s.after)
		w.Expect(when, s.after)
		return
	}
	// Looking at the store itself would sync what the second try must.
	w.CopyTo(scratch.Dir).ExpectReadable(when, s.before, s.after)
	if s.finish(w, medium.Observe) {
		medium.Images()[0].Restore(scratch).Expect(when+"; then a second try and a power cut", s.after)
	}
}

// An index that finds no room moves to memory, and back. What gc has done meanwhile must be in the journal.
func TestAnIndexThatIsFullForAWhile(t *testing.T) {
	start := NewWorld(t, "add matrix a", "add codes b", "rm a", "gc", "add matrix a")
	for first := range 6 {
		for length := 1; length <= 4; length++ {
			w, commits := start.Copy(), 0
			err := w.Try(func(op disk.Op) error {
				if op.Verb != disk.Commit {
					return nil
				}
				if commits++; commits > first && commits <= first+length {
					return syscall.ENOSPC
				}
				return nil
			}, "gc")
			w.Expect(fmt.Sprintf("%d commits failed after %d, and gc gave %v", length, first, err), "a=matrix b=codes")
		}
	}
}
