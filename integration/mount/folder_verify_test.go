//go:build linux

package mount

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/integration/internal/harness"
)

// spoilStored damages, beyond parity, the last of the store's objects that has some bytes as they are.
func spoilStored(d *adoption, part []byte) {
	d.t.Helper()
	must(d.t, os.RemoveAll(d.store+"/parity"))
	packs, _ := filepath.Glob(d.store + "/packs/*")
	spoiled := 0
	for _, path := range packs {
		if data := read(d.t, path); bytes.Contains(data, part) {
			data[bytes.LastIndex(data, part)] ^= 0xff
			must(d.t, os.WriteFile(path, data, 0o600))
			spoiled++
		}
	}
	equal(d.t, "whether a pack has those bytes", spoiled > 0, true)
}

func TestTheCuresForAFoldersVersionsWork(t *testing.T) {
	d := rootsAdoption(t)
	// These do not compress.
	kept, removed := []byte(hash([]byte("kept"))[:16]), []byte(hash([]byte("removed"))[:16])
	files := harness.Files{"sub/kept": kept, "blob": blob(1)}
	d.write(files)
	d.write(harness.Files{"removed": removed})
	d.adopt()
	must(t, os.Remove(d.path("removed")))
	d.run("restore", "--list", d.dir)
	d.unmount()

	spoilStored(d, kept)
	spoilStored(d, removed)
	refused(t, d.try("verify"), d.dir+" sub/kept: ", "`tensorfs add`", d.dir+" removed: only an old version", "in 2 places")
	d.run("add", d.path("sub/kept"), "copy")
	d.run("rm", "copy")
	d.run("gc")
	d.run("verify")

	spoilStored(d, []byte("tensorfs-folder-page"))
	refused(t, d.try("verify"), "the list of its files", "`tensorfs adopt`")
	d.adopt()
	d.run("gc")
	d.run("verify")
	d.run("restore", d.dir, "--to", d.home+"/restored")
	files.Check(t, d.home+"/restored")
}
