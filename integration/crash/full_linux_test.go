package crash_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// smallDisk is a tmpfs with a store on it.
type smallDisk struct {
	*harness.Store
	t   *testing.T
	dir string
}

func newSmallDisk(t *testing.T) smallDisk {
	harness.NeedRoot(t)
	d := smallDisk{harness.NewStore(t), t, t.TempDir()}
	if err := unix.Mount("tmpfs", d.dir, "tmpfs", 0, "size=4m"); err != nil {
		harness.Lacking(t, err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(d.dir, 0)) })
	d.Dir = filepath.Join(d.dir, "store")
	return d
}

func (d smallDisk) free() int {
	var stat unix.Statfs_t
	must(d.t, unix.Statfs(d.dir, &stat))
	return int(stat.Bavail) * int(stat.Bsize)
}

// leave fills the disk, or empties it, until room bytes are free.
func (d smallDisk) leave(room int) {
	filler := filepath.Join(d.dir, "filler")
	must(d.t, os.RemoveAll(filler))
	must(d.t, os.WriteFile(filler, make([]byte, d.free()-room), 0o600))
}

func (d smallDisk) expect(originals []original, want histories) {
	d.t.Helper()
	if got := read(d.t, d.Dir, originals); !got.equal(want) {
		d.t.Fatalf("the store holds %v, want %v", got, want)
	}
}

func (d smallDisk) expectFull(result harness.Result) {
	d.t.Helper()
	if result.Code != 1 || !strings.Contains(result.Stderr, unix.ENOSPC.Error()) {
		d.t.Fatalf("on a full disk: %+v", result)
	}
}

func TestFullDisk(t *testing.T) {
	const size = 512 << 10
	var originals []original
	for seed := range uint64(3) {
		originals = append(originals, newOriginal(t, map[string][]byte{"own": harness.Weights(seed, size), "shared": harness.Weights(9, size/4)}))
	}
	d := newSmallDisk(t)
	d.Run("add", originals[0].dir, "first")
	d.Run("add", originals[1].dir, "second")
	d.Run("add", originals[2].dir, "third")
	d.Run("tag", "second", "alias")
	d.leave(size / 2)
	d.expectFull(d.Try("add", newOriginal(t, map[string][]byte{"own": harness.Weights(5, size)}).dir, "large"))
	if d.free() != size/2 {
		t.Errorf("the failed add has kept %d bytes", size/2-d.free())
	}

	d.leave(0)
	if listing := d.Run("ls"); !strings.Contains(listing, "third") {
		t.Errorf("ls prints %q", listing)
	}
	out := filepath.Join(t.TempDir(), "out")
	d.Run("export", "first", out)
	originals[0].files.Check(t, out)
	// The pack of "first" holds the shared tensor, and can be rewritten only once that of "third" is gone.
	for _, name := range []string{"alias", "first", "third"} {
		d.Run("rm", name)
		d.leave(0)
	}
	d.expect(originals, histories{"second": {1}})
	if d.Run("gc"); d.free() < size {
		t.Errorf("gc has freed %d bytes", d.free())
	}
	d.Run("add", originals[2].dir, "third")
	d.expect(originals, histories{"second": {1}, "third": {2}})
}

// The disk fills up at each page of a command in turn, bbolt's own writes included.
func TestDiskFillsAtEveryPage(t *testing.T) {
	shared := harness.Weights(9, 8<<10)
	originals := []original{
		newOriginal(t, map[string][]byte{"own": harness.Weights(0, 16<<10), "shared": shared}),
		newOriginal(t, map[string][]byte{"own": harness.Weights(1, 16<<10), "shared": shared}),
	}
	addFirst, addSecond := []string{"add", originals[0].dir, "a"}, []string{"add", originals[1].dir, "b"}
	stride := 1
	if harness.Race && !harness.Soak() {
		stride = 3
	}
	for _, c := range []struct {
		setup         [][]string
		command       []string
		before, after histories
	}{
		{nil, addFirst, histories{}, histories{"a": {0}}},
		{[][]string{addFirst}, addSecond, histories{"a": {0}}, histories{"a": {0}, "b": {1}}},
		{[][]string{addFirst, addSecond, {"rm", "a"}}, []string{"gc"}, histories{"b": {1}}, histories{"b": {1}}},
		{[][]string{addFirst}, []string{"reindex"}, histories{"a": {0}}, histories{"a": {0}}},
	} {
		t.Run(fmt.Sprint(c.command[0], " after ", len(c.setup)), func(t *testing.T) {
			d, start := newSmallDisk(t), harness.NewStore(t)
			must(t, os.Mkdir(start.Dir, 0o700))
			for _, args := range c.setup {
				start.Run(args...)
			}
			const morePages = 12 // for the reserve and the index, which a command can do without
			for room, successes := 0, 0; successes < morePages; room += stride * os.Getpagesize() {
				must(t, os.RemoveAll(filepath.Join(d.dir, "filler")))
				must(t, os.RemoveAll(d.Dir))
				must(t, os.CopyFS(d.Dir, os.DirFS(start.Dir)))
				d.leave(room)
				if result := d.Try(c.command...); result.Code == 0 {
					d.expect(originals, c.after)
					successes += stride
				} else {
					d.expectFull(result)
					d.expect(originals, c.before)
				}
				d.leave(1 << 20)
				d.Run(c.command...)
				d.expect(originals, c.after)
			}
		})
	}
}
