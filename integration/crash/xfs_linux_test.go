package crash_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// newLoopDisk makes a file system of the least size that XFS allows.
func newLoopDisk(t *testing.T, kind string) smallDisk {
	harness.NeedRoot(t)
	harness.NeedTools(t, "mkfs."+kind)
	d, image := smallDisk{harness.NewStore(t), t, t.TempDir()}, filepath.Join(t.TempDir(), "image")
	must(t, os.WriteFile(image, nil, 0o600))
	must(t, os.Truncate(image, 300<<20))
	for _, command := range []*exec.Cmd{exec.Command("mkfs."+kind, "-q", image), exec.Command("mount", "-o", "loop", image, d.dir)} {
		if output, err := command.CombinedOutput(); err != nil {
			harness.Lacking(t, string(output))
		}
	}
	t.Cleanup(func() { must(t, unix.Unmount(d.dir, 0)) })
	d.Dir = filepath.Join(d.dir, "store")
	return d
}

// fill takes whatever room it can get, as a program that goes on writing would.
func (d smallDisk) fill(filler *os.File) {
	for size := int64(1 << 24); size >= 1<<10; {
		info, err := filler.Stat()
		must(d.t, err)
		if err := unix.Fallocate(int(filler.Fd()), 0, info.Size(), size); errors.Is(err, unix.ENOSPC) {
			size /= 4
		} else {
			must(d.t, err)
		}
	}
}

func TestFullFileSystems(t *testing.T) {
	const size = 2 << 20
	var originals []original
	for seed := range uint64(3) {
		originals = append(originals, newOriginal(t, map[string][]byte{"own": harness.Weights(seed, size), "shared": harness.Weights(9, size/4)}))
	}
	for _, kind := range []string{"xfs", "ext4"} {
		t.Run(kind, func(t *testing.T) {
			d := newLoopDisk(t, kind)
			d.Run("add", originals[0].dir, "first")
			d.Run("add", originals[1].dir, "second")
			d.Run("add", originals[2].dir, "third")
			d.Run("tag", "second", "alias")
			filler, err := os.Create(filepath.Join(d.dir, "filler"))
			must(t, err)
			defer filler.Close()

			d.fill(filler)
			d.expectFull(d.Try("add", newOriginal(t, map[string][]byte{"own": harness.Weights(5, size)}).dir, "large"))
			// The pack of "first" holds the shared tensor, and can be rewritten only once that of "third" is gone.
			for _, name := range []string{"alias", "first", "third"} {
				d.Run("rm", name)
				d.fill(filler)
			}
			d.expect(originals, histories{"second": {1}})
			var collected struct {
				Deleted   int `json:"deleted_packs"`
				Rewritten int `json:"rewritten_packs"`
			}
			if d.JSON(&collected, "gc"); collected.Deleted != 1 || collected.Rewritten != 1 {
				t.Errorf("gc reports %+v", collected)
			}
			d.Run("add", originals[2].dir, "third")
			d.expect(originals, histories{"second": {1}, "third": {2}})
		})
	}
}
