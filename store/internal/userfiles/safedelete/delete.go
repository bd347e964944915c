package safedelete

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/walk"
	"tensorfs/store/realpath"
)

// grace lets an open(2) that found a file under its old name get as far as the lease.
const grace = 10 * time.Millisecond

// Deleter changes the user's directories.
type Deleter struct {
	// Hook, which may be nil, is told of each change, with absolute paths.
	Hook disk.Hook
}

func (d Deleter) disk() *disk.Disk { return &disk.Disk{Root: "/", Hook: d.Hook} }

// Deleted counts the files and links that are gone, and the bytes of the files.
type Deleted struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

func asideOf(path string) string {
	return filepath.Join(filepath.Dir(path), walk.AsidePrefix+filepath.Base(path))
}

// Delete deletes names, whose files the caller has hashed and found in the store.
//
// A writer that waits for a lease goes on into the same inode, even one that
// has lost its name. So all names are first moved aside, where no new writer
// finds them. If any has then changed or has a writer, all are put back.
func (d Deleter) Delete(ctx context.Context, names []Name) (Deleted, error) {
	if names = distinct(names); len(names) == 0 {
		return Deleted{}, nil
	}
	for i, name := range names {
		if err := d.moveAside(ctx, name.Path); err != nil {
			return Deleted{}, errors.Join(err, d.putBackAll(pathsOf(names[:i])))
		}
	}
	if err := d.confirm(ctx, names); err != nil {
		return Deleted{}, errors.Join(err, d.putBackAll(pathsOf(names)))
	}
	// A name goes before the links to it. After a crash a link to nothing is
	// plainly a remnant, while a blob that has lost its links could be anyone's.
	slices.SortStableFunc(names, func(a, b Name) int { return a.hops - b.hops })
	var deleted Deleted
	for hops := range names[len(names)-1].hops + 1 {
		stage := slices.DeleteFunc(slices.Clone(names), func(name Name) bool { return name.hops != hops })
		if err := d.unlinkAll(stage, &deleted); err != nil {
			return deleted, errors.Join(err, d.restore(pathsOf(names[deleted.Files:])))
		}
	}
	return deleted, nil
}

func distinct(names []Name) []Name {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(names), func(name Name) bool {
		repeated := seen[name.Path]
		seen[name.Path] = true
		return repeated
	})
}

func pathsOf(names []Name) []string {
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = name.Path
	}
	return paths
}

func (d Deleter) moveAside(ctx context.Context, path string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := d.rename(path, asideOf(path))
	if errors.Is(err, unix.ENAMETOOLONG) {
		return fmt.Errorf("%s has too long a name to be moved aside: shorten it, or leave it out with --exclude", path)
	}
	return err
}

// rename never replaces anything.
func (d Deleter) rename(from, to string) error {
	if err := d.disk().Announce(disk.Op{Verb: disk.Rename, Path: from, To: to}); err != nil {
		return err
	}
	if err := renameToNew(from, to); err != nil {
		return &fs.PathError{Op: "rename", Path: from, Err: err}
	}
	return nil
}

// confirm checks that what now lies aside is what was proved.
func (d Deleter) confirm(ctx context.Context, names []Name) error {
	if err := d.syncDirs(pathsOf(names)); err != nil {
		return err
	}
	time.Sleep(grace)
	for _, name := range names {
		lease, done, err := name.claim()
		if err != nil {
			return err
		}
		if name.file != nil && lease != name.file.lease {
			err = name.readsTheSame(ctx, lease)
		}
		if done(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// claim checks a name that lies aside. For a file it returns an intact lease, which done ends.
func (n Name) claim() (lease *inuse.Lease, done func(), err error) {
	if stamp, err := lstat(asideOf(n.Path)); err != nil {
		return nil, nil, err
	} else if !alike(stamp, n.stamp) {
		return nil, nil, walk.Changed(n.Path)
	}
	if n.file == nil {
		return nil, func() {}, nil
	}
	if lease = n.file.lease; lease != nil {
		if !lease.Intact() {
			return nil, nil, OpenedForWriting(n.Path)
		}
		return lease, func() {}, nil
	}
	if lease, err = inuse.TakeLease(asideOf(n.Path)); errors.Is(err, inuse.ErrWriter) {
		return nil, nil, OpenedForWriting(n.Path)
	} else if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", n.Path, err)
	}
	return lease, lease.Close, nil
}

func (n Name) readsTheSame(ctx context.Context, lease *inuse.Lease) error {
	id, err := hashOf(ctx, lease.File, n.stamp.Size)
	if err != nil && !errors.Is(err, errChanged) {
		return err
	}
	if err != nil || id != n.file.id || !lease.Intact() {
		return walk.Changed(n.Path)
	}
	return nil
}

func (d Deleter) unlinkAll(names []Name, deleted *Deleted) error {
	for _, name := range names {
		if err := d.disk().Announce(disk.Op{Verb: disk.Remove, Path: asideOf(name.Path)}); err != nil {
			return err
		}
		_, done, err := name.claim()
		if err != nil {
			return err
		}
		err = unix.Unlink(asideOf(name.Path))
		if done(); err != nil {
			return &fs.PathError{Op: "remove", Path: name.Path, Err: err}
		}
		if deleted.Files++; !name.IsLink() {
			deleted.Bytes += name.stamp.Size
		}
	}
	return d.syncDirs(pathsOf(names))
}

// syncDirs syncs the directories that hold paths.
func (d Deleter) syncDirs(paths []string) error {
	synced := map[string]bool{}
	for _, path := range paths {
		dir := filepath.Dir(path)
		if synced[dir] {
			continue
		}
		if err := d.disk().Sync(dir); err != nil {
			return err
		}
		synced[dir] = true
	}
	return nil
}

// Prune removes those of dirs that are empty, or hold only others of them. It
// leaves the working directory, a mount point, and one that it may not remove.
func (d Deleter) Prune(dirs []string) error {
	here, _ := realpath.Existing(".")
	for _, dir := range slices.Backward(slices.Sorted(slices.Values(dirs))) {
		if dir == here {
			continue
		}
		if err := d.disk().Announce(disk.Op{Verb: disk.Remove, Path: dir}); err != nil {
			return err
		}
		// os.Remove would also take a file that has come in the directory's place.
		if err := unix.Rmdir(dir); errors.Is(err, unix.EIO) {
			return &fs.PathError{Op: "remove", Path: dir, Err: err}
		}
	}
	return nil
}
