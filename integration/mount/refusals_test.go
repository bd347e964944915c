//go:build linux

package mount

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/fusefs"
	"tensorfs/integration/internal/harness"
	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/view"
)

func TestAWriteProtectedFolderMountsAgain(t *testing.T) {
	eachAdopter(t, func(t *testing.T, d *adoption) {
		d.write(harness.Files{"big": blob(1)})
		d.adopt()
		d.do(func() { must(t, os.Chmod(d.dir, 0o2555)) })
		before := stat(t, d.dir)
		d.remount()
		d.reads(d.path("big"), blob(1))
		for _, dir := range []string{d.dir, d.beneath + "/."} {
			equal(t, "the mode", stat(t, dir).Mode, before.Mode)
			equal(t, "the mtime", stat(t, dir).Mtim, before.Mtim)
		}
	})
}

func TestARefusalToMountNamesItsCause(t *testing.T) {
	bindFUSEDevice(t, 0o666)
	a := newAccount(t, nobody)
	a.add("m", model(1))
	result := a.try("mount", publicDir(t), "--daemon")
	refused(t, result, "fusermount3: user has no write access", "a directory of their own")

	// A stand-in says what fusermount3 says under Ubuntu's profile.
	tools := publicDir(t)
	must(t, os.WriteFile(tools+"/fusermount3", []byte("#!/bin/sh\necho 'fusermount3: mount failed: Permission denied' >&2; exit 1\n"), 0o755))
	t.Setenv("PATH", tools+":"+os.Getenv("PATH"))
	d := newAdoption(a, a.home+"/models")
	for enabled, cure := range map[string]string{"Y\n": "/etc/apparmor.d/local/fusermount3", "N\n": "security module"} {
		t.Run("", func(t *testing.T) {
			systemMount(t, harness.Files{"apparmor/parameters/enabled": []byte(enabled)}.Write(t, publicDir(t)), "/sys/module", "", syscall.MS_BIND)
			for _, result := range []harness.Result{a.try("mount", a.home+"/mnt", "--daemon"), a.try("adopt", d.dir, "--no-service")} {
				refused(t, result, "mount failed: Permission denied", cure)
				equal(t, "a container is blamed", strings.Contains(result.Stderr, "container"), false)
			}
		})
	}
}

// panicking is a log that makes the handler of a failed read panic.
type panicking struct{ slog.Handler }

func (panicking) Handle(_ context.Context, record slog.Record) error {
	if record.Level >= slog.LevelError {
		panic("a bug in a handler")
	}
	return nil
}

// The test binary, run as `panicking KIND STORE DIR`, serves a mount with that log.
func init() {
	if len(os.Args) != 5 || os.Args[1] != "panicking" {
		return
	}
	log, dir := slog.New(panicking{slog.Default().Handler()}), os.Args[4]
	s, err := store.Open(os.Args[3])
	var server *fusefs.Server
	if err == nil && os.Args[2] == "store" {
		server, err = fusefs.Mount(view.New(s), dir, fusefs.Options{Log: log})
	} else if err == nil {
		var f *folder.Folder
		if f, err = folder.Adopt(context.Background(), s, dir, folder.Options{Log: log}); err == nil {
			server, err = fusefs.MountFolder(f, fusefs.Options{Log: log})
		}
	}
	if err != nil {
		panic(err)
	}
	server.Wait()
	os.Exit(0)
}

func TestAPanicEndsTheMountsProcess(t *testing.T) {
	for _, kind := range []string{"store", "folder"} {
		t.Run(kind, func(t *testing.T) {
			d, files := rootsAdoption(t), harness.Files{"big": harness.Weights(1, 1<<20)}
			path := d.path("big")
			if kind == "store" {
				d.add("m", files)
				path = d.path("models/m/big")
			} else {
				d.write(files)
				d.adopt()
				d.unmount()
			}
			must(t, os.RemoveAll(d.store+"/parity"))
			flipMiddleByte(t, largestPack(t, d.store))

			var said strings.Builder
			server := exec.Command(self, "panicking", kind, d.store, d.dir)
			server.Stderr = &said
			must(t, server.Start())
			defer func() { _ = unix.Unmount(d.dir, unix.MNT_DETACH) }()
			defer func() { _ = server.Process.Kill() }()
			eventually(t, "it is mounted", func() bool { return isMounted(t, d.dir) })
			equal(t, "the read fails", exec.Command("cat", path).Run() != nil, true)
			eventually(t, "the mount is dead", func() bool { return listed(t, d.dir).Dead })
			equal(t, "the process has failed", server.Wait() != nil, true)
			mentions(t, said.String(), "panic: a bug in a handler", "panicking.Handle")
		})
	}
}

func TestMovingRefusesADefaultStoreInAContainersLayer(t *testing.T) {
	a := newAccount(t, root)
	disk, layers := newDisk(a, 64<<20, "mkfs.ext4"), t.TempDir()
	harness.Files{"image/a": nil, "layer/b": nil, "work/c": nil}.Write(t, layers)
	if err := unix.Mount("overlay", a.home, "overlay", 0, "lowerdir="+layers+"/image,upperdir="+layers+"/layer,workdir="+layers+"/work"); err != nil {
		harness.Lacking(t, err)
	}
	defer func() { _ = unix.Unmount(a.home, unix.MNT_DETACH) }()
	a.store = ""
	for dir, flags := range map[string][]string{"it's one": nil, "each": {"--each"}} {
		path := model(1).Write(t, disk+"/"+dir)
		if flags == nil {
			flags = []string{"one"}
		}
		result := a.try(append([]string{"add", path, "--move"}, flags...)...)
		refused(t, result, "overlayfs", "--store "+disk+"/tensorfs-store")
		absent(t, a.home+"/.local/share/tensorfs/packs")
		sameTree(t, path, model(1).Write(t, t.TempDir()))

		_, cure, _ := strings.Cut(result.Stderr, "`")
		output(t, a.command("sh", "-c", strings.TrimSuffix(cure, "`\n")))
		absent(t, path)
	}
	a.run("add", model(2).Write(t, disk+"/kept"))
	a.run("add", disk+"/kept", "--move", "--store", a.home+"/chosen")
}
