//go:build linux

package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
)

func waitForExit(t *testing.T, pid int) {
	t.Helper()
	eventually(t, "the mount's process ends", func() bool { return harness.HasEnded(pid) })
}

func TestDeadMountIsCleared(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		files := model(1)
		a.add("m", files)
		for _, busy := range []bool{false, true} {
			var dir string
			for range 2 { // the second mount clears the first
				var pid int
				dir, pid = a.mount()
				path := dir + "/models/m/" + weightsFile
				a.reads(path, files[weightsFile])
				if busy {
					a.hold(opened, path, files[weightsFile])
				}
				harness.DaemonOf(t, pid).Kill()
				refused(t, try(a.command("cat", path)), "not connected")
			}
			a.run("unmount", dir+"/")
			equal(t, "mounted", isMounted(t, dir), false)
		}
	})
}

func TestBusyUnmountSaysSo(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		files := model(1)
		a.add("m", files)
		dir, pid := a.mount()
		h := a.hold(mapped, dir+"/models/m/"+weightsFile, files[weightsFile])
		refused(t, a.try("unmount", dir), dir, "is busy")
		h.check()
		h.release()
		daemon := harness.DaemonOf(t, pid)
		a.run("unmount", dir)
		daemon.Wait()
		refused(t, a.try("unmount", dir), dir, "not a tensorfs mount")
	})
}

func TestSignalsUnmount(t *testing.T) {
	s := harness.NewStore(t)
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		m := s.Mount()
		must(t, m.Command.Process.Signal(signal))
		must(t, m.Command.Wait())
		equal(t, "mounted", isMounted(t, m.Dir), false)
		equal(t, "log", m.Log(), "")
	}
}

func TestSignalDetachesABusyMount(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		files := model(1)
		a.add("m", files)
		for _, toKeeper := range []bool{false, true} {
			dir, pid := a.mount()
			daemon := harness.DaemonOf(t, pid)
			if toKeeper {
				pid = daemon.Keeper
			}
			h := a.hold(opened, dir+"/models/m/"+weightsFile, files[weightsFile])
			must(t, syscall.Kill(pid, syscall.SIGINT))
			eventually(t, "the mount is detached", func() bool { return !isMounted(t, dir) })
			eventually(t, "the log says why", func() bool {
				return strings.Contains(string(read(t, a.home+"/.local/state/tensorfs/mount.log")), "is busy")
			})
			h.check()
			h.release()
			daemon.Wait()
		}
	})
}

func TestASecondSignalEndsABusyMountInTheForeground(t *testing.T) {
	s, files := harness.NewStore(t), model(1)
	add(s, "m", files)
	m := s.Mount()
	h := hold(t, opened, m.Path("models/m", weightsFile), files[weightsFile])
	must(t, m.Command.Process.Signal(syscall.SIGINT))
	eventually(t, "the mount is detached", func() bool { return !isMounted(t, m.Dir) && strings.Contains(m.Log(), "is busy") })
	h.check()
	must(t, m.Command.Process.Signal(syscall.SIGINT))
	waitForExit(t, m.Command.Process.Pid)
}

func TestMountOutlivesTheReaderOfItsOutput(t *testing.T) {
	harness.NeedFUSE(t)
	files := model(1)
	s, dir := damagedStore(t, files), t.TempDir()
	reader, writer, err := os.Pipe()
	must(t, err)
	mount := s.Command("mount", dir)
	mount.Stdout, mount.Stderr = writer, writer
	must(t, reader.Close())
	must(t, mount.Start())
	must(t, writer.Close())
	t.Cleanup(func() {
		_ = mount.Process.Kill()
		_ = mount.Wait()
		s.Try("unmount", dir)
	})
	eventually(t, "it is mounted", func() bool { return isMounted(t, dir) })
	_, err = os.ReadFile(dir + "/models/m/" + weightsFile)
	failsWith(t, "a read that is logged", err, syscall.EIO)
	must(t, mount.Process.Signal(syscall.SIGINT))
	must(t, mount.Wait())
}

func TestDaemonWithAddAndRelativePaths(t *testing.T) {
	harness.NeedFUSE(t)
	s, work := harness.NewStore(t), t.TempDir()
	t.Chdir(work)
	first, second := model(1), model(2)
	must(t, os.Symlink(t.TempDir(), "link"))
	const dir = "link/new/my mount"
	report := s.Run("mount", dir, "--daemon", "--store", "store", "--add", first.Write(t, "first"), "--add", second.Write(t, "second"))
	daemon := adoptDaemon(t, report, filepath.Join(work, dir))
	equal(t, "adds", strings.Count(report, "added "), 2)
	first.Check(t, dir+"/models/first")
	second.Check(t, dir+"/models/second")
	absent(t, s.Dir)
	for _, pid := range []int{daemon.Keeper, daemon.Pid} {
		cwd, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
		must(t, err)
		equal(t, "the daemon's directory", cwd, "/")
	}
	s.Run("unmount", dir)
	daemon.Wait()
	equal(t, "what is left", listing(t, dir), "")
}

func TestMountRefusals(t *testing.T) {
	s, files := harness.NewStore(t), model(1)
	add(s, "m", files)
	m, full, unused := s.Mount(), files.Write(t, t.TempDir()), t.TempDir()+"/mnt"
	for _, mode := range []string{"--daemon=false", "--daemon"} {
		refused(t, s.Try("mount", mode, m.Dir), m.Dir, "mounted already")
		refused(t, s.Try("mount", mode, full), full, "not empty")
		refused(t, s.Try("mount", mode, full+"/config.json"), "config.json", "not a directory")
		refused(t, s.Try("mount", mode, filepath.Dir(s.Dir)), "hide the store")
		refused(t, s.Try("mount", mode, unused, "--add", full+"/nothing"), "nothing")
		refused(t, s.Try("mount", mode, unused, "--store", full), "not a tensorfs store")
	}
	absent(t, unused)
	files.Check(t, m.Path("models/m"))
}

func TestUnmountLeavesOtherFileSystems(t *testing.T) {
	dir := t.TempDir()
	systemMount(t, "tmpfs", dir, "tmpfs", 0)
	files := harness.Files{"kept": nil}
	refused(t, harness.NewStore(t).Try("unmount", files.Write(t, dir)), "not a tensorfs mount")
	files.Check(t, dir)
}

func TestMissingFUSENamesTheCure(t *testing.T) {
	a, files := newAccount(t, nobody), model(1)
	a.add("m", files)
	mount := []string{"mount", a.home + "/mnt"}
	bindFUSEDevice(t, 0o600)
	refused(t, a.try(mount...), "/dev/fuse", "chmod 666", "tensorfs export")

	withoutPrograms := a.command(harness.Binary, mount...)
	withoutPrograms.Env = append(withoutPrograms.Env, "PATH="+a.home)
	refused(t, try(withoutPrograms), "fusermount3", "fuse3", "tensorfs export")

	dev := t.TempDir()
	systemMount(t, "tmpfs", dev, "tmpfs", 0)
	must(t, syscall.Mknod(dev+"/null", syscall.S_IFCHR|0o666, int(stat(t, os.DevNull).Rdev)))
	systemMount(t, dev, "/dev", "", syscall.MS_BIND)
	refused(t, a.try(mount...), "/dev/fuse is missing", "modprobe fuse", "--device /dev/fuse", "tensorfs export")
	a.run("export", "m", a.home+"/exported")
	files.Check(t, a.home+"/exported")
}
