package fetch

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/disk"
)

// knownFor is how long settings serve before they are read again, and how often a pack's use is noted at most.
const knownFor = time.Second

// known has what was last read of the store's settings, and the place that they lead to.
type known struct {
	last atomic.Pointer[setup]

	opening sync.Mutex
	opened  link.Settings
	place   *link.Place
}

type setup struct {
	link.Settings
	read                   time.Time
	hasBackup, hasOutlines bool
}

func (s *setup) mayHavePacks() bool { return s.hasBackup || s.hasOutlines }

func (f *Fetcher) current() *setup {
	if last := f.known.last.Load(); last != nil && time.Since(last.read) < knownFor {
		return last
	}
	return f.reread()
}

func (f *Fetcher) reread() *setup {
	// These are hints, whose failure no read must depend on.
	unwatched := &disk.Disk{Root: f.disk.Root}
	settings, err := link.ReadSettings(unwatched)
	hasOutlines, _ := unwatched.Exists(pack.OutlineDir)
	now := &setup{settings, time.Now(), err == nil, hasOutlines}
	f.known.last.Store(now)
	return now
}

// Forget has the settings read again, as they have just changed.
func (f *Fetcher) Forget() {
	f.known.last.Store(nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answered = time.Time{}
}

// IsLimited reports whether the store has a limit.
func (f *Fetcher) IsLimited() bool { return f.current().MaxLocal > 0 }

// Evicts implements chunks.Backup.
func (f *Fetcher) Evicts() bool { return f.IsLimited() || f.current().hasOutlines }

// NoteUse implements chunks.Backup.
func (f *Fetcher) NoteUse(name pack.Name) {
	if !f.IsLimited() {
		return
	}
	if last, found := f.uses.Load(name); found && time.Since(last.(time.Time)) < knownFor {
		return
	}
	f.uses.Store(name, time.Now())
	if path := link.UsedDir + "/" + name.String(); f.disk.Renew(path) != nil {
		_ = cmp.Or(f.disk.Mkdir(link.UsedDir), f.disk.Touch(path)) // or the pack is evicted too soon
	}
}

// place reads the settings anew, as the backup may just have been set up or moved.
func (f *Fetcher) place(ctx context.Context) (*link.Place, error) {
	settings, err := link.ReadSettings(f.disk)
	if err != nil {
		return nil, link.Unreachable("of this store", err)
	}
	k := &f.known
	k.opening.Lock()
	defer k.opening.Unlock()
	if k.place != nil && settings.IsSamePlace(k.opened) {
		return k.place, nil
	}
	place, err := link.Open(ctx, settings)
	if err != nil {
		return nil, link.Unreachable(settings.URL, err)
	}
	k.opened, k.place = settings, place
	return place, nil
}
