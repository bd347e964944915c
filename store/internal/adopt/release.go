//go:build linux

package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize"

	"tensorfs/store/internal/beneath"
	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/progress"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/stub"
)

// Released is the result of Release.
type Released struct {
	// Files and Bytes count what was brought back.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Missing counts the files that had no stub. The store keeps their content.
	Missing int `json:"missing"`
	// Problems name the stubs that are left.
	Problems []Note `json:"problems"`
}

// ReleaseOptions adjusts Release.
type ReleaseOptions struct {
	// Unmount, if set, is called once it is known that the files will fit, and must end any mount of the folder.
	Unmount func() error
	// DropMissing frees the content of the files that have no stub.
	DropMissing bool
	Progress    progress.Func
}

// Release turns each stub of the folder at path into a plain file again. It needs
// no FUSE, and goes on where an earlier one has stopped. A file that cannot be
// read stays a stub, and is among the result's Problems.
func Release(ctx context.Context, r *repo.Repo, path string, options ReleaseOptions, hook disk.Hook) (result Released, err error) {
	result.Problems = []Note{}
	e, known, err := readEntry(r, path)
	if err != nil {
		return result, err
	}
	if _, err := os.Lstat(path + "/" + Reserved); !known && err != nil {
		return result, fmt.Errorf("%s %w", path, ErrNotAdopted)
	}
	if options.Unmount != nil && known {
		if err := checkRoomIfMounted(ctx, r, path); err != nil {
			return result, err
		}
		if err := options.Unmount(); err != nil {
			return result, err
		}
	}
	f, err := open(r, path, nil, hook)
	if errors.Is(err, fs.ErrNotExist) {
		err = (&Folder{path: path, repo: r}).forgetGone(ctx, e, options.DropMissing, &result)
		return result, err
	} else if err != nil {
		return result, err
	}
	defer f.Close()
	// It has been moved or restored, or belongs to another store.
	if !known {
		if err := errors.Join(f.checkFileSystem(), f.checkStore(), f.checkStubs()); err != nil {
			return result, fmt.Errorf("cannot release %s: %w", path, err)
		}
	}
	f.since = e.Since
	err = f.release(ctx, e, options, &result)
	return result, err
}

func (f *Folder) release(ctx context.Context, e entry, options ReleaseOptions, result *Released) error {
	if err := f.claim(ctx); err != nil {
		return err
	}
	if err := f.recover(ctx); err != nil {
		return err
	}
	stubs, err := f.listStubs(ctx, result)
	if err != nil {
		return err
	}
	var total int64
	var needs []*sighting
	for _, a := range stubs {
		total += a.Size
		needs = append(needs, &sighting{layout: a.stub.Layout, room: roomFor(a.Record)})
	}
	if err := f.checkRoom(needs); err != nil {
		return err
	}
	e.Released = true
	if err := writeEntry(f.repo, f.path, e); err != nil {
		return err
	}
	advance := progress.Counter(options.Progress, total)
	for _, a := range stubs {
		err := f.giveBack(ctx, a, advance)
		if errors.Is(err, blobs.ErrDamaged) || errors.Is(err, blobs.ErrNotFound) {
			result.Problems = append(result.Problems, Note{string(a.Path), a.Size, adviceOnDamage(err)})
			continue
		} else if err != nil {
			return fmt.Errorf("cannot bring back %s: %w", a.FullPath(), err)
		}
		result.Files, result.Bytes = result.Files+1, result.Bytes+a.Size
	}
	if err := f.reclaimDespiteDamage(ctx); err != nil || len(result.Problems) > 0 {
		return err
	}
	s, err := f.sweep(ctx)
	if err != nil {
		return err
	}
	if result.Problems = s.stubsLeft(); len(result.Problems) > 0 {
		return nil
	}
	if err := f.finish(s); err != nil {
		return err
	}
	return f.forget(ctx, e, s, options.DropMissing, result)
}

func adviceOnDamage(err error) string {
	if errors.Is(err, blobs.ErrDamaged) && !blobs.IsLost(err) {
		return err.Error() + ": release again once the store can be read, or run `tensorfs verify --repair`"
	}
	return err.Error() + ": run `tensorfs verify --repair`, or remove it"
}

// reclaimDespiteDamage only logs the damage or unreadable pack that stops gc, as the plain files are worth more than the space.
func (f *Folder) reclaimDespiteDamage(ctx context.Context) error {
	err := f.reclaim(ctx)
	failed, onFile := errors.AsType[*fs.PathError](err)
	if errors.Is(err, blobs.ErrDamaged) || onFile && failed.Op == "read" {
		f.log.Warn(err.Error())
		return nil
	}
	return err
}

// stubsLeft names the stubs that a release has not met, and those that may lie where it cannot look.
func (s *survey) stubsLeft() []Note {
	const moved = "it was moved or copied during the release: release again"
	left, named := []Note{}, map[string]bool{}
	for _, e := range s.misrecorded {
		text, _ := e.Stub()
		named[keyOf(text, e.ID)] = true
		left = append(left, Note{Path: e.Path, Reason: moved})
	}
	for key, seen := range s.records {
		switch {
		case named[key]:
		case seen.inFolder:
			left = append(left, Note{seen.path, seen.size, moved})
		case !seen.staged && !s.isMissing(seen):
			left = append(left, Note{seen.path, seen.size, "its directory cannot be read: have it opened to this user, and release again"})
		}
	}
	slices.SortFunc(left, func(a, b Note) int { return cmp.Compare(a.Path, b.Path) })
	return left
}

// listStubs puts the newest first, as those are the deltas that keep the content of older ones alive.
func (f *Folder) listStubs(ctx context.Context, result *Released) (stubs []*absorbed, err error) {
	err = f.dir.Walk(".", func(e beneath.Entry, err error) error {
		if err != nil && int(e.UID) == os.Geteuid() {
			return fmt.Errorf("%s/%s cannot be read, and may hold stubs: give it the mode u+rx", f.path, e.Path)
		}
		a, _, err := f.describe(f.repo.Latest, e)
		if _, isStub := e.Stub(); isStub && a == nil && err == nil {
			result.Problems = append(result.Problems, Note{Path: e.Path, Reason: f.adviceOnUnknown(e)})
		} else if a != nil {
			a.Path, stubs = []byte(e.Path), append(stubs, a)
		}
		if err != nil {
			return err
		}
		return ctx.Err()
	})
	slices.SortStableFunc(stubs, func(a, b *absorbed) int { return cmp.Compare(b.link.Born, a.link.Born) })
	return stubs, err
}

func (f *Folder) giveBack(ctx context.Context, a *absorbed, advance func(int64)) error {
	const margin = 128 << 20 // for gc to rewrite packs in
	if free, err := beneath.RefOf(f.dir.Root).Free(); err == nil && free < roomFor(a.Record)+margin && f.hasStaged() {
		if err := f.reclaimDespiteDamage(ctx); err != nil {
			return err
		}
	}
	staged, done := f.stage(beneath.New)
	defer done()
	file, err := f.restore(ctx, staged, a, whole, advance)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.swap(staged, a.link, at(string(a.Path)), nil, func() {})
}

// finish removes the last traces from a folder that has no stubs.
func (f *Folder) finish(s *survey) error {
	for _, link := range s.escaped {
		if err := f.relink(link, stub.Unescape(link.Target)); err != nil {
			return err
		}
	}
	for _, released := range s.released {
		if err := f.dir.Remove(released.Path); err != nil {
			return err
		}
	}
	if err := f.dir.Unclaim(); err != nil {
		return err
	}
	return f.dir.SyncAll()
}

// forgetGone is the release of a folder whose directory does not exist, so that all its files are missing.
func (f *Folder) forgetGone(ctx context.Context, e entry, dropMissing bool, result *Released) error {
	records, err := f.listRecords()
	if err != nil {
		return err
	}
	return f.forget(ctx, e, &survey{records: records}, dropMissing, result)
}

// forget removes the folder from the store, unless that keeps files of it. It drops only what s has found missing.
func (f *Folder) forget(ctx context.Context, e entry, s *survey, dropMissing bool, result *Released) error {
	records, err := f.listRecords()
	if err != nil {
		return err
	}
	var dropped []string
	for key := range records {
		if seen := s.records[key]; dropMissing && seen != nil && s.isMissing(seen) {
			dropped = append(dropped, key)
		}
	}
	if err := drop(ctx, f.repo, dropped); err != nil {
		return err
	}
	if result.Missing = len(records) - len(dropped); result.Missing > 0 {
		e.Released = true
		return writeEntry(f.repo, f.path, e)
	}
	return f.repo.Commit(func(commit *journal.Record) error {
		commit.Removed = []journal.Item{{Kind: stub.FolderKind, Key: f.path}}
		return nil
	})
}

// checkRoomIfMounted spares a folder that cannot be released from being unmounted.
func checkRoomIfMounted(ctx context.Context, r *repo.Repo, path string) error {
	status, mounted, err := askMount(path)
	if !mounted || err != nil {
		return ctx.Err() // the check is made again beneath the mount
	}
	f := &Folder{path: path, repo: r}
	records, err := f.listRecords()
	if err != nil {
		return err
	}
	for _, missing := range status.Missing {
		delete(records, missing.Record)
	}
	return f.checkRoom(slices.Collect(maps.Values(records)))
}

// checkRoom counts on the space that a store on the same disk gives back file by file.
func (f *Folder) checkRoom(files []*sighting) error {
	var need, largest int64
	for _, file := range files {
		need, largest = need+file.room, max(largest, file.room)
	}
	free := freeAt(f.path)
	if need > free && isSameDisk(f.path, f.repo.Dir()) {
		freed, err := f.exclusive(files)
		if err != nil {
			return err
		}
		need = min(need, max(need-freed, 0)+largest)
	}
	if need > free {
		return fmt.Errorf("the plain files of %s need %s, and its disk has %s free; nothing was changed: make room, or remove some of them",
			f.path, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(free)))
	}
	return nil
}

// isSameDisk goes by statfs, which a mount passes on from the disk beneath it.
func isSameDisk(a, b string) bool {
	var first, second syscall.Statfs_t
	if syscall.Statfs(a, &first) != nil || syscall.Statfs(b, &second) != nil {
		return false
	}
	const slack = 1 << 14 // blocks that others write in between
	return first.Blocks == second.Blocks && max(first.Bavail, second.Bavail)-min(first.Bavail, second.Bavail) < slack
}

// exclusive returns the space in the store that only files need.
func (f *Folder) exclusive(files []*sighting) (size int64, err error) {
	ours := map[object.ID]int{}
	for _, file := range files {
		ours[file.layout]++
	}
	err = f.repo.WithoutGC(func() error {
		walk := f.repo.NewWalk()
		visit := func(layout object.ID) error {
			if err := walk.Visit(object.LayoutKey(layout)); !errors.Is(err, blobs.ErrDamaged) {
				return err
			}
			return nil
		}
		for hold, err := range f.repo.Indexed.Holds(nil) {
			if ours[hold.Layout]--; err == nil && ours[hold.Layout] < 0 {
				err = visit(hold.Layout)
			}
			if err != nil {
				return err
			}
		}
		walk.OnObject = func(entry pack.Entry) { size += entry.Size() }
		for _, file := range files {
			if err := visit(file.layout); err != nil {
				return err
			}
		}
		return nil
	})
	return size, err
}
