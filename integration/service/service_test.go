//go:build linux

package service

import (
	"os"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

// These are scripts, or make them.
const (
	units = " 'tensorfs-*' "
	// worker prints the process that serves a store's only folder.
	worker    = `tensorfs status --json | grep -m1 '"pid"' | tr -dc 0-9`
	noUnit    = `test -z "$(find /etc/systemd /home /var/lib -name 'tensorfs-*')"`
	inService = `for pid in $(pgrep -x tensorfs-keeper || echo none) "$(` + worker + `)"; do grep '^0::.*/tensorfs-.*\.service$' /proc/$pid/cgroup; done`
)

func newFolder(dir string) string { return "mkdir -p " + dir + "; cp /model.safetensors " + dir + "; " }

func reads(dir string) string { return "cmp /model.safetensors " + dir + "/model.safetensors" }

// isServedAnew fails while the old worker, which outlives its keeper for a moment, still answers.
func isServedAnew(dir, oldWorker string) string {
	return `test "$(` + worker + `)" -gt ` + oldWorker + "; " + reads(dir)
}

// startJob holds a model open and a lock, and has endJob check that it still does.
func startJob(dir string) string {
	return "mkfifo /tmp/go /tmp/result; cd " + dir + `; exec 3<model.safetensors 4>lock; flock 4
		(read word </tmp/go; { cmp /model.safetensors - <&3 && echo more >&4 && ! flock -n lock true && echo unharmed; } >/tmp/result 2>&1) >/dev/null 2>&1 &`
}

const endJob = "echo >/tmp/go; cat /tmp/result; rm /tmp/go /tmp/result"

// ollama is a unit that the service comes before. It reads a model as it starts, and again late in its stop.
func ollama(dir, dependencies string) []byte {
	return []byte("[Unit]\n" + dependencies + "\n[Service]\nType=oneshot\nRemainAfterExit=yes\n" +
		"ExecStart=sh -c '" + reads(dir) + " && echo start >>/seen'\n" +
		"ExecStop=sh -c 'sleep 1; " + reads(dir) + " && echo stop >>/seen'\n[Install]\nWantedBy=multi-user.target\n")
}

// noteEnd is a drop-in that writes ~/ended if the service has left no mount when it stops.
var noteEnd = []byte("[Service]\nExecStopPost=sh -c 'grep -q fuse.tensorfs /proc/mounts || touch %h/ended'\n")

func TestRootsFolderOutlastsLogoutCrashAndReboot(t *testing.T) {
	m := newMachine(t, harness.Files{
		"etc/systemd/system/ollama.service":               ollama("/srv/models", ""),
		"etc/systemd/system/tensorfs-.service.d/end.conf": noteEnd,
	})
	mentions(t, m.login("root", newFolder("/srv/models")+"tensorfs adopt /srv/models"), "installed /etc/systemd/system/tensorfs-")
	m.run(reads("/srv/models") + "; " + inService)
	if said := m.run("tensorfs adopt /srv/models"); strings.Contains(said, "installed") {
		t.Errorf("a second adopt says:\n%s", said)
	}

	for _, signal := range []string{"KILL", "TERM"} {
		old := m.run(worker + "; kill -" + signal + " $(pgrep -x tensorfs-keeper)")
		m.until(isServedAnew("/srv/models", old))
	}

	m.run(startJob("/srv/models"))
	m.run("systemctl kill --kill-who=main --signal=KILL" + units)
	m.until("systemctl show -P NRestarts" + units + "| grep -x 1; systemctl is-active" + units)
	m.run("systemctl restart" + units + "; tensorfs service restart; " + inService)
	mentions(t, m.run(endJob), "unharmed")

	m.run("test ! -e /root/ended; systemctl enable --now ollama")
	m.reboot()
	mentions(t, m.run("cat /seen /root/ended; rm -r /etc/systemd/system/tensorfs-.service.d"), "start\nstop\nstart")

	mentions(t, m.run("tensorfs service uninstall"), "removed /etc/systemd/system/tensorfs-")
	m.run(noUnit + "; kill -9 $(" + worker + "); " + reads("/srv/models"))
	mentions(t, m.run("tensorfs service uninstall"), "no service is installed")
}

func TestAUsersFolderNeedsNoLogin(t *testing.T) {
	m := newMachine(t, harness.Files{"etc/systemd/user/tensorfs-.service.d/end.conf": noteEnd})
	said := m.login("ann", newFolder("models")+"tensorfs adopt models")
	mentions(t, said, "installed /home/ann/.config/systemd/user/tensorfs-", "turned lingering on")
	m.run(asAnn(reads("models") + "; " + inService))

	m.reboot()
	m.until(asAnn(reads("models")))
	m.run("rm /home/ann/ended")
	m.run(asAnn(startJob("models")))
	mentions(t, m.login("ann", "tensorfs service restart"), "restarted tensorfs-")
	mentions(t, m.run(asAnn("test ! -e ended; "+endJob)), "unharmed")

	old := m.run(asAnn(worker + "; kill -KILL $(pgrep -x tensorfs-keeper)"))
	m.until(asAnn(isServedAnew("models", old)))
}

func TestAdoptRefusesWithoutAService(t *testing.T) {
	m := newMachine(t, nil)
	untouched := noUnit + "; ! grep fuse.tensorfs /proc/mounts || exit; ! ls -d /srv/models/.t* /home/ann/models/.t* | grep ."
	m.run(newFolder("/srv/models") + asAnn(newFolder("models")+":"))

	// Without polkit only root can turn lingering on.
	m.run("systemctl mask --now polkit")
	m.refuses(asAnn("tensorfs adopt models"), "loginctl enable-linger 1000", "--no-service")
	m.run(untouched)

	m.refuses("SYSTEMD_OFFLINE=1 tensorfs adopt /srv/models", "systemd is not running", "service run", "--no-service")
	m.run(untouched)

	m.run("mkdir -m 777 /var/lib/tensorfs")
	m.refuses("tensorfs adopt /srv/models", "cannot trust /var/lib/tensorfs")
	m.run(untouched)

	m.run("mkdir /var/lib/tensorfs; mount -t tmpfs -o noexec,mode=755 none /var/lib/tensorfs")
	m.refuses("tensorfs adopt /srv/models", "journalctl --unit tensorfs-")
	m.run(untouched)

	// ann has never logged in, and gets a manager all the same.
	m.run("systemctl unmask polkit")
	mentions(t, m.run(asAnn("tensorfs adopt models")), "turned lingering on")
	m.run(asAnn(reads("models") + "; " + inService))
}

func TestTheServiceWaitsForALateDisk(t *testing.T) {
	const disk = `my\x20disk.mount`
	m := newMachine(t, harness.Files{
		"etc/systemd/system/ollama.service": ollama(`"/my disk/models"`, "Requires="+disk+"\nAfter="+disk),
		"etc/systemd/system/spin-up.service": []byte("[Unit]\nDefaultDependencies=no\n" +
			"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sleep 3\n"),
		"etc/systemd/system/" + disk: []byte("[Unit]\nRequires=spin-up.service\nAfter=spin-up.service\n" +
			"[Mount]\nWhat=/srv/disk\nWhere=/my disk\nOptions=bind,nofail\n"),
	})
	// The unit is there before the folder, and has to learn of the disk.
	m.run(newFolder("/srv/models") + newFolder("/srv/disk/models") + "tensorfs adopt /srv/models")
	m.run("systemctl enable --now ollama; tensorfs adopt '/my disk/models'")
	mentions(t, m.run("systemctl show -P After"+units), "x20disk.mount")
	m.reboot()
	mentions(t, m.run("cat /seen"), "start\nstop\nstart")

	// A disk that never comes costs the other folders nothing.
	m.run("systemctl disable ollama")
	m.reboot()
	m.run("systemctl is-active" + units + "; " + reads("/srv/models") + "; systemctl start '/my disk'")
	m.until(reads("'/my disk/models'"))
}

func TestRootsUnitTakesNothingFromAUser(t *testing.T) {
	m := newMachine(t, nil)
	m.run("mv /opt/tensorfs /home/ann; chown ann /home/ann/tensorfs")
	said := m.run(newFolder("/srv/models") + "HOME=/home/ann /home/ann/tensorfs --store /srv/store adopt /srv/models")
	mentions(t, said, "cannot trust /home/ann")
	m.run("! grep /home/ann /etc/systemd/system/tensorfs-*")
	mentions(t, m.run("readlink /var/lib/tensorfs/*/source"), "/home/ann/tensorfs")

	// Looking does not move the service to another binary.
	m.run(buildDir + "/tensorfs --store /srv/store status; readlink /var/lib/tensorfs/*/source | grep /home/ann")
	m.run("rm /home/ann/tensorfs")
	m.reboot()
	m.run(reads("/srv/models"))
}

// systemd must find in the unit the very words that were meant, and so must the next tensorfs.
func TestOddPaths(t *testing.T) {
	m := newMachine(t, nil)
	for _, name := range []string{".a b-c %h 100% ;", `"x" 'y' \n $HOME ${HOME} $$ \`, "a\nExecStop=b\t模\xe9", strings.Repeat("-", 200)} {
		m.run(asAnn("d=$HOME/" + quote(name) + `; mkdir "$d"; ln -s /opt/tensorfs "$d"
			export TENSORFS_STORE="$d/store" XDG_STATE_HOME=$HOME/state/` + quote(strings.ToValidUTF8(name, "")) + `
			tensorfs add /model.safetensors m; "$d/tensorfs" service install
			unit=$(echo .config/systemd/user/tensorfs-*); cp $unit before
			pid=$(pgrep -nf "service run$")
			printf '%s\0' "$d/tensorfs" --store "$d/store" service run | cmp - /proc/$pid/cmdline
			XDG_STATE_HOME=/elsewhere tensorfs status; cmp before $unit
			tensorfs service uninstall`))
	}
	m.refuses(asAnn("XDG_STATE_HOME=/home/ann/\xe9 tensorfs service install"), "only UTF-8")
	m.run(noUnit)
	m.run(`! journalctl | grep 'tensorfs-.*\.service:[0-9]'`) // how systemd complains of a line
}

func TestAUnitOfTheSecondReleaseIsReplaced(t *testing.T) {
	old, err := os.ReadFile(harness.ReleaseBinary(t, harness.SecondRelease))
	must(t, err)
	m := newMachine(t, harness.Files{"old": old})
	m.run("install /old /usr/bin/tensorfs; " + newFolder("/srv/models") + "/usr/bin/tensorfs adopt /srv/models")
	m.run("loginctl enable-linger ann; systemctl start user@1000")
	m.run(asAnn(newFolder("models") + "XDG_RUNTIME_DIR=/run/user/1000 /usr/bin/tensorfs adopt models"))
	m.run(startJob("/srv/models"))

	// Root's goes with the package's upgrade, and a user's with that user's next command.
	m.run(buildPackage(t, m) + "dpkg --install /tmp/tensorfs.deb")
	m.until("systemctl is-active" + units + "; readlink /proc/$(systemctl show -P MainPID" + units + ")/exe | grep ^/var/lib/tensorfs/")
	m.refuses(asAnn("tensorfs status"), "replaced /home/ann/.config/systemd/user/tensorfs-", "its process is an older tensorfs")
	mentions(t, m.run(endJob), "unharmed")

	// The old processes serve until they end.
	m.run("kill -9 $(pgrep -f '^/usr/bin/tensorfs .*adopt')")
	m.until(inService + "; " + reads("/srv/models") + "; " + asAnn(inService+"; "+reads("models")))
}
