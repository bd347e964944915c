//go:build linux

package mount

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
)

func TestAFolderIsNotMountedOnALinkThatTakesItsPlace(t *testing.T) {
	d := rootsAdoption(t)
	s, err := store.Open(d.store)
	must(t, err)
	defer s.Close()
	f, err := folder.Adopt(t.Context(), s, d.dir, folder.Options{})
	must(t, err)
	defer f.Close()
	moved, target := d.dir+".moved", d.dir+".target"
	must(t, errors.Join(os.Rename(d.dir, moved), os.Mkdir(target, 0o755), os.Symlink(target, d.dir)))

	defer syscall.Umask(syscall.Umask(0))
	server, err := fusefs.MountFolder(f, fusefs.Options{})
	if err == nil {
		defer func() { must(t, server.Unmount()) }()
	}
	equal(t, "the link's target is mounted on", isMounted(t, target), false)
	equal(t, "the moved folder is mounted on", isMounted(t, moved), false)
	mentions(t, fmt.Sprint(err), "has just been moved to "+moved)
}

func TestTheServiceFollowsNoLinkFromOneFolderToAnother(t *testing.T) {
	d := rootsAdoption(t)
	d.adopt()
	d.unmount()
	link := d.dir + ".link"
	must(t, os.Symlink(d.dir, link))
	refused(t, d.try("service", "mount-folder", link), "has become a link")
	equal(t, "the link's target is mounted on", isMounted(t, d.dir), false)
}

func TestAdoptingInTheForegroundRefusesToDropMissingFiles(t *testing.T) {
	d := rootsAdoption(t)
	result := d.try("adopt", d.dir, "--foreground", "--drop-missing")
	mentions(t, result.Stderr, "foreground", "drop-missing")
	absent(t, d.path(folder.Reserved))
	mentions(t, d.run("adopt", "--help"), "install no service")
}
