// Package fetch reads evicted packs from the backup, and brings them back to the store.
package fetch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/disk"
)

const (
	// maxDownloads bounds the packs that are on their way. A reader of a further one gets only its bytes, and the pack comes later.
	maxDownloads = 16
	// Stripes that a reader waits for have requests of their own, so that they queue behind no others.
	wantedRequests, otherRequests = 4, 6
	// answerLasts is how long the backup counts as there, or as gone, without another request.
	answerLasts = 2 * time.Second
	// closePatience is how long the end of a command waits for packs, of which it has mostly read all but the last bytes.
	closePatience = 2 * time.Second
)

// Staging makes a directory in the store for a pack that is on its way. done removes it.
type Staging func() (dir string, done func(), err error)

// Fetcher is the chunks.Backup of a store. Until a backup is set up it has no packs.
type Fetcher struct {
	disk           *disk.Disk
	staging        Staging
	wanted, others chan struct{}
	known          known
	uses           sync.Map // from a pack's name to when its use was last noted

	mu sync.Mutex
	// ctx ends the downloads.
	ctx       context.Context
	cancel    context.CancelFunc
	downloads map[pack.Name]*download
	later     []pack.Name
	// answered is when a request last ended, and failure is set if the backup was then out of reach.
	answered time.Time
	failure  error
}

// New makes no request.
func New(d *disk.Disk, staging Staging) *Fetcher {
	f := &Fetcher{
		disk: d, staging: staging, downloads: map[pack.Name]*download{},
		wanted: make(chan struct{}, wantedRequests), others: make(chan struct{}, otherRequests),
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

// Close gives up the packs that do not arrive soon. The Fetcher can still be used.
func (f *Fetcher) Close() {
	f.mu.Lock()
	cancel, downloads := f.cancel, slices.Collect(maps.Values(f.downloads))
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.later = nil
	f.mu.Unlock()
	defer cancel()
	defer time.AfterFunc(closePatience, cancel).Stop()
	for _, d := range downloads {
		<-d.ended
	}
}

func (f *Fetcher) context() context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ctx
}

// ask runs request, unless the backup has just been out of reach.
func (f *Fetcher) ask(ctx context.Context, request func(*link.Place) error) error {
	f.mu.Lock()
	failure, isRecent := f.failure, time.Since(f.answered) < answerLasts
	f.mu.Unlock()
	if failure != nil && isRecent {
		return failure
	}
	place, err := f.place(ctx)
	if err == nil {
		err = request(place)
	}
	if ctx.Err() != nil {
		return link.Unreachable("of this store", ctx.Err())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answered, f.failure = time.Now(), nil; errors.Is(err, chunks.ErrUnreachable) {
		f.failure = err
	}
	return err
}

// Reach implements chunks.Backup.
func (f *Fetcher) Reach() error {
	f.mu.Lock()
	ctx, failure, isRecent := f.ctx, f.failure, time.Since(f.answered) < answerLasts
	f.mu.Unlock()
	if isRecent {
		return failure
	}
	return f.ask(ctx, func(place *link.Place) error {
		_, err := place.Owner(ctx)
		return err
	})
}

// ReaderOf implements chunks.Backup.
func (f *Fetcher) ReaderOf(name pack.Name, asCure bool) io.ReaderAt {
	return packReader{f, name, asCure}
}

type packReader struct {
	*Fetcher
	name   pack.Name
	asCure bool
}

func (r packReader) ReadAt(p []byte, offset int64) (int, error) {
	// Another process may have set up the backup, and evicted, since the settings were last read.
	if !r.current().mayHavePacks() && !r.reread().mayHavePacks() {
		return 0, fs.ErrNotExist
	}
	if d := r.join(r.name, r.asCure); d != nil {
		defer d.leave()
		if err := d.readAt(p, offset); err == nil {
			return len(p), nil
		} else if !errors.Is(err, ErrNotKept) && !errors.Is(err, fs.ErrNotExist) { // a pack that is cut short may have these bytes
			return 0, err
		}
	}
	ctx := r.context()
	if err := r.ask(ctx, func(place *link.Place) error { return place.ReadAt(ctx, r.name.Path(), p, offset) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Expect implements chunks.Backup.
func (f *Fetcher) Expect(name pack.Name) {
	if isEvicted, _ := pack.IsEvicted(f.disk, name); !isEvicted { // the read that needs it reports any error
		return
	}
	if d := f.join(name, false); d != nil {
		d.leave()
	}
}

// Bring returns once a pack is in the store. With asCure the backup's copy replaces a local one, if it is sound.
func (f *Fetcher) Bring(ctx context.Context, name pack.Name, asCure bool) error {
	for {
		pause, ended := time.After(100*time.Millisecond), (chan struct{})(nil)
		d := f.join(name, asCure)
		if d != nil {
			d.leave()
			pause, ended = nil, d.ended
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ended:
			if errors.Is(d.err, errNeedless) {
				return nil
			}
			return d.err
		case <-pause:
		}
	}
}

// join returns the download of a pack, which it starts if need be. It returns nil if that has to wait.
func (f *Fetcher) join(name pack.Name, asCure bool) *download {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := f.downloads[name]
	if d == nil && len(f.downloads) >= maxDownloads {
		if !slices.Contains(f.later, name) {
			f.later = append(f.later, name)
		}
		return nil
	}
	if d == nil {
		d = newDownload(f, name, asCure)
		f.downloads[name] = d
		go f.run(d)
	}
	d.users.Add(1)
	return d
}

func (f *Fetcher) run(d *download) {
	d.err = d.run()
	f.mu.Lock()
	delete(f.downloads, d.name)
	if d.err != nil && !errors.Is(d.err, errNeedless) {
		f.later = nil
	}
	f.mu.Unlock()
	d.leave()
	close(d.ended)
	for f.startLater() {
	}
}

// startLater reports whether there was a pack to start, and room for it.
func (f *Fetcher) startLater() bool {
	f.mu.Lock()
	if len(f.later) == 0 || len(f.downloads) >= maxDownloads/2 {
		f.mu.Unlock()
		return false
	}
	name := f.later[0]
	f.later = f.later[1:]
	f.mu.Unlock()
	f.Expect(name)
	return true
}
