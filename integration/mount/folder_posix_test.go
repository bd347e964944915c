//go:build linux

package mount

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
)

func TestAnAdoptedFolderPassesPosixtest(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.adopt("--min-size=1")
		for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
			// The first fails on ext4 and on go-fuse's loopback too, and the second skips there.
			if name == "FcntlFlockLocksFile" || name == "XAttrLarge" {
				continue
			}
			t.Run(name, func(t *testing.T) {
				must(t, os.Mkdir(d.path(name), 0o755))
				posixtest.All[name](t, d.path(name))
			})
		}
	})
}
