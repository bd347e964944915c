//go:build linux

package service

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

// borrowedUnits are all that a machine gets of the host's: the others would set up hardware.
var borrowedUnits = strings.Fields(`
	basic.target exit.target final.target local-fs.target multi-user.target shutdown.target sockets.target
	sysinit.target umount.target systemd-exit.service
	dbus.service dbus.socket polkit.service systemd-journald.service systemd-journald.socket
	systemd-logind.service user-runtime-dir@.service user@.service`)

const permitAll = "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_systemd.so\n"

var settings = map[string]string{
	"etc/passwd": "root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/home/ann:/bin/sh\n" +
		"messagebus:x:100:100::/:/bin/false\npolkitd:x:101:101::/:/bin/false\n",
	"etc/group":                 "root:x:0:\nann:x:1000:\nmessagebus:x:100:\npolkitd:x:101:\n",
	"etc/machine-id":            "0123456789abcdef0123456789abcdef\n",
	"etc/pam.d/login":           permitAll,
	"etc/pam.d/systemd-user":    permitAll,
	"etc/systemd/journald.conf": "[Journal]\nStorage=persistent\nReadKMsg=no\nAudit=no\n",
	// A logout ends at once all that it can.
	"etc/systemd/logind.conf": "[Login]\nKillUserProcesses=yes\nKillExcludeUsers=\nUserStopDelaySec=0\n",
	"var/lib/dpkg/status":     "Package: fuse3\nStatus: install ok installed\nVersion: 3\nArchitecture: all\nMaintainer: none\nDescription: borrowed\n",
}

var links = map[string]string{
	"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib64", "sbin": "usr/sbin", "var/run": "/run",
	"etc/mtab":             "/proc/self/mounts",
	"units/default.target": "multi-user.target",
	"units/dbus-org.freedesktop.login1.service":            "systemd-logind.service",
	"units/multi-user.target.wants/dbus.service":           "../dbus.service",
	"units/multi-user.target.wants/systemd-logind.service": "../systemd-logind.service",
	"units/sysinit.target.wants/systemd-journald.service":  "../systemd-journald.service",
}

// raceOptions has the race detector report to the harness from inside a machine.
func raceOptions() string {
	options := strings.ReplaceAll(os.Getenv("GORACE"), filepath.Dir(harness.Binary), buildDir)
	return "GORACE=" + strings.ReplaceAll(options, `"`, "")
}

// writeImage makes a machine's disk. /model.safetensors is what every folder's model must read as.
func writeImage(t *testing.T, image string, extra harness.Files) {
	files := harness.Files{
		"model.safetensors":       harness.Safetensors(map[string][]byte{"weight": harness.Weights(1, 2<<20)}),
		"etc/systemd/system.conf": []byte("[Manager]\nDefaultEnvironment=\"" + raceOptions() + "\"\n"),
	}
	for name, text := range settings {
		files[name] = []byte(text)
	}
	for _, name := range borrowedUnits {
		text, err := os.ReadFile(filepath.Join(vendorUnits, name))
		if err != nil {
			harness.Lacking(t, "this test needs systemd, dbus, polkitd and libpam-systemd: "+err.Error())
		}
		files["units/"+name] = text
	}
	maps.Copy(files, extra)
	root := files.Write(t, t.TempDir())
	for name, target := range links {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must(t, os.Symlink(target, filepath.Join(root, name)))
	}
	layout := exec.Command("sh", "-ec", `
		mkdir -p etc/systemd/system home/ann layer/upper layer/work opt root srv tmp var/tmp var/lib/systemd var/log
		chmod -R u=rwX,go=rX .; chmod 1777 tmp var/tmp; chown 1000:1000 home/ann
		mkfs.ext4 -q -d . "$0" 2G`, image)
	layout.Dir = root
	if said, err := layout.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
}
