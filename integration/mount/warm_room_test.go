//go:build linux

package mount

import (
	"os"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// withRoomForOneCopy returns a folder that is not mounted, on a disk whose room for old versions is less than its one file.
func withRoomForOneCopy(t *testing.T) (d *adoption, disk string, weights []byte) {
	a := newAccount(t, root)
	disk, weights = newDisk(a, 200<<20, "mkfs.ext4", "-m", "0"), harness.Safetensors(map[string][]byte{"w": harness.Weights(1, 24<<20)})
	a.store = disk + "/store"
	d = newAdoption(a, disk+"/models")
	d.write(harness.Files{weightsFile: weights})
	d.adopt()
	must(t, os.Rename(d.path(weightsFile), d.path("renamed")))
	d.waitForVersion("renamed", weights)
	d.unmount()
	return d, disk, weights
}

// plantCopy returns the path of what passes for an automatic copy until it is read.
func plantCopy(d *adoption, of []byte, loaded time.Time) string {
	name := hash(of)
	path := harness.Files{name: make([]byte, 8<<20), name + ".loaded": nil}.Write(d.t, d.store+"/warm/auto") + "/" + name
	must(d.t, os.Chtimes(path+".loaded", loaded, loaded))
	return path
}

func isGone(path string) func() bool {
	return func() bool {
		_, err := os.Stat(path)
		return os.IsNotExist(err)
	}
}

func TestAnAutomaticCopyOutlastsARenameButNotAFillingDisk(t *testing.T) {
	d, disk, weights := withRoomForOneCopy(t)
	recent, expired := plantCopy(d, weights, time.Now()), plantCopy(d, nil, time.Now().AddDate(0, 0, -8))
	d.adopt()
	eventually(t, "the expired copy has gone", isGone(expired))
	stat(t, recent)
	fillUp(t, disk+"/filler", 40<<20)
	eventually(t, "the recent copy has gone", isGone(recent))
}

func TestAnAutomaticCopyGivesWayToACommand(t *testing.T) {
	d, disk, weights := withRoomForOneCopy(t)
	plantCopy(d, weights, time.Now())
	fillUp(t, disk+"/filler", 2<<20)
	d.add("m", harness.Files{weightsFile: harness.Safetensors(map[string][]byte{"w": harness.Weights(2, 6<<20)})})

	must(t, os.Remove(disk+"/filler"))
	warmCopy := plantCopy(d, weights, time.Now())
	fillUp(t, disk+"/filler", 22<<20)
	d.run("release", "--dry-run", d.dir)
	stat(t, warmCopy)
	d.run("release", d.dir)
	equal(t, "the released file", hash(read(t, d.path("renamed"))), hash(weights))
}
