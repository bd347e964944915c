//go:build linux

package mount

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// withDefaultStore runs a command that names no store.
func (a *account) withDefaultStore(program string, args ...string) harness.Result {
	command := a.command(program, args...)
	command.Env = slices.DeleteFunc(command.Env, func(v string) bool { return strings.HasPrefix(v, "TENSORFS_STORE=") })
	return try(command)
}

func TestADefaultStoreOnAnotherDiskIsRefusedWithACommandThatWorks(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		disk := newDisk(d.account, 32<<20, "mkfs.ext4", "-I256")
		d, files := newAdoption(d.account, disk+"/my models"), model(1)
		d.write(files)
		result := d.withDefaultStore(harness.Binary, "adopt", d.dir, "--no-service", "--allow-other")
		refused(t, result, "lies on another file system")
		absent(t, d.home+"/.local/share")

		result = d.withDefaultStore("sh", "-c", regexp.MustCompile("`(.*)`").FindStringSubmatch(result.Stderr)[1])
		daemon := adoptDaemon(t, result.Stdout, d.dir)
		equal(t, "a file is absorbed", d.isStub(weightsFile), true)
		absent(t, d.home+"/.local/share")

		// The folder remembers its store, whether its mount is alive, dead or gone.
		mentions(t, d.withDefaultStore(harness.Binary, "status", d.dir).Stdout, "store "+disk+"/")
		d.daemon = daemon
		d.kill()
		adoptDaemon(t, d.withDefaultStore(harness.Binary, "adopt", d.dir, "--no-service").Stdout, d.dir)
		d.unmount()
		equal(t, "the exit code of release", d.withDefaultStore(harness.Binary, "release", d.dir).Code, 0)
		files.Check(t, d.dir)
	})
}

func TestAbsorbingLeavesAnotherDiskATwentieth(t *testing.T) {
	d := rootsAdoption(t)
	disk := newDisk(d.account, 32<<20, "mkfs.ext4", "-m0")
	d.store = disk + "/store"
	fillUp(t, disk+"/filler", 12<<20)
	files := harness.Files{}
	for seed := range uint64(20) {
		files[fmt.Sprint(seed)] = harness.Weights(seed, 1<<20)
	}
	d.write(files)
	result := d.try("adopt", d.dir, "--no-service", "--min-size=1MiB", "--settle=0s")
	adoptDaemon(t, result.Stdout, d.dir)
	refused(t, result, "did not fit", "free ")
	var space unix.Statfs_t
	must(t, unix.Statfs(disk, &space))
	if space.Bavail < space.Blocks/20 {
		t.Errorf("%d of %d blocks are free", space.Bavail, space.Blocks)
	}

	must(t, os.Truncate(disk+"/filler", stat(t, disk+"/filler").Size-d.status().NeedsRoom))
	d.run("adopt", d.dir, "--no-service")
	eventually(t, "all is absorbed", func() bool { return d.status().Absorbed == len(files) })
	files.Check(t, d.dir)
}

// occupy starts a shell script in dir that has done its part, and returns its process and the function that ends it.
func occupy(a *account, dir, script string) (pid string, end func()) {
	command := a.command("sh", "-c", script+"; echo; read line", dir)
	input, err := command.StdinPipe()
	must(a.t, err)
	ready, err := command.StdoutPipe()
	must(a.t, err)
	must(a.t, command.Start())
	end = func() {
		_ = input.Close()
		_ = command.Wait()
	}
	a.t.Cleanup(end)
	_, err = bufio.NewReader(ready).ReadString('\n')
	must(a.t, err)
	return fmt.Sprintf("process %d ", command.Process.Pid), end
}

func TestAFirstAdoptRefusesAFolderInUse(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.write(harness.Files{"m/weights": blob(1), "log": nil, "lock": nil})
		before := traitsOf(t, d.dir)
		occupy(d.account, d.dir, `exec 3<"$0/log"`) // a reader is no obstacle
		var pids []string
		var ends []func()
		for _, script := range []string{`cd "$0/m"`, `exec 3>>"$0/log"`, `exec 3<"$0/lock"; flock 3`} {
			pid, end := occupy(d.account, d.dir, script)
			pids, ends = append(pids, pid), append(ends, end)
		}
		refused(t, d.try("adopt", d.dir, "--no-service"), pids...)
		sameSurvey(t, traitsOf(t, d.dir), before)
		mentions(t, d.run("adopt", d.dir, "--dry-run", "--min-size=1"), "would be absorbed")
		for _, end := range ends {
			end()
		}
		mentions(t, d.adopt(), "1 of 3 files absorbed")
	})
}

func TestALaterMountAbsorbsNothingAboveAProcess(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.adopt()
		d.unmount()
		pid, end := occupy(d.account, d.dir, `cd "$0"`)
		d.write(harness.Files{"new": blob(1)})
		mentions(t, d.adopt(), pid)
		for range 5 {
			mentions(t, d.run("status"), pid)
			time.Sleep(100 * time.Millisecond)
		}
		equal(t, "it is absorbed", d.isStub("new"), false)
		end()
		equal(t, "processes beneath the mount", len(d.status().Beneath), 0)
		d.waitUntilAbsorbed("new")
	})
}

func TestOnlyLargeFilesAreAbsorbedWithoutTensors(t *testing.T) {
	d := rootsAdoption(t)
	files := model(1)
	files["tokenizer.json"], files["corpus"] = make([]byte, 2<<20), make([]byte, 64<<20)
	d.write(files)
	estimate := d.run("adopt", d.dir, "--dry-run")
	adoptDaemon(t, d.run("adopt", d.dir, "--no-service", "--settle=0s"), d.dir)
	status := d.status()
	mentions(t, estimate, fmt.Sprint("; ", status.Absorbed, " of"))
	equal(t, "files that are listed", len(status.Waiting)+len(status.LeftAlone), 0)
	for name, want := range map[string]bool{weightsFile: true, "corpus": true, "tokenizer.json": false} {
		equal(t, name+" is absorbed", d.isStub(name), want)
	}
	d.unmount()
	equal(t, "files that are waiting", len(d.status().Waiting), 0)
	adoptDaemon(t, d.run("adopt", d.dir, "--no-service", "--min-size=1MiB"), d.dir)
	d.waitUntilAbsorbed("tokenizer.json")
}

func TestReadingMovesTheAtimeAsRelatimeDoes(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.write(harness.Files{"read": blob(1), "unnoticed": blob(2)})
		long := time.Now().Add(-90 * 24 * time.Hour)
		must(t, os.Chtimes(d.path("read"), long, long))
		must(t, os.Chtimes(d.path("unnoticed"), long, long))
		d.adopt()
		atime := func(name string) unix.StatxTimestamp {
			var s unix.Statx_t
			must(t, unix.Statx(unix.AT_FDCWD, d.path(name), unix.AT_STATX_FORCE_SYNC, unix.STATX_ATIME, &s))
			return s.Atime
		}
		equal(t, "the atime after absorbing", atime("read").Sec, long.Unix())
		ctime, start := stat(t, d.path("read")).Ctim, time.Now().Unix()
		read(t, d.path("read"))
		file, err := os.OpenFile(d.path("unnoticed"), os.O_RDONLY|unix.O_NOATIME, 0)
		must(t, err)
		_, err = io.Copy(io.Discard, file)
		must(t, err)
		must(t, file.Close())
		moved := atime("read")
		equal(t, "the atime has moved", moved.Sec >= start, true)

		d.remount()
		read(t, d.path("read"))
		equal(t, "the atime after a second read", atime("read"), moved)
		equal(t, "the ctime", stat(t, d.path("read")).Ctim, ctime)
		equal(t, "the atime with O_NOATIME", atime("unnoticed").Sec, long.Unix())
	})
}

func TestAStubThatIsWrittenBackIsItsFileAgain(t *testing.T) {
	const git = "git -c user.name=a -c user.email=a@example.invalid "
	for name, scripts := range map[string][2]string{
		"rsync": {"rsync -a --exclude .tensorfs-folder ./ ../backup", "rsync -a ../backup/ ."},
		"cp":    {"cp -a . ../backup", "cp -a --remove-destination ../backup/m ."},
		"git":   {git + "init -q; git add m; " + git + "commit -qm stubs", "git checkout -q ."},
		// tar makes the link only at the end of the archive, which a slow one reaches long after it has removed the file.
		"tar": {"tar -b1 -cf ../backup m", "(head -c -1024 ../backup; sleep 6; tail -c 1024 ../backup) | tar -b1 -x"},
	} {
		t.Run(name, func(t *testing.T) {
			harness.NeedTools(t, name)
			eachAdopter(t, func(t *testing.T, d *adoption) {
				run := func(script string) { output(t, d.command("sh", "-ec", `cd "$0"; `+script, d.dir)) }
				d.write(harness.Files{"m/weights": blob(1)})
				must(t, os.Chmod(d.path("m/weights"), 0o640))
				d.adopt("--exclude=.git")
				d.unmount()
				run(scripts[0])
				d.adopt()
				run(scripts[1])
				d.reads(d.path("m/weights"), blob(1))
				eventually(t, "the removed stub is gone", func() bool { return listing(t, d.beneath+"/.tensorfs-folder") == "marker swap" })
				d.run("gc")
				d.remount()
				d.reads(d.path("m/weights"), blob(1))
				equal(t, "the mode", stat(t, d.path("m/weights")).Mode, syscall.S_IFREG|0o640)
				equal(t, "missing files", len(d.status().Missing), 0)
			})
		})
	}
}

func TestAStubWhoseContentIsGoneReplacesNoFile(t *testing.T) {
	harness.NeedTools(t, "rsync")
	a := newAccount(t, root)
	d, _ := absorbedAt(a, a.home+"/models")
	output(t, exec.Command("cp", "-a", fmt.Sprintf("/proc/%d%s/m", os.Getpid(), strings.TrimPrefix(d.beneath, "/proc/self")), a.home+"/backup"))
	newer := harness.Files{"m/weights": []byte("newer")}
	d.write(newer)
	d.waitForVersion("m/weights", newer["m/weights"])
	a.run("gc")
	equal(t, "rsync fails", try(exec.Command("rsync", "-a", a.home+"/backup/", d.path("m"))).Code != 0, true)
	d.reads(d.path("m/weights"), newer["m/weights"])
}

func TestNoSavingIsClaimedForSharedExtents(t *testing.T) {
	a := newAccount(t, root)
	disk := newDisk(a, 300<<20, "mkfs.xfs")
	d := newAdoption(a, disk+"/models")
	d.store = disk + "/store"
	d.write(model(1))
	output(t, exec.Command("cp", "-a", "--reflink=always", d.dir, disk+"/yesterday"))
	mentions(t, d.run("adopt", d.dir, "--dry-run"), " 0 B saved", "snapshot")
	mentions(t, d.adopt(), " 0 B saved", "snapshot")
}

func TestStatusFailsWhileAFolderCannotBeRead(t *testing.T) {
	d := rootsAdoption(t)
	d.adopt()
	d.mount()
	d.run("status")
	// The keeper too, or it would replace the worker.
	signal := func(signal syscall.Signal) {
		must(t, errors.Join(unix.Kill(d.daemon.Keeper, signal), unix.Kill(d.daemon.Pid, signal)))
	}
	signal(unix.SIGSTOP)
	eventually(t, "both mounts are found stopped", func() bool {
		result := d.try("status")
		return result.Code == 1 && strings.Count(result.Stdout, "does not answer") >= 2
	})
	signal(unix.SIGCONT)
	d.unmount()
	equal(t, "the exit code without the folder", d.try("status").Code, 1)
	d.daemon.Kill()
	d.adopt()
	equal(t, "the exit code with a dead mount", d.try("status").Code, 1)
	other := newAccount(t, root)
	other.add("m", model(1))
	other.run("status") // it is not this store's
}

func TestAtATerminalAFirstAdoptAsks(t *testing.T) {
	harness.NeedTools(t, "script", "git")
	d := rootsAdoption(t)
	d.write(model(1))
	output(t, d.command("git", "init", "-q", d.home))
	before := traitsOf(t, d.dir)
	atTerminal := func(answer, flags string) harness.Result {
		command := d.command("script", "-qec", harness.Binary+" adopt --no-service "+flags+" "+d.dir, "/dev/null")
		command.Stdin = strings.NewReader(answer)
		return try(command)
	}
	declined := atTerminal("\n", "")
	equal(t, "the exit code after a no", declined.Code, 1)
	mentions(t, declined.Stdout, "would take", d.store, "hard links", "git", "Backups", "[y/N]")
	sameSurvey(t, traitsOf(t, d.dir), before)
	absent(t, d.store)

	for answer, flags := range map[string]string{"y\n": "", "": "--yes"} {
		agreed := atTerminal(answer, flags)
		adoptDaemon(t, agreed.Stdout, d.dir)
		equal(t, "it has asked", strings.Contains(agreed.Stdout, "[y/N]"), flags == "")
		equal(t, "a file is absorbed", d.isStub(weightsFile), true)
		d.run("release", d.dir)
	}
}

func TestAFileWhoseTarWasInterruptedComesBack(t *testing.T) {
	a := newAccount(t, root)
	d, files := absorbedAt(a, a.home+"/models")
	must(t, os.Remove(d.path("m/weights")))
	must(t, os.WriteFile(d.path("m/weights"), nil, 0))
	a.run("release", d.dir)
	files.Check(t, d.dir)
}

func TestAnEncryptedDirectoryInAPlainFolderStaysOutOfTheStore(t *testing.T) {
	harness.NeedTools(t, "e4crypt")
	a := newAccount(t, root)
	d := newAdoption(a, newDisk(a, 32<<20, "mkfs.ext4", "-b4096", "-I256", "-Oencrypt")+"/models")
	must(t, os.Mkdir(d.path("vault"), 0o700))
	output(t, exec.Command("sh", "-c", `echo secret | e4crypt add_key -S 0x0123456789abcdef -k @u "$0"`, d.path("vault")))
	d.write(harness.Files{"vault/weights": blob(1)})
	mentions(t, d.adopt(), "vault/weights: it is encrypted")
	refused(t, a.try("restore", d.dir, "--to", a.home+"/out"), "vault", "it is encrypted")
	equal(t, "what the store has of it", listing(t, a.home+"/out/vault"), "")
	equal(t, "the store is small", a.storedBytes() < minSize, true)
}

// A backup copies the store as soon as unmount has returned.
func TestUnmountReturnsOnceTheDaemonHasCommitted(t *testing.T) {
	a := newAccount(t, root)
	d, files := absorbedAt(a, a.home+"/models")
	before := journalOf(a.store)
	files.Check(t, d.dir)
	d.unmount()
	equal(t, "the new atime is committed", journalOf(a.store) != before, true)
}
