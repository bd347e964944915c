//go:build linux

package mount

import (
	"fmt"
	"os"
	"testing"

	"tensorfs/integration/internal/harness"
)

func unrelatedWeights(count uint64, size int) harness.Files {
	files := harness.Files{}
	for seed := range count {
		files[fmt.Sprint(seed)] = harness.Safetensors(map[string][]byte{fmt.Sprint("w", seed): harness.Weights(seed, size)})
	}
	return files
}

func TestGCFreesAFileThatHasJustBeenRemoved(t *testing.T) {
	d, files := rootsAdoption(t), unrelatedWeights(2, 1<<20)
	d.write(files)
	d.adopt("--settle=1h")
	before := d.storedBytes()
	must(t, os.Remove(d.path("0")))
	mentions(t, d.run("gc", "--dry-run"), "would drop 1 old version of")
	mentions(t, d.run("gc"), "dropped 1 old version of")
	if after := d.storedBytes(); after > before*6/10 {
		t.Errorf("%d of %d bytes are left", after, before)
	}
	d.reads(d.path("1"), files["1"])
	d.run("verify")
}

func TestGCFreesAFoldersFileOnAFullDisk(t *testing.T) {
	const size = 2 << 20
	d, files := rootsAdoption(t), unrelatedWeights(2, size)
	disk := newDisk(d.account, 256<<20, "mkfs.ext4", "-m0", "-b4096", "-I256")
	d.store = disk + "/store"
	d.write(files)
	d.adopt("--settle=1h")
	must(t, os.Remove(d.path("0")))
	d.run("gc", "--dry-run")
	d.unmount()
	fillUp(t, disk+"/filler", 0)
	mentions(t, d.run("gc"), "dropped 1 old version of")
	if free := freeOn(t, disk); free < size/4 {
		t.Errorf("only %d bytes are free", free)
	}
	d.run("verify")
}
