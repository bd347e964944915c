//go:build linux

package mount

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

// ownFolder makes a directory of the account's that holds files.
func ownFolder(a *account, name string, files harness.Files) string {
	dir := files.Write(a.t, filepath.Join(a.home, name))
	output(a.t, exec.Command("chown", "-R", "--reference", a.home, dir))
	a.t.Cleanup(func() { a.try("unmount", dir) })
	return dir
}

func TestWithoutSystemdTheServiceIsRunByHand(t *testing.T) {
	a := newAccount(t, root)
	harness.NeedFUSE(t)
	a.store = a.home + "/it's mine"
	line := harness.Binary + " --store '" + a.home + `/it'\''s mine' service run`
	refused(t, a.try("service", "install"), "systemd is not running", line)
	dir := ownFolder(a, "models", model(1))
	refused(t, a.try("adopt", dir), line, "--no-service")
	equal(t, "the folder is mounted", isMounted(t, dir), false)

	defer runService(a)()
	a.run("adopt", dir)
	a.reads(dir+"/"+weightsFile, model(1)[weightsFile])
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
		a.add("m", model(1))
		a.run("push", "file://"+a.home+"/remote")
		a.run("rm", "m")
		adopted, late, released := ownFolder(a, "adopted", model(1)), ownFolder(a, "late", model(2)), ownFolder(a, "released", model(3))
		mounted, ended := a.home+"/mounted", a.home+"/ended"
		t.Cleanup(func() { a.try("unmount", mounted) })

		a.run("adopt", adopted, "--no-service")
		a.run("mount", mounted, "--daemon", "--remote", "file://."+a.home+"/remote")
		a.run("adopt", released, "--no-service")
		a.run("release", released)
		a.run("adopt", late, "--no-service")

		stop := runService(a)
		harness.ReportedDaemon(t, a.run("mount", ended, "--daemon")).Kill()
		for _, path := range []string{adopted + "/" + weightsFile, mounted + "/models/m/" + weightsFile} {
			eventually(t, path+" is back after a crash", func() bool { return answers(path) })
			a.reads(path, weights)
		}
		eventually(t, "all is back", func() bool { return answers(late+"/"+weightsFile) && try(a.command("ls", ended+"/models")).Code == 0 })
		a.run("unmount", ended)
		a.run("unmount", adopted)

		// This folder's disk goes away, and leaves an empty directory.
		must(t, syscall.Unmount(late, syscall.MNT_DETACH))
		must(t, os.Rename(late, late+".disk"))
		output(t, a.command("mkdir", late))
		must(t, syscall.Unmount(mounted, syscall.MNT_DETACH))
		eventually(t, "a mount is back after umount", func() bool { return answers(mounted + "/models/m/" + weightsFile) })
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
