//go:build linux

package adopt

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

// atEachStep absorbs one file again and again, and interrupts that at another of its steps each time.
func atEachStep(t *testing.T, interrupt func(x fixture, f *Folder) (verify func())) {
	x := newFixture(t)
	for n, struck := 1, true; struck; n++ {
		storetest.Check(t, os.RemoveAll(x.Dir))
		x.fill()
		storetest.Check(t, os.Remove(x.path(tuned)))
		// What interrupts passes through the hook too, in a goroutine of its own.
		var absorbing atomic.Pointer[Folder]
		var steps atomic.Int64
		var verify func()
		hook := func(disk.Op) error {
			if f := absorbing.Load(); f != nil && steps.Add(1) == int64(n) {
				verify = interrupt(x, f)
			}
			return nil
		}
		storetest.Check(t, x.try(hooks{inFolder: hook}, func(f *Folder) error {
			absorbing.Store(f)
			err := f.Absorb(t.Context(), nil)
			absorbing.Store(nil)
			if struck = verify != nil; struck {
				verify()
			}
			return err
		}))
	}
}

// isBreakingLease reports whether someone waits for a lease on an inode.
func isBreakingLease(ino uint64) bool {
	locks, _ := os.ReadFile("/proc/locks")
	return slices.ContainsFunc(strings.Split(string(locks), "\n"), func(line string) bool {
		return strings.Contains(line, "BREAKING") && strings.Contains(line, fmt.Sprintf(":%d ", ino))
	})
}

func TestAWriterBeneathTheMountLosesNothing(t *testing.T) {
	written, refused := 0, 0
	atEachStep(t, func(x fixture, f *Folder) func() {
		var stat unix.Stat_t
		storetest.Check(t, unix.Lstat(x.path(base), &stat))
		result := make(chan error, 1)
		go func() {
			file, err := os.OpenFile(x.path(base), os.O_WRONLY, 0)
			if err == nil {
				_, err = file.Write(patched[:1])
				err = errors.Join(err, file.Close())
			}
			result <- err
		}()
		for len(result) == 0 && !isBreakingLease(stat.Ino) {
			time.Sleep(time.Millisecond)
		}
		return func() {
			if err := <-result; err == nil {
				written++
				x.wantContent(f, base, patched)
			} else {
				refused++ // it has met the stub
				x.wantContent(f, base, originals[base])
			}
		}
	})
	if written == 0 || refused == 0 {
		t.Errorf("%d writers came in time and %d too late, want some of each", written, refused)
	}
}

func TestAFileThatAVersionReadsWhileItIsAbsorbedKeepsItsCtime(t *testing.T) {
	stayed := 0
	atEachStep(t, func(x fixture, f *Folder) func() {
		var before, after unix.Stat_t
		storetest.Check(t, unix.Lstat(x.path(base), &before))
		var file *os.File
		open := func() error {
			file, _ = captured{f}.Open(base) // it may be a stub by now
			return nil
		}
		return meanwhile(t, open, func() {
			defer file.Close()
			if storetest.Check(t, unix.Lstat(x.path(base), &after)); after.Ino != before.Ino || after.Mode&unix.S_IFMT != unix.S_IFREG {
				return
			}
			if stayed++; after.Ctim != before.Ctim {
				t.Errorf("its ctime has gone from %v to %v", before.Ctim, after.Ctim)
			}
		})
	})
	if stayed == 0 {
		t.Error("no reader came in time")
	}
}

// meanwhile has a request race with the step that is about to happen, since it may have to wait for that.
func meanwhile(t *testing.T, request func() error, verify func()) func() {
	result := make(chan error, 1)
	go func() { result <- request() }()
	select {
	case err := <-result:
		result <- err
	case <-time.After(50 * time.Millisecond):
	}
	return func() {
		storetest.Check(t, <-result)
		verify()
	}
}

func TestARequestWhileAFileIsAbsorbedTakesEffect(t *testing.T) {
	t.Run("write", func(t *testing.T) {
		t.Parallel()
		atEachStep(t, func(x fixture, f *Folder) func() {
			return meanwhile(t, func() error {
				return useOpen(f, base, os.O_RDWR, func(h *Handle) error {
					_, err := h.File().WriteAt(patched[:1], 0)
					return err
				})
			}, func() { x.wantContent(f, base, patched) })
		})
	})
	t.Run("setxattr", func(t *testing.T) {
		t.Parallel()
		atEachStep(t, func(x fixture, f *Folder) func() {
			return meanwhile(t, func() error {
				return f.withNode(base, func(n *Node) error {
					return n.Change(func(path string) error { return unix.Setxattr(path, attribute, []byte("new"), 0) })
				})
			}, func() {
				if l := storetest.Must(x.shownLooks(f))[base]; l.note != "new" || l.content != digest(originals[base]) {
					t.Fatalf("the file is %+v", l)
				}
			})
		})
	})
	t.Run("rename of its directory", func(t *testing.T) {
		t.Parallel()
		atEachStep(t, func(x fixture, f *Folder) func() {
			root := f.Node(RootNumber)
			return meanwhile(t, func() error { return root.Rename("old", root, "moved", 0) }, func() {
				storetest.Check(t, f.reclaim(t.Context()))
				x.wantContent(f, "moved/base", originals[base])
			})
		})
	})
	t.Run("remove", func(t *testing.T) {
		t.Parallel()
		atEachStep(t, func(x fixture, f *Folder) func() {
			return meanwhile(t, func() error { return remove(f, base) }, func() {
				storetest.Check(t, onFullDisk(f))
				if slices.Contains(x.names(), base) || x.holdsWeights() {
					t.Fatalf("the folder has %q, and the store %d bytes", x.names(), x.packBytes())
				}
			})
		})
	})
}

func TestAFileStaysIfTheProofFails(t *testing.T) {
	x := newFixture(t)
	storetest.Check(t, os.Remove(x.path(tuned)))
	var once sync.Once
	// The stub is staged once the chunks are written, and the next pack to be renamed has them.
	spoil := func(op disk.Op) error {
		if op.Verb == disk.Rename && strings.HasPrefix(op.To, "packs/") {
			once.Do(func() {
				data := storetest.Must(os.ReadFile(x.Path(op.Path)))
				data[len(data)/2] ^= 1
				storetest.Check(t, errors.Join(os.Chmod(x.Path(op.Path), 0o600), os.WriteFile(x.Path(op.Path), data, 0o600)))
			})
		}
		return nil
	}
	storetest.Check(t, x.try(hooks{inStore: spoil}, func(f *Folder) error {
		storetest.Check(t, f.Absorb(t.Context(), nil))
		if left := x.status(f).LeftAlone; x.isStub(base) || len(left) != 1 || !strings.Contains(left[0].Reason, "damaged") {
			t.Errorf("the file is a stub: %t; left alone: %+v", x.isStub(base), left)
		}
		return nil
	}))
	x.with(func(f *Folder) {
		x.absorbAll(f)
		x.wantContent(f, base, originals[base])
	})
}

func TestTensorsAreFoundWithoutExtensions(t *testing.T) {
	x := newFixture(t)
	damaged := originals[base][:len(originals[base])-1]
	modeltest.Files{"damaged": damaged}.WriteTo(t, x.dir)
	shards := modeltest.TVM(modeltest.Weights("a", 3, 5000), modeltest.Weights("b", 4, 5000))
	shards.WriteTo(t, x.path("tvm"))
	x.with(func(f *Folder) {
		x.absorbAll(f)
		x.wantContent(f, "damaged", damaged)
		tensors := map[string]int{}
		for _, meta := range storetest.Must(listItems(f.repo, f.id)) {
			listing := storetest.Must(read.LoadListing(f.repo.Reader().Load, meta.layout))
			tensors[filepath.Dir(meta.path)] += listing.Summary().Tensors
		}
		if got, want := fmt.Sprint(tensors), "map[.:0 new:1 old:1 tvm:2]"; got != want {
			t.Errorf("the tensors found are %s, want %s", got, want)
		}
	})
}

func TestAnEstimateIsWhatAdoptingGives(t *testing.T) {
	x := newFixture(t)
	before := x.plainLooks()
	estimate := storetest.Must(Estimate(t.Context(), x.repo(), x.dir, settings, nil))
	if _, err := os.Stat(x.Dir); err == nil || x.plainLooks().String() != before.String() || len(storetest.Must(os.ReadDir(x.dir))) != 2 {
		t.Error("the estimate has changed the folder, or made a store")
	}
	x.with(func(f *Folder) {
		x.absorbAll(f)
		if got := x.status(f); math.Abs(float64(got.Stored)/float64(estimate.Stored)-1) > 0.02 || got.Plain != estimate.Plain || got.Absorbed != estimate.Absorbed {
			t.Errorf("adopting gives %+v, and the estimate was %+v", got, estimate)
		}
	})
	// Without the delta it would be over 80%.
	if estimate.Absorbed != 2 || estimate.Stored > estimate.Plain*6/10 {
		t.Errorf("the estimate is %+v", estimate)
	}
}
