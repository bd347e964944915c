//go:build linux

package mount

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// machine is an account whose systemctl only writes down its arguments, and whose units go to a directory of the test.
type machine struct {
	*account
	program, tools, units string
}

func newMachine(t *testing.T, a *account) *machine {
	m := &machine{a, harness.Binary, publicDir(t), a.home + "/.config/systemd/user"}
	if a.credential.Uid == root {
		harness.NeedTools(t, "systemd-analyze") // with which the directory comes
		m.units = "/etc/systemd/system"
		systemMount(t, t.TempDir(), m.units, "", syscall.MS_BIND)
	}
	const script = "#!/bin/sh\ncase \"$*\" in *show*) echo Version=252 ;; *) echo \"$*\" >>\"$HOME/calls\" ;; esac\n"
	must(t, os.WriteFile(m.tools+"/systemctl", []byte(script), 0o755))
	return m
}

func (m *machine) try(args ...string) harness.Result {
	command := m.command(m.program, args...)
	command.Env = append(command.Env, "PATH="+m.tools+":"+os.Getenv("PATH"))
	return try(command)
}

// calls returns what systemctl has been asked since the last time, with UNIT for the unit's name.
func (m *machine) calls() string {
	text, _ := os.ReadFile(m.home + "/calls")
	_ = os.Remove(m.home + "/calls")
	calls := regexp.MustCompile(`tensorfs-[0-9a-f]{8}\.service`).ReplaceAllString(strings.TrimSpace(string(text)), "UNIT")
	if m.credential.Uid != root {
		equal(m.t, "calls for the user's manager", strings.Count(calls, "--user "), strings.Count(string(text), "\n"))
		calls = strings.ReplaceAll(calls, "--user ", "")
	}
	return strings.ReplaceAll(calls, "\n", "; ")
}

func (m *machine) installed() []string {
	units, err := filepath.Glob(m.units + "/*")
	must(m.t, err)
	return units
}

// ownFolder makes a directory of the account's that holds files.
func ownFolder(a *account, name string, files harness.Files) string {
	dir := files.Write(a.t, filepath.Join(a.home, name))
	output(a.t, exec.Command("chown", "-R", "--reference", a.home, dir))
	a.t.Cleanup(func() { a.try("unmount", dir) })
	return dir
}

func TestAdoptInstallsTheService(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		m, dir := newMachine(t, a), ownFolder(a, "models", model(1))
		mentions(t, m.try("adopt", dir, "--no-service").Stderr, "without the service", "tensorfs adopt "+dir)
		equal(t, "units with --no-service", len(m.installed()), 0)

		result := m.try("adopt", dir)
		equal(t, "exit code", result.Code, 0)
		equal(t, "calls", m.calls(), "enable UNIT; restart UNIT")
		unit := m.installed()[0]
		mentions(t, result.Stderr, "installed "+unit)
		equal(t, "second adopt's notices", m.try("adopt", dir).Stderr, "")
		equal(t, "calls for an unchanged unit", m.calls(), "enable UNIT; start UNIT")
		mentions(t, m.try("service", "install").Stdout, unit, "brings back "+dir)
		m.calls()

		mentions(t, m.try("service", "uninstall").Stdout, "removed "+unit)
		equal(t, "calls", m.calls(), "disable --now UNIT; daemon-reload")
		equal(t, "units left", len(m.installed()), 0)
		mentions(t, m.try("service", "uninstall").Stdout, "no service is installed")
		a.reads(dir+"/"+weightsFile, model(1)[weightsFile])
	})
}

func TestWithoutSystemdTheCommandIsNamed(t *testing.T) {
	a := newAccount(t, root)
	harness.NeedFUSE(t)
	a.store = a.home + "/it's mine"
	line := harness.Binary + " --store '" + a.home + `/it'\''s mine' service run`
	refused(t, a.try("service", "install"), "systemd is not running", line)
	result := a.try("adopt", ownFolder(a, "models", model(1)))
	equal(t, "exit code", result.Code, 0)
	mentions(t, result.Stderr, "dangling links", line)
}

func TestAFailureOfSystemctlIsShown(t *testing.T) {
	m := newMachine(t, newAccount(t, nobody))
	const script = "#!/bin/sh\ncase \"$*\" in *show*) echo Version=252 ;; *) echo Unit is masked. >&2; exit 1 ;; esac\n"
	must(t, os.WriteFile(m.tools+"/systemctl", []byte(script), 0o755))
	refused(t, m.try("service", "install"), "systemctl --user enable", "Unit is masked.")
}

// systemd itself must find in the unit the very words that were meant.
func TestSystemdReadsTheUnitAsMeant(t *testing.T) {
	harness.NeedTools(t, "systemd-analyze")
	names := map[string]string{"plain": "plain", "spaces": "a b %h 100% ;", "quotes": `"x" 'y' \n $HOME ${HOME} \`, "bytes": "a\nExecStop=b\t模\xe9"}
	for kind, name := range names {
		t.Run(kind, func(t *testing.T) {
			for _, id := range []uint32{root, nobody} {
				m := newMachine(t, newAccount(t, id))
				m.store, m.program = filepath.Join(m.home, name), filepath.Join(m.tools, name)
				must(t, os.Symlink(harness.Binary, m.program))
				equal(t, "exit code", m.try("service", "install").Code, 0)

				verify := exec.Command("systemd-analyze", "verify", "--man=no", m.installed()[0])
				if verify.Env = append(os.Environ(), "XDG_RUNTIME_DIR="+t.TempDir()); id != root {
					verify.Args = append(verify.Args, "--user")
				}
				debug := exec.Command(verify.Path, verify.Args[1:]...)
				debug.Env = append(verify.Env, "SYSTEMD_LOG_LEVEL=debug")
				equal(t, "verify", try(verify), harness.Result{})

				// systemd halves each $$ only when it runs the command.
				line := regexp.MustCompile(`Command Line: (.*)`).FindStringSubmatch(output(t, debug))[1]
				words := strings.ReplaceAll(unquoteDump(t, line), "$$", "$")
				want := strings.Join([]string{m.program, "--store", m.store, "service", "run"}, "\x00") + "\x00"
				equal(t, "command", strings.TrimPrefix(words, "/bin/sh\x00-c\x00exec \"$0\" \"$@\"\x00"), want)
			}
		})
	}
}

// unquoteDump ends each word with a NUL. The dump quotes as Go does, but also escapes $.
func unquoteDump(t *testing.T, line string) (words string) {
	for _, word := range regexp.MustCompile(`"(\\.|[^"])*"|\S+`).FindAllString(line, -1) {
		if word[0] == '"' {
			var err error
			word, err = strconv.Unquote(strings.ReplaceAll(word, `\$`, "$"))
			must(t, err)
		}
		words += word + "\x00"
	}
	return words
}

// runService starts the service as systemd does, and returns once it has said that it is ready.
func runService(a *account) (stop func()) {
	t := a.t
	t.Helper()
	address := &net.UnixAddr{Net: "unixgram", Name: "@" + hash([]byte(t.TempDir()))}
	socket, err := net.ListenUnixgram(address.Net, address)
	must(t, err)
	defer socket.Close()
	service := a.command(harness.Binary, "service", "run")
	service.Env = append(service.Env, "NOTIFY_SOCKET="+address.Name)
	must(t, service.Start())
	t.Cleanup(func() { _ = service.Process.Kill() })
	message := make([]byte, 64)
	must(t, socket.SetReadDeadline(time.Now().Add(time.Minute)))
	size, err := socket.Read(message)
	must(t, err)
	equal(t, "message", string(message[:size]), "READY=1")
	return func() {
		must(t, service.Process.Signal(syscall.SIGTERM))
		must(t, service.Wait())
	}
}

func TestTheServiceBringsMountsBack(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		weights := model(1)[weightsFile]
		answers := func(path string) bool { return try(a.command("head", "-c1", path)).Code == 0 }
		start := func(args ...string) int { return numberAfter(t, a.run(args...), "by process") }
		a.add("m", model(1))
		a.run("push", "file://"+a.home+"/remote")
		a.run("rm", "m")
		adopted, late, released := ownFolder(a, "adopted", model(1)), ownFolder(a, "late", model(2)), ownFolder(a, "released", model(3))
		mounted, ended := a.home+"/mounted", a.home+"/ended"
		t.Cleanup(func() { a.try("unmount", mounted) })

		crashing := []int{start("adopt", adopted), start("mount", mounted, "--daemon", "--remote", "file://."+a.home+"/remote")}
		a.run("mount", ended, "--daemon")
		a.run("unmount", ended)
		a.run("adopt", released)
		a.run("release", released)
		// The disk of this folder has not been mounted yet, and shows an empty directory.
		a.run("adopt", late)
		a.run("unmount", late)
		must(t, os.Rename(late, late+".disk"))
		output(t, a.command("mkdir", late))

		stop := runService(a)
		for _, pid := range crashing {
			must(t, syscall.Kill(pid, syscall.SIGKILL))
			waitForExit(t, pid)
		}
		for _, path := range []string{adopted + "/" + weightsFile, mounted + "/models/m/" + weightsFile} {
			eventually(t, path+" is back after a crash", func() bool { return answers(path) })
			a.reads(path, weights)
		}
		a.run("unmount", adopted)
		equal(t, "what is in the empty directory", listing(t, late), "")
		equal(t, "the empty directory is mounted", isMounted(t, late), false)
		must(t, syscall.Rename(late+".disk", late))
		eventually(t, "the late folder is mounted", func() bool { return answers(late + "/" + weightsFile) })
		equal(t, "the unmounted folder is back", isMounted(t, adopted), false)
		stop()
		a.reads(mounted+"/models/m/"+weightsFile, weights)

		// A reboot ends the mounts without the unmount command.
		must(t, syscall.Unmount(mounted, 0))
		defer runService(a)()
		a.reads(adopted+"/"+weightsFile, weights)
		a.reads(mounted+"/models/m/"+weightsFile, weights)
		equal(t, "what was ended is back", isMounted(t, ended) || isMounted(t, released), false)
	})
}
