//go:build linux

package adopt

import (
	"context"
	"sync"
	"time"

	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/trash"
	"tensorfs/store/internal/sys/disk"
)

// longPause is how long a folder, or a file that could not be absorbed, is left alone at most.
const longPause = 15 * time.Minute

// Run absorbs files and commits versions as changes settle, and frees what has expired, until ctx ends.
func (f *Folder) Run(ctx context.Context) {
	f.mu.Lock()
	f.grace = removalGrace
	f.mu.Unlock()
	f.clearAfterResume(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { f.keepAtimes(ctx) })
	tasks.Go(func() { trash.TendWarm(ctx, f.repo, f.reader.Loads(), f.log) })
	tasks.Go(func() {
		f.repeat(ctx, f.written, func() (time.Time, error) { return f.round(ctx, false, nil) })
	})
	tasks.Go(func() {
		f.repeat(ctx, f.versions.Work(), func() (time.Time, error) { return f.commit(ctx, capture.Settled, nil) })
	})
	tasks.Go(func() {
		f.repeat(ctx, f.removed, func() (time.Time, error) { return f.retireRemoved(ctx) })
	})
	tasks.Go(func() {
		f.repeat(ctx, f.trashed, func() (time.Time, error) { return f.tendTrash(ctx) })
	})
	tasks.Wait()
	f.wrapUp(context.WithoutCancel(ctx))
}

// wrapUp leaves the store with the folder as it is, as a backup may be made before the next mount.
func (f *Folder) wrapUp(ctx context.Context) {
	const patience = 10 * time.Second // the next mount does what is left
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	f.mu.Lock()
	f.grace = 0
	f.mu.Unlock()
	_, err := f.commit(ctx, capture.Noted, nil)
	if err == nil && f.hasStaged() {
		_, err = f.sweep(ctx)
	}
	if err != nil {
		f.log.Warn("the last changes are in no version yet", "error", err)
	}
}

// keepAtimes lets reads gather for a moment before it commits their times.
func (f *Folder) keepAtimes(ctx context.Context) {
	const gather = time.Second
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-f.read:
		}
		select {
		case <-ctx.Done():
		case <-time.After(gather):
		}
		if err := f.saveAtimes(); err != nil && !disk.IsFull(err) {
			f.log.Error("recording access times failed", "error", err)
		}
	}
}

// repeat runs task when there is work, at the time that it has asked for, and
// now and then for what has happened beneath the mount.
func (f *Folder) repeat(ctx context.Context, work chan struct{}, task func() (next time.Time, err error)) {
	const afterError = time.Minute
	for ctx.Err() == nil {
		start := time.Now()
		next, err := task()
		pause := 100 * time.Millisecond
		next = earlier(next, time.Now().Add(longPause))
		if err != nil && ctx.Err() == nil {
			f.log.Error("tending the folder failed", "error", err)
			next = time.Now().Add(afterError)
			pause = time.Second
		}
		// A busy folder must not keep a core busy too.
		rest := min(max(3*time.Since(start), pause), 5*time.Second)
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		}
		select {
		case <-ctx.Done():
		case <-work:
		case <-time.After(time.Until(next)):
		}
	}
}

func (f *Folder) hasStaged() bool {
	staged, err := f.dir.Staged()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range staged {
		if !f.preparing[e.Path] {
			return true
		}
	}
	return err != nil
}
