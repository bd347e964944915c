//go:build linux

package service

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"tensorfs/integration/internal/harness"
)

// buildPackage returns a script that moves /opt/tensorfs into /tmp/tensorfs.deb, with the real package's scripts.
func buildPackage(t *testing.T, m *machine) string {
	harness.NeedTools(t, "dpkg", "dpkg-deb")
	files := harness.Files{}
	for _, name := range []string{"control", "postinst", "prerm"} {
		text, err := os.ReadFile(filepath.Join(harness.Repository(), "cmd/tensorfs/dist", name))
		must(t, err)
		files[name] = text
	}
	files.Write(t, "/proc/"+strconv.Itoa(m.systemd.Pid)+"/root/tmp/package/DEBIAN")
	return `cd /tmp/package; mkdir -p usr/bin; mv /opt/tensorfs usr/bin; chmod -R 755 .
		sed -i 's/@VERSION@/1/; s/@ARCH@/all/; s/@KIB@/1/' DEBIAN/control
		dpkg-deb -Znone --build . /tmp/tensorfs.deb; `
}

func TestThePackageIsUpgradedWhileJobsRun(t *testing.T) {
	m := newMachine(t, nil)
	m.run(buildPackage(t, m) + "dpkg --install /tmp/tensorfs.deb")
	m.run(newFolder("/srv/models") + "tensorfs adopt /srv/models")
	m.login("ann", newFolder("'my models'")+"tensorfs adopt 'my models'")

	// Bytes at its end tell the next version from this one.
	m.run("cd /tmp/package; echo next >>usr/bin/tensorfs; sed -i 's/^Version: 1/Version: 2/' DEBIAN/control; dpkg-deb -Znone --build . /tmp/tensorfs.deb")
	m.run(startJob("/srv/models"))
	m.run("dpkg --install /tmp/tensorfs.deb")
	m.run("for pid in $(pgrep -x tensorfs-keeper) $(" + worker + ") $(" + asAnn(worker) + "); do cmp /usr/bin/tensorfs /proc/$pid/exe; done")
	m.run(inService + "; " + asAnn(inService))
	mentions(t, m.run(endJob), "unharmed")

	m.run("tensorfs unmount /srv/models")
	m.refuses("dpkg --remove tensorfs", "  /srv/models\n", "  /home/ann/my models\n", "tensorfs release")
	m.run("tensorfs release --all")
	m.refuses("dpkg --remove tensorfs", "/home/ann/my models")
	m.run(asAnn("tensorfs release --all"))
	m.run("dpkg --remove tensorfs; " + reads("/srv/models"))
}
