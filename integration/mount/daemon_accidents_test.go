//go:build linux

package mount

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

func TestNoWorkerGoesOnWithoutItsStore(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"weights": blob(1), "secret.key": blob(2)})
	d.adopt("--exclude", "*.key")
	h := hold(t, mapped, d.path("weights"), blob(1))
	must(t, os.Rename(d.store, d.store+".away"))
	refused(t, d.try("service", "restart"), "goes on as it was")
	must(t, killProcess(d.daemon.Pid))
	eventually(t, "a worker's refusal", func() bool { return strings.Contains(d.daemon.Log(), "does not have this folder") })

	absent(t, d.store)
	must(t, os.Rename(d.store+".away", d.store))
	h.check()
	d.reads(d.path("weights"), blob(1))
	equal(t, "the excluded file is absorbed", d.isStub("secret.key"), false)
}

func TestARemoteMountOutlivesItsConfiguration(t *testing.T) {
	a := newAccount(t, root)
	harness.NeedFUSE(t)
	files := harness.Files{"early": harness.Weights(1, 5<<20), "late": harness.Weights(2, 5<<20)}
	profile := "[profile work]\nendpoint_url = " + serveBucket(t, "work", files) + "\naws_access_key_id = work\naws_secret_access_key = made-up\n"
	config := harness.Files{".aws/config": []byte(profile)}
	config.Write(t, a.home)
	a.add("local", model(1))
	dir := a.home + "/mnt"
	command := a.command(harness.Binary, "mount", dir, "--daemon", "--remote", bucketURL)
	command.Env = append(command.Env, "AWS_PROFILE=work", "AWS_EC2_METADATA_DISABLED=true")
	adoptDaemon(t, output(t, command), dir)
	a.reads(dir+"/models/work/early", files["early"])

	must(t, os.Remove(a.home+"/.aws/config"))
	must(t, replaceWorker(dir, killProcess))
	model(1).Check(t, dir+"/models/local")
	config.Write(t, a.home)
	eventually(t, "the remote is read again", func() bool { return try(a.command("cat", dir+"/models/work/late")).Code == 0 })
	a.reads(dir+"/models/work/late", files["late"])
}

func TestASignalLeavesTheMountThatHasTakenAPath(t *testing.T) {
	a, b := newAccount(t, root), newAccount(t, root)
	a.add("first", model(1))
	b.add("second", model(2))
	dir, worker := a.mount()
	other := a.home + "/other"
	a.run("mount", other, "--daemon")
	h := hold(t, mapped, dir+"/models/first/"+weightsFile, model(1)[weightsFile])
	must(t, unix.Unmount(dir, unix.MNT_DETACH))
	adoptDaemon(t, b.run("mount", dir, "--daemon"), dir)

	must(t, syscall.Kill(worker, syscall.SIGTERM))
	eventually(t, "the end of the other mount", func() bool { return !isMounted(t, other) })
	h.release()
	waitForExit(t, worker)
	model(2).Check(t, dir+"/models/second")
}

func TestTheDaemonHoldsNoLockOfItsStarter(t *testing.T) {
	a := newAccount(t, root)
	harness.NeedFUSE(t)
	dir, lock := a.home+"/mnt", a.home+"/lock"
	script := `exec 9>"$2"; flock 9; "$0" mount "$1" --daemon`
	adoptDaemon(t, output(t, a.command("sh", "-c", script, harness.Binary, dir, lock)), dir)
	output(t, exec.Command("flock", "--nonblock", lock, "true"))
}

func TestTheDaemonDoesNotLogThroughItsOwnMount(t *testing.T) {
	a := newAccount(t, root)
	d := newAdoption(a, a.home+"/.local")
	d.write(harness.Files{"weights": blob(1)})
	d.adopt()
	endSuccessor(t, d.dir)
	defer runService(a)()
	must(t, replaceWorker(d.dir, killProcess))
	d.reads(d.path("weights"), blob(1))
	log, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/2", workerAt(t, d.dir)))
	must(t, err)
	equal(t, "the log", log, os.DevNull)
}

func TestTheServiceFollowsNoLinkInThePlaceOfAMount(t *testing.T) {
	a := newAccount(t, root)
	a.add("m", model(1))
	dir, worker := a.mount()
	kept := a.home + "/then"
	a.run("mount", kept, "--daemon")
	endSuccessor(t, kept)
	must(t, syscall.Kill(worker, syscall.SIGTERM))
	waitForExit(t, worker)
	elsewhere := t.TempDir()
	must(t, os.Remove(dir))
	must(t, os.Symlink(elsewhere, dir))

	log, err := os.Create(a.home + "/service.log")
	must(t, err)
	defer log.Close()
	service := a.command(harness.Binary, "service", "run")
	service.Stderr = log
	must(t, service.Start())
	defer func() { _, _, _ = service.Process.Kill(), service.Wait(), a.try("unmount", kept) }()
	eventually(t, "the refusal", func() bool { return strings.Contains(string(read(t, log.Name())), "has become a link") })
	eventually(t, "the other mount", func() bool { return isMounted(t, kept) })
	equal(t, "the link's target is mounted", isMounted(t, elsewhere), false)
}

func TestTheProgramMayLieInTheFolderThatItServes(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"weights": blob(1)})
	output(t, exec.Command("install", harness.Binary, d.path("tensorfs")))
	adoptDaemon(t, output(t, d.command(d.path("tensorfs"), "adopt", d.dir, "--no-service", "--exclude", "tensorfs")), d.dir)
	must(t, replaceWorker(d.dir, killProcess))
	d.reads(d.path("weights"), blob(1))
}

func TestAStoppedKeeperIsContinued(t *testing.T) {
	d := rootsAdoption(t)
	d.adopt()
	must(t, syscall.Kill(d.daemon.Keeper, syscall.SIGSTOP))
	wait := inBackground(t, d.command("sh", "-c", `for i in $(seq 2000); do echo $i >"$0/file" || exit; done`, d.dir))
	t.Parallel()
	equal(t, "the writer", wait(), harness.Result{})
}

func TestTheDaemonAndTheServiceOutliveTheirRuntimeFiles(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"weights": blob(1)})
	d.adopt()
	endSuccessor(t, d.dir)
	defer runService(d.account)()
	sockets := harness.SocketsOf(harness.DaemonOf(t, workerAt(t, d.dir)).Keeper)
	paths, err := filepath.Glob(strings.TrimSuffix(sockets[0], filepath.Ext(sockets[0])) + ".*")
	must(t, err)
	equal(t, "files", len(paths), 3)
	for _, path := range paths {
		must(t, os.Remove(path))
	}
	for _, path := range paths {
		eventually(t, path+" is back", func() bool { return second(os.Lstat(path)) == nil })
	}
	mentions(t, d.run("service", "restart"), "restarted the daemon")
	d.reads(d.path("weights"), blob(1))
}

func TestAMountInAFolderComesBackAfterIt(t *testing.T) {
	d := rootsAdoption(t)
	d.write(harness.Files{"weights": blob(1)})
	d.add("m", model(1))
	d.adopt()
	d.run("mount", d.path("inner"), "--daemon")
	d.daemon.Kill()
	must(t, unix.Unmount(d.dir, unix.MNT_DETACH))
	endSuccessor(t, d.dir)
	defer runService(d.account)()
	eventually(t, "the inner mount", func() bool { return isMounted(t, d.path("inner")) })
	d.reads(d.path("weights"), blob(1))
	model(1).Check(t, d.path("inner/models/m"))
	d.run("unmount", d.path("inner"))
}

func TestAStoresPathNeedNotBeUTF8(t *testing.T) {
	d := rootsAdoption(t)
	d.store += "\xff"
	d.write(harness.Files{"weights": blob(1)})
	d.adopt()
	equal(t, "the file is absorbed", d.isStub("weights"), true)
	absent(t, strings.ToValidUTF8(d.store, "\ufffd"))
}
