package transfer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/lock"
)

// AttachOptions adjusts Attach.
type AttachOptions struct {
	// CacheSize limits the fetched bytes that are kept on disk. The default is 20 GiB.
	CacheSize int64
	// Push lists catalogues, as @KIND, whose new items are pushed as they come.
	Push []string
	// AsKnown has Attach return at once, with what is known of the remote. News follow within seconds.
	AsKnown bool
	// Log gets what goes wrong in the background. It defaults to slog.Default().
	Log *slog.Logger
}

const (
	pollInterval = 5 * time.Second
	pushInterval = 200 * time.Millisecond
)

// remoteReadahead is shorter than a store's, as a wrong guess costs a download.
var remoteReadahead = read.Readahead{Ahead: 6 * object.ChunkSize, WholeChunks: true}

// Attachment keeps a remote index up to date, until it is closed. Ask and Close do nothing on a nil one.
type Attachment struct {
	link
	options AttachOptions

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	down    atomic.Bool
}

// Attach starts to follow a remote. One that is out of reach will do if its index has been filled before.
func Attach(ctx context.Context, r *repo.Repo, remote state.Remote, options AttachOptions) (*Attachment, error) {
	l, err := openLink(r, remote)
	if err != nil {
		return nil, err
	}
	options.Log = cmp.Or(options.Log, slog.Default())
	a := &Attachment{link: l, options: options}
	a.ctx, a.stop = context.WithCancel(context.WithoutCancel(ctx))
	if !options.AsKnown {
		if err := a.syncFirst(ctx); err != nil {
			a.stop()
			return nil, err
		}
	}
	l.StopWaiting()
	a.workers.Go(a.poll)
	if len(options.Push) > 0 {
		a.workers.Go(a.pushChanges)
	}
	return a, nil
}

func (a *Attachment) isKnown() bool {
	state, _ := a.State()
	return state.Applied > 1
}

func (a *Attachment) syncFirst(ctx context.Context) error {
	found, err := a.Sync(ctx)
	switch {
	case err != nil && (!a.isKnown() || ctx.Err() != nil):
		return err
	case err == nil && !a.Exists() && len(a.options.Push) == 0:
		return a.NoRemote()
	case err == nil:
		for _, flaw := range found.Flaws {
			a.options.Log.Warn(a.Describe(flaw))
		}
	}
	a.noteOutcome(err)
	return nil
}

// Under returns the names and content of the store r, and the remote's wherever r has nothing of that name.
func (a *Attachment) Under(r *repo.Repo) names.Source {
	objects := &lazyObjects{Attachment: a}
	if dir := a.CacheDir(); dir != "" {
		objects.cache = newFetchCache(a.local.Disk, dir, cmp.Or(a.options.CacheSize, 20<<30))
	}
	return names.Source{
		Names:  names.Layer(names.LocalNames(r), names.NamesIn(a.Tables, a.State)),
		Source: read.Layer(read.Local(r), read.NewReader(a.Tables, objects, remoteReadahead)),
	}
}

// Ask looks for news now, unless the remote is out of reach.
func (a *Attachment) Ask() {
	if a != nil && !a.down.Load() {
		a.refresh()
	}
}

// Close pushes what is left to push.
func (a *Attachment) Close() {
	if a != nil {
		a.stop()
		a.workers.Wait()
	}
}

func (a *Attachment) refresh() {
	a.noteOutcome(a.Poll(a.ctx))
}

// noteOutcome remembers whether the remote answers, and logs the start and end of an outage.
func (a *Attachment) noteOutcome(err error) {
	if errors.Is(err, lock.ErrBusy) { // another process is filling the remote index
		return
	}
	isDown := err != nil && !errors.Is(err, chunks.ErrDamaged)
	wasDown := a.down.Swap(isDown)
	if wasDown && !isDown {
		a.options.Log.Info("the remote answers again")
	}
	if isDown && !wasDown && a.ctx.Err() == nil {
		a.options.Log.Error("the remote is out of reach", "error", err)
	}
}

// wait reports whether the attachment is still open after interval.
func (a *Attachment) wait(interval time.Duration) bool {
	select {
	case <-a.ctx.Done():
		return false
	case <-time.After(interval):
		return true
	}
}

func (a *Attachment) poll() {
	for a.wait(pollInterval) {
		a.refresh()
	}
}

func (a *Attachment) pushChanges() {
	var pushed uint64
	for interval, open := pushInterval, true; open; {
		open = a.wait(interval)
		state, err := a.local.Refresh()
		if err == nil && state.Applied != pushed {
			err = a.pushItems()
		}
		if err != nil {
			a.options.Log.Error("push failed", "error", err)
			interval = pollInterval
			continue
		}
		interval, pushed = pushInterval, state.Applied
	}
}

func (a *Attachment) pushItems() error {
	result, err := a.push(context.WithoutCancel(a.ctx), Options{Names: a.options.Push}, false)
	for _, problem := range result.Problems {
		a.options.Log.Error(problem)
	}
	return err
}
