//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/volume"
)

// The system must not come to depend on a mount: neither on one of these, nor on one inside systemTrees.
var (
	systemRoots = []string{"/", "/home", "/media", "/mnt", "/opt", "/root", "/srv", "/tmp", "/usr", "/usr/local", "/usr/share",
		"/var", "/var/cache", "/var/lib", "/var/log", "/var/tmp"}
	systemTrees = []string{"/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys",
		"/usr/bin", "/usr/lib", "/usr/lib64", "/usr/sbin"}
)

// check says why the folder cannot be adopted. It changes nothing.
func (f *Folder) check(ctx context.Context, known bool) error {
	if err := firstFailure(f.checkPlace, f.checkNesting, f.checkFileSystem, f.checkStore); err != nil {
		return err
	}
	extent, err := volume.ExtentOf(f.repo.Dir())
	if err != nil {
		return err
	}
	if err := extent.CheckApart(ctx, f.path); known && errors.Is(err, volume.ErrBackup) { // a copy of one must not keep it unmounted
		return nil
	} else if err != nil || known {
		return err
	}
	if err := unix.Access(f.path, unix.W_OK); err != nil && !f.dir.WasAdopted() {
		return fmt.Errorf("it cannot be written to (%w)", err)
	}
	return f.checkStubs()
}

func firstFailure(checks ...func() error) error {
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func contains(dir, path string) bool {
	inside, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(inside)
}

func (f *Folder) checkPlace() error {
	const cure = "name the folder in it that holds the models"
	homes := []string{os.Getenv("HOME")}
	if me, err := user.Current(); err == nil {
		homes = append(homes, me.HomeDir)
	}
	holdsHome := slices.ContainsFunc(homes, func(home string) bool {
		home, err := filepath.EvalSymlinks(home)
		return err == nil && contains(f.path, home)
	})
	switch {
	case !utf8.ValidString(f.path):
		return errors.New("its path is not UTF-8: rename it")
	case slices.Contains(systemRoots, f.path):
		return errors.New("it is a root of the system: " + cure)
	case holdsHome || filepath.Dir(f.path) == "/home":
		return errors.New("it is a home directory, or holds one: " + cure)
	case contains(f.path, f.repo.Dir()):
		return fmt.Errorf("it contains the store, %s: choose another with --store, or %s", f.repo.Dir(), cure)
	case contains(f.repo.Dir(), f.path):
		return errors.New("it is part of the store")
	}
	for _, tree := range systemTrees {
		if contains(tree, f.path) && !contains("/run/media", f.path) {
			return fmt.Errorf("it lies in %s, which belongs to the system", tree)
		}
	}
	return nil
}

func (f *Folder) checkNesting() error {
	// Its mount answers to this name too, and it may be another store's.
	for above := filepath.Dir(f.path); above != "/"; above = filepath.Dir(above) {
		if _, err := os.Lstat(filepath.Join(above, backing.StagingName)); err == nil {
			return fmt.Errorf("it lies inside the adopted folder %s", above)
		}
	}
	inside, err := mountinfo.GetMounts(mountinfo.PrefixFilter(f.path))
	for _, m := range inside {
		if m.Mountpoint != f.path {
			return fmt.Errorf("that would hide the mount on %s: unmount it, or release it if it is adopted", m.Mountpoint)
		}
	}
	return err
}

func (f *Folder) checkFileSystem() error {
	root, err := f.dir.Stat(backing.RefOf(f.dir.Root), "")
	if err != nil {
		return err
	}
	reserved, _ := f.dir.Stat(backing.RefOf(f.dir.Root), Reserved)
	switch kind := volume.KindOf(f.dir.Root); {
	case kind == volume.Stacked && reserved.IsFile():
		return errors.New("it is mounted already, for another store: name that with --store")
	case kind == volume.Foreign:
		return errors.New("other machines may write to its file system, so a file in use cannot be told from one that is not: use `tensorfs add`")
	case kind == volume.Stacked:
		return errors.New("it lies on FUSE or overlayfs, which do not show every writer: name a folder on a disk or a container's volume")
	case root.ID.Born == 0:
		return errors.New("its file system does not record when files are created, so inode numbers could not be kept apart")
	}
	return nil
}

// checkStore makes sure that the store shows its content to nobody but this user, and lasts.
func (f *Folder) checkStore() error {
	const cure = "choose a store of your own with --store"
	dir := f.repo.Dir()
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case info.Mode()&fs.ModeSetgid != 0:
		return fmt.Errorf("the store %s is shared by a group, who could all read what is absorbed: %s", dir, cure)
	case int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid():
		return fmt.Errorf("the store %s belongs to another user, who could read what is absorbed: %s", dir, cure)
	}
	if volume.InMemory(existingPart(dir)) {
		return fmt.Errorf("the store %s is in memory, and will not outlast a reboot: choose one on a disk with --store", dir)
	}
	return nil
}

// existingPart returns path, or the nearest directory above it that exists.
func existingPart(path string) string {
	for path != "/" {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		path = filepath.Dir(path)
	}
	return path
}

// checkStubs refuses what another store has adopted, and a folder that holds an adopted one.
func (f *Folder) checkStubs() error {
	known, unknown, err := f.sampleStubs()
	if err != nil || known != "" || unknown == "" || !f.dir.WasAdopted() {
		return err
	}
	if store := string(f.dir.Marker().Stores[0]); store == f.repo.Dir() {
		return fmt.Errorf("the store %s does not have the bytes of %s: mount the store's disk, or restore it from a backup; or this is a copy of a folder that has since been released, or has freed that file", store, unknown)
	} else if store != "" {
		return fmt.Errorf("it was adopted with another store, which has the bytes of %s and was at %s: mount its disk, or name it with --store", unknown, store)
	}
	return fmt.Errorf("it was adopted with another store, which has the bytes of %s: name that with --store", unknown)
}

// sampleStubs returns the path of a stub that the store knows, or else of one that it does not.
func (f *Folder) sampleStubs() (known, unknown string, err error) {
	err = f.dir.Walk(".", func(e backing.Entry, _ error) error {
		if filepath.Base(e.Path) == backing.StagingName {
			return fmt.Errorf("it contains the adopted folder %s: release that first", filepath.Join(f.path, filepath.Dir(e.Path)))
		}
		if _, isStub := e.Stub(); !isStub || known != "" {
			return nil
		}
		a, _, err := f.describe(f.repo.Latest, e)
		if unknown = e.Path; a != nil {
			known = e.Path
		}
		return err
	})
	return known, unknown, err
}

// WorseStore occurs when files would be worse off in the store than in their folder.
type WorseStore struct {
	// Reason completes "the store ...".
	Reason string
	// Better is a place for a store that would do, or "".
	Better string
}

func (w WorseStore) Error() string { return "the store " + w.Reason }

// Precheck says quickly why Adopt would refuse a directory that is new to the store.
// For a store that the user has not chosen, it may also fail with a WorseStore.
func Precheck(r *repo.Repo, path string, storeIsChosen bool) error {
	f, err := open(r, path, nil, nil)
	if err != nil {
		return err
	}
	defer f.Close()
	checks := []func() error{f.checkPlace, f.checkNesting, f.checkFileSystem}
	if !storeIsChosen {
		checks = append(checks, f.checkStoreIsNoWorse)
	}
	if !f.dir.WasAdopted() {
		checks = append(checks, func() error { return checkUnused(f.dir) })
	}
	if err := firstFailure(checks...); err != nil {
		return fmt.Errorf("cannot adopt %s: %w", path, err)
	}
	return nil
}

func (f *Folder) checkStoreIsNoWorse() error {
	reason := volume.Worse(f.repo.Dir(), f.path)
	if reason == "" {
		return nil
	}
	// Only the store that has their bytes will do for stubs.
	if known, unknown, err := f.sampleStubs(); err != nil || known+unknown != "" {
		return err
	}
	better, found := volume.StoreBeside(f.path)
	if !found || volume.InMemory(existingPart(better)) {
		better = ""
	}
	return WorseStore{reason, better}
}
