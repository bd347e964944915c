//go:build linux

package mount

import (
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"tensorfs/fusefs"
)

func listed(t *testing.T, dir string) fusefs.Mounted {
	t.Helper()
	mounts, err := fusefs.Mounts()
	must(t, err)
	at := slices.IndexFunc(mounts, func(m fusefs.Mounted) bool { return m.Dir == dir })
	if at < 0 {
		t.Fatalf("%s is not among %v", dir, mounts)
	}
	return mounts[at]
}

func TestTheTableNamesTheStoreOfAMount(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		a.store = filepath.Join(filepath.Dir(a.store), "a,b c\\040\"d'\n#@é\xff\\")
		a.add("m", model(1))
		dir, pid := a.mount()
		want := fusefs.Mounted{Dir: dir, Store: a.store, Owner: int(stat(t, a.store).Uid)}
		if want.Owner != 0 {
			equal(t, "the mount", listed(t, dir), want)
			return // it does not let this process ask
		}
		want.PID = pid
		equal(t, "the mount", listed(t, dir), want)
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
		defer func() { _ = syscall.Kill(pid, syscall.SIGCONT) }()
		eventually(t, "the mount is found stopped", func() bool { return listed(t, dir).Stopped })
	})
}
