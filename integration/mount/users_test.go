//go:build linux

package mount

import (
	"io/fs"
	"os"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestOnlyTheMountingUserGetsIn(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		configure := func(text string) {
			systemMount(t, harness.Files{"conf": []byte(text)}.Write(t, t.TempDir())+"/conf", "/etc/fuse.conf", "", syscall.MS_BIND)
		}
		other, files := newAccount(t, stranger), model(1)
		a.add("m", files)
		dir, _ := a.mount()
		path := dir + "/models/m/" + weightsFile
		a.reads(path, files[weightsFile])
		refused(t, try(other.command("cat", path)), "Permission denied")
		refused(t, try(other.command("cat", a.store+"/format")), "Permission denied")
		refused(t, other.try("unmount", dir), dir)
		a.run("unmount", dir)

		if a.credential.Uid != root {
			configure("#user_allow_other\n")
			refused(t, a.try("mount", dir, "--allow-other"), "user_allow_other", "/etc/fuse.conf")
			configure("user_allow_other\n")
		}
		a.mount("--allow-other")
		other.reads(path, files[weightsFile])
		a.run("warm", "m")
		other.reads(path, files[weightsFile])
	})
}

// useEverything has a user run every command that writes to the store.
func useEverything(a *account, name string, seed uint64) {
	a.t.Helper()
	a.add(name, model(seed))
	a.add("scratch", model(seed+100))
	for _, command := range [][]string{
		{"warm", name}, {"warm", "--drop", name}, {"warm", name}, {"rm", "scratch"}, {"gc"}, {"reindex"}, {"verify"},
	} {
		a.run(command...)
	}
}

func TestRootDoesNotLockTheOwnerOut(t *testing.T) {
	bindFUSEDevice(t, 0o666)
	owner, admin := newAccount(t, nobody), newAccount(t, root)
	admin.store = owner.store
	owner.add("owners", model(1))
	dir, _ := owner.mount()
	useEverything(admin, "roots", 2)
	// Even a command that only reads makes an index that is missing.
	must(t, os.Remove(owner.store+"/index.db"))
	admin.run("ls")
	for path, uid := range survey(t, owner.store, func(_ string, info *syscall.Stat_t) uint32 { return info.Uid }) {
		equal(t, "owner of "+path, uid, nobody)
	}
	owner.reads(dir+"/models/roots/"+weightsFile, model(2)[weightsFile])
	useEverything(owner, "roots", 3)
	admin.run("unmount", dir)
}

func TestSetgidStoreIsSharedByItsGroup(t *testing.T) {
	bindFUSEDevice(t, 0o666)
	first, second, admin := newAccount(t, nobody, team), newAccount(t, stranger, team), newAccount(t, root)
	store := publicDir(t)
	must(t, os.Chown(store, root, team))
	must(t, os.Chmod(store, 0o770|fs.ModeSetgid))
	first.store, second.store, admin.store = store, store, store
	dir, _ := first.mount()
	defer syscall.Umask(syscall.Umask(0o077))
	for i, a := range []*account{second, admin, first, second} {
		useEverything(a, "m", uint64(i))
		first.reads(dir+"/models/m/"+weightsFile, model(uint64(i))[weightsFile])
	}
	outsider := newAccount(t, stranger)
	outsider.store = store
	refused(t, outsider.try("ls"), store, "permission denied")
}

func TestSetgidRemoteIsSharedByItsGroup(t *testing.T) {
	first, second, outsider := newAccount(t, nobody, team), newAccount(t, stranger, team), newAccount(t, stranger)
	shared := publicDir(t)
	must(t, os.Chown(shared, root, team))
	must(t, os.Chmod(shared, 0o775|fs.ModeSetgid))
	first.add("first", model(1))
	second.add("second", model(2))
	defer syscall.Umask(syscall.Umask(0o077))
	remote := "file://" + shared + "/remote"
	first.run("push", remote)
	second.run("push", remote)
	first.run("pull", remote, "second")
	second.run("pull", remote, "first")
	refused(t, outsider.try("pull", remote), "permission denied")
}

func TestStoreOnReadOnlyMediaMounts(t *testing.T) {
	for name, age := range map[string]func(t *testing.T, store string, oldIndex []byte){
		"whole":        func(*testing.T, string, []byte) {},
		"index behind": func(t *testing.T, store string, oldIndex []byte) { harness.Files{"index.db": oldIndex}.Write(t, store) },
		"index cut":    func(t *testing.T, store string, _ []byte) { must(t, os.Truncate(store+"/index.db", 5000)) },
		"no index or lock": func(t *testing.T, store string, _ []byte) {
			must(t, os.Remove(store+"/index.db"))
			must(t, os.Remove(store+"/lock"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, first, second := harness.NewStore(t), model(1), model(2)
			add(s, "first", first)
			oldIndex := read(t, s.Dir+"/index.db")
			add(s, "second", second)
			age(t, s.Dir, oldIndex)
			systemMount(t, s.Dir, s.Dir, "", syscall.MS_BIND)
			must(t, syscall.Mount("", s.Dir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
			m := s.Mount()
			first.Check(t, m.Path("models/first"))
			second.Check(t, m.Path("models/second"))
			mentions(t, string(read(t, m.Path("tvm/second/ndarray-cache.json"))), "md5sum")
			s.Run("verify")
			refused(t, s.Try("rm", "first"), "read-only")
			equal(t, "log", m.Log(), "")
		})
	}
}
