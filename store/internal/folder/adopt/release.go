//go:build linux

package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/volume"
)

// Released is the result of Release.
type Released struct {
	// Files and Bytes count what was brought back.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Missing counts the files that had no stub. The store keeps their content.
	Missing int `json:"missing"`
	// OldVersions counts those that went with the folder, and with them its undo.
	OldVersions int `json:"old_versions"`
	// Problems name the stubs that are left.
	Problems []Note `json:"problems"`
	Dropped
	// MovedTo is set if there was nothing to do, as the folder has been adopted at that path since.
	MovedTo string `json:"moved_to,omitempty"`
}

// ReleaseOptions adjusts Release.
type ReleaseOptions struct {
	// Unmount, if set, is called once it is known that the files will fit, and must end any mount of the folder.
	Unmount func() error
	// DropMissing frees the content of the files that have no stub.
	DropMissing bool
	// Force frees them even if the folder's disk is not there, or their stubs are found elsewhere.
	Force bool
	// DryRun only checks for room, and says what would come back.
	DryRun   bool
	Progress progress.Func
}

// Release turns each stub of the folder at path into a plain file again. It needs
// no FUSE, and goes on where an earlier one has stopped. A file that cannot be
// read stays a stub, and is among the result's Problems.
func Release(ctx context.Context, r *repo.Repo, path string, options ReleaseOptions, hook disk.Hook) (result Released, err error) {
	result.Problems = []Note{}
	e, known, err := findEntry(r, path)
	if err != nil {
		return result, err
	}
	if options.DryRun {
		return predictRelease(ctx, r, path, options)
	}
	if options.Unmount != nil && known {
		if err := checkRoomIfMounted(ctx, r, path, e.ID); err != nil {
			return result, err
		}
		if _, err := os.Lstat(path); err == nil { // what is gone needs no content
			done, err := fetchEvicted(ctx, r, path, e.ID, options.Progress)
			if err != nil {
				return result, err
			}
			done()
		}
		if err := options.Unmount(); err != nil {
			return result, err
		}
	}
	f, err := open(r, path, nil, hook)
	if isAbsent(err) {
		err = releaseAbsent(ctx, r, path, options, &result)
		return result, err
	} else if err != nil {
		return result, err
	}
	defer f.Close()
	if !known && !f.dir.WasAdopted() && !f.isRestoredWithoutStaging() {
		err = releaseAbsent(ctx, r, path, options, &result)
		return result, err
	}
	// It is a copy or has been restored, or belongs to another store.
	if !known {
		if err := firstFailure(f.checkFileSystem, f.checkStore, f.checkStubs); err != nil {
			return result, fmt.Errorf("cannot release %s: %w", path, err)
		}
	}
	err = f.release(ctx, options, &result)
	return result, err
}

// isRestoredWithoutStaging reports whether the directory has a folder's path, and stubs that the store knows.
func (f *Folder) isRestoredWithoutStaging() bool {
	entries, _ := listEntries(f.repo) // it has just been read
	if !slices.ContainsFunc(entries, func(e entry) bool { return e.Path == f.path }) {
		return false
	}
	known, _, err := f.sampleStubs()
	return err == nil && known != ""
}

func (f *Folder) release(ctx context.Context, options ReleaseOptions, result *Released) error {
	if err := f.claim(ctx); err != nil {
		return err
	}
	if err := f.recordFolder(ctx, false, nil); err != nil {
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
	var needs []*fileState
	for _, a := range stubs {
		total += a.Size
		needs = append(needs, &fileState{layout: a.stub.Layout, room: roomOf(a.Attr)})
	}
	done, err := fetchEvicted(ctx, f.repo, f.path, f.id, options.Progress)
	if err != nil {
		return err
	}
	defer done()
	if err := checkRoom(f.repo, f.path, f.id, needs); err != nil {
		return err
	}
	if err := changeEntry(f.repo, f.id, func(e *entry) { e.Released = true }); err != nil && !disk.IsFull(err) {
		return err
	}
	if f.sameDisk {
		warm.MakeRoom(f.repo, total)
	}
	advance := progress.Counter(options.Progress, total)
	var unfreed int64
	for _, a := range stubs {
		room := roomOf(a.Attr)
		if f.isTimeToFree(room, unfreed, result.Files == 0) {
			if err := f.freeAll(ctx, result); err != nil {
				return fmt.Errorf("cannot bring back %s: %w", a.FullPath(), err)
			}
			unfreed = 0
		}
		err := f.giveBack(ctx, a, advance)
		if errors.Is(err, chunks.ErrDamaged) || errors.Is(err, chunks.ErrNotFound) {
			result.Problems = append(result.Problems, Note{string(a.Path), a.Size, adviceOnDamage(err)})
			continue
		} else if err != nil {
			return fmt.Errorf("cannot bring back %s: %w", a.FullPath(), err)
		}
		result.Files, result.Bytes = result.Files+1, result.Bytes+a.Size
		unfreed += max(room, 4096) // a file that is all holes takes some room too
	}
	if len(result.Problems) > 0 {
		return despiteDamage(f.log, f.reclaim(ctx))
	}
	s, err := f.sweep(ctx)
	if err != nil {
		return err
	}
	if result.Problems = f.stubsLeft(s); len(result.Problems) > 0 {
		return nil
	}
	if err := f.freeAll(ctx, result); err != nil {
		return err
	}
	if err := f.finish(s); err != nil {
		return err
	}
	return forget(ctx, f.repo, f.id, s, options, result)
}

func adviceOnDamage(err error) string {
	if errors.Is(err, chunks.ErrDamaged) && !chunks.IsLost(err) {
		return err.Error() + ": release again once the store can be read, or run `tensorfs verify --repair`"
	}
	return err.Error() + ": run `tensorfs verify --repair`, or remove it"
}

// despiteDamage only logs the damage, unreadable pack or full disk that stops gc, as the space can be freed later.
func despiteDamage(log *slog.Logger, err error) error {
	failed, onFile := errors.AsType[*fs.PathError](err)
	if errors.Is(err, chunks.ErrDamaged) || disk.IsFull(err) || onFile && failed.Op == "read" {
		log.Warn(err.Error())
		return nil
	}
	return err
}

// stubsLeft names the stubs that a release has not met, and those that may lie where it cannot look.
func (f *Folder) stubsLeft(s *scan) []Note {
	const moved = "it was moved or copied during the release: release again"
	left, named := []Note{}, map[string]bool{}
	for _, e := range s.outdated {
		named[f.keyOf(e)] = true
		left = append(left, Note{Path: e.Path, Reason: moved})
	}
	for key, seen := range s.items {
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
	err = f.dir.Walk(".", func(e backing.Entry, err error) error {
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

// isTimeToFree reports whether the store should give space back before a file takes room.
// unfreed is what others have taken since it last did. Freeing surveys the whole folder and
// store, so small files share one, until they would take an eighth of what is left.
func (f *Folder) isTimeToFree(room, unfreed int64, isFirst bool) bool {
	const margin = 128 << 20 // for gc to rewrite packs in
	free := volume.Free(f.Anchor())
	return free < room+margin && (isFirst || unfreed > 0 && unfreed+room > free/8)
}

func (f *Folder) giveBack(ctx context.Context, a *absorbed, advance func(int64)) error {
	staged, done := f.stage(backing.New)
	defer done()
	file, err := f.restore(ctx, nil, staged, a, Whole, advance)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.swap(staged, a.link, at(string(a.Path)), nil, func() {})
}

// freeAll gives up the folder's versions, as they hold the files that have come back.
func (f *Folder) freeAll(ctx context.Context, result *Released) error {
	err := forgetVersions(f.repo, f.id, result)
	if err == nil {
		err = f.reclaim(ctx)
	}
	return despiteDamage(f.log, err)
}

// predictRelease goes by the folder's status.
func predictRelease(ctx context.Context, r *repo.Repo, path string, options ReleaseOptions) (Released, error) {
	result := Released{Problems: []Note{}}
	s, err := StatusAt(ctx, r, path)
	if errors.Is(err, ErrNotAdopted) && isCopy(path) {
		return result, fmt.Errorf("%s is a copy of an adopted folder, of which the store knows nothing yet: `tensorfs adopt` it, or release it without --dry-run", path)
	} else if errors.Is(err, ErrNotAdopted) || err == nil && s.Absent {
		err = releaseAbsent(ctx, r, path, options, &result)
		return result, err
	} else if err != nil {
		return result, err
	}
	result.Files, result.Bytes, result.OldVersions, result.Problems = s.Absorbed, s.AbsorbedBytes, s.OldVersions, s.Damage
	for _, missing := range s.Missing {
		if options.DropMissing {
			result.add(missing.Bytes)
		} else {
			result.Missing++
		}
	}
	return result, s.checkRoom(r)
}

func isCopy(path string) bool {
	_, err := os.Lstat(filepath.Join(path, Reserved))
	return err == nil
}

// finish removes the last traces from a folder that has no stubs.
func (f *Folder) finish(s *scan) error {
	for _, link := range s.escaped {
		if err := f.relink(link, stub.Unescape(link.Target)); err != nil {
			return err
		}
	}
	for _, released := range s.removed {
		if err := f.dir.Remove(released.Path); err != nil {
			return err
		}
	}
	if err := f.dir.Unclaim(); err != nil {
		return err
	}
	return f.dir.SyncAll()
}
