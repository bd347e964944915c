//go:build linux

package adopt

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"time"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/folder/trash"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/walk"
)

// largestCopy is the size from which a file that stays plain is too large for the store to have it too.
const largestCopy = DefaultMinSizeWithoutTensors

// captured is the folder as package capture asks for it.
type captured struct{ *Folder }

func (f captured) Absorbed(link backing.Entry) (*stub.Metadata, error) {
	a, _, err := f.describe(f.repo.Latest, link)
	if a == nil {
		return nil, err
	}
	return a.Metadata, nil
}

func (f captured) HasWriter(file backing.ID) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := f.byID[file]
	return n != nil && n.writers > 0
}

// Open waits for an exchange, which would be undone if it met a reader.
func (f captured) Open(path string) (*os.File, error) {
	f.names.RLock()
	defer f.names.RUnlock()
	return f.dir.OpenUnnoticed(path)
}

func (f captured) Input(path string, content io.ReaderAt, size int64) add.Input {
	if size < object.ChunkSize { // looking for a manifest would cost more than the file
		return (&finder{noManifests: true}).input(path, content, size)
	}
	return f.finderForVersion.Load().input(path, content, size)
}

func (f captured) FateOf(ctx context.Context, e backing.Entry) capture.Fate {
	f.mu.Lock()
	settings, failed := f.settings, f.failures[e.ID]
	f.mu.Unlock()
	if why := whyPrivate(e, f.root); why != "" {
		return capture.Fate{Lacks: why}
	}
	switch isSmall := e.Size < max(1, settings.MinSize); {
	case isSmall && e.Size >= largestCopy:
		return capture.Fate{Lacks: "it is smaller than --min-size, and too large to keep twice"}
	case isSmall:
		return capture.Fate{}
	case e.Size < largestCopy && len(f.worthAbsorbing(ctx, f.finderForVersion.Load(), []candidate{{Entry: e}}, settings)) == 0:
		return capture.Fate{}
	case obstacle(e, f.root) != "":
		return capture.Fate{Lacks: obstacle(e, f.root)}
	case f.isUnmounted:
		return capture.Fate{}
	case failed.cause == nil || failed.ctime != e.Ctime:
	case errors.Is(failed.cause, errInUse) && !f.HasWriter(e.ID):
		return capture.Fate{} // a model may stay loaded for days
	case !isTransient(failed.cause):
		return capture.Fate{Lacks: failed.cause.Error()}
	}
	return capture.Fate{Absorb: true}
}

// commit commits a version if one is due, and returns when the next may be.
func (f *Folder) commit(ctx context.Context, haste capture.Haste, report progress.Func) (next time.Time, err error) {
	e, err := f.readSettings()
	if err != nil || e.Released || e.ID == "" || e.hasPathForID() { // a full store has not given it an ID
		return next, err
	}
	exclude, err := walk.ParsePatterns(e.Exclude)
	if err != nil {
		return next, err
	}
	f.mu.Lock()
	f.settings = e.Settings
	f.mu.Unlock()
	defer f.finderForVersion.Store(f.newFinder())
	next, err = f.versions.Commit(ctx, capture.Rules{ID: f.id, Path: e.Path, Exclude: exclude, Settle: e.Settle}, haste, report)
	if errors.Is(err, capture.ErrForgotten) {
		f.trash.Add(object.ID{}, math.MaxInt32)
	}
	signal(f.trashed)
	return next, err
}

// retireRemoved moves the stubs that have been removed to the trash.
func (f *Folder) retireRemoved(ctx context.Context) (next time.Time, err error) {
	if !f.hasStaged() {
		return next, nil
	}
	s, err := f.sweep(ctx)
	if err != nil {
		return next, err
	}
	for _, e := range s.removed {
		text, _ := e.Stub()
		content, _ := history.ContentOf(f.repo.NewCached().Load, text.Layout) // it may be damaged, or freed already
		f.trash.Add(text.Layout, content.Size)
	}
	defer signal(f.trashed)
	if _, err := f.tendTrash(ctx); err != nil {
		return next, err
	}
	if s.hasPending {
		next = time.Now().Add(time.Second)
	}
	return next, f.unstage(s)
}

func (f *Folder) tendTrash(ctx context.Context) (next time.Time, err error) {
	next, freed, err := f.trash.Tend(ctx, f.foldersOfThisStore)
	if freed {
		f.retryForRoom(true)
		f.versions.Wake()
	}
	return next, err
}

// foldersOfThisStore leaves out the backups that it holds of other stores' folders.
func (f *Folder) foldersOfThisStore() (map[string]bool, error) {
	entries, err := listEntries(f.repo)
	ours := map[string]bool{}
	for _, e := range entries {
		ours[e.ID] = e.Store == storeID(f.repo)
	}
	return ours, err
}

func (f *Folder) unstage(s *scan) (err error) {
	for _, e := range s.removed {
		err = errors.Join(err, f.dir.Remove(e.Path))
	}
	s.removed = nil
	return err
}

// reclaim gives back at once the space of the absorbed files that neither the folder nor a version has any more.
func (f *Folder) reclaim(ctx context.Context) error {
	s, err := f.sweep(ctx)
	if err == nil {
		err = trash.Free(ctx, f.repo, 0)
	}
	if err != nil {
		return err
	}
	return f.unstage(s)
}

// hurry commits a version without waiting for what haste says.
func (f *Folder) hurry(ctx context.Context, haste capture.Haste) error {
	if haste == capture.Everything {
		return f.Absorb(ctx, nil)
	}
	// A full disk has dropped the versions instead, which does as well for freeing.
	if _, err := f.commit(ctx, haste, nil); err != nil && !disk.IsFull(err) {
		return err
	}
	// The folder's own rounds meet any error of the trash again.
	for start := time.Now(); ; time.Sleep(removalGrace / 10) {
		if again, _ := f.retireRemoved(ctx); again.IsZero() || time.Since(start) > removalGrace {
			break
		}
	}
	_, _ = f.tendTrash(ctx)
	return ctx.Err()
}
