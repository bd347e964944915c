//go:build linux

package capture

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/models"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/internal/userfiles/walk"
)

// Folder is what only the process that serves a folder knows.
type Folder interface {
	// Absorbed describes the file of a stub, or returns nil if the store does not know that.
	Absorbed(link backing.Entry) (*stub.Metadata, error)
	// HasWriter reports whether a plain file is open for writing.
	HasWriter(file backing.ID) bool
	// Open opens a plain file to read it, and leaves no trace on it.
	Open(path string) (*os.File, error)
	// FateOf says how a plain file gets into a version.
	FateOf(ctx context.Context, file backing.Entry) Fate
	// Input makes a one-file tree of a file, and finds its tensors.
	Input(path string, content io.ReaderAt, size int64) add.Input
}

// Fate is the zero Fate for a file that a version copies.
type Fate struct {
	// Absorb is set for a file that enters a version once it is absorbed.
	Absorb bool
	// Lacks says why no version can have it, as things stand.
	Lacks string
}

// Rules are a folder's identity and settings.
type Rules struct {
	ID, Path string
	Exclude  walk.Patterns
	Settle   time.Duration
}

// Haste says what a version does not wait for.
type Haste int

const (
	// Settled waits for every change until it is due.
	Settled Haste = iota
	// Removals does not wait after a removal.
	Removals
	// Noted does not wait for any change that has been noted.
	Noted
	// Everything is Noted, and first compares the whole folder.
	Everything
)

// ErrForgotten comes with the error of a full disk if the folder's versions have been dropped to make room.
var ErrForgotten = errors.New("the folder's versions were dropped to make room")

// Capturer makes the versions of one folder. Its methods may be called concurrently.
type Capturer struct {
	repo      *repo.Repo
	dir       *backing.Dir
	folder    Folder
	encrypted bool
	pages     history.Pages
	pending   pending

	// committing is held for all of a Commit, and guards the rest.
	committing sync.Mutex
	// compared is when the whole folder was last marked, and exclude what it then left out.
	compared time.Time
	exclude  walk.Patterns
}

// New returns a Capturer for a directory that is encrypted or not. Its first Commit compares all of that.
func New(r *repo.Repo, dir *backing.Dir, folder Folder, encrypted bool) *Capturer {
	return &Capturer{
		repo: r, dir: dir, folder: folder, encrypted: encrypted, pages: history.NewPages(),
		pending: pending{marks: map[string]mark{}, wake: make(chan struct{}, 1)},
	}
}

// Commit commits a version if a change is due. It returns when it wants to be called again.
func (c *Capturer) Commit(ctx context.Context, rules Rules, haste Haste, report progress.Func) (next time.Time, err error) {
	c.committing.Lock()
	defer c.committing.Unlock()
	// What happens beneath the mount, or under another name of a file, tells nobody.
	if now := time.Now(); haste == Everything || now.Sub(c.compared) > longestWait || !slices.Equal(rules.Exclude, c.exclude) {
		c.pending.add(history.Top, mark{events: Deep | Absorbed, first: now, last: now, due: now})
		c.compared, c.exclude = now, rules.Exclude
	}
	if haste != Settled || !c.pending.next(rules.Settle).After(time.Now()) {
		marks := c.pending.take(rules.Settle)
		err = c.commit(ctx, rules, haste, marks, report, false)
		if chunks.IsLost(err) { // a page of the current version is damaged, and the next must not lean on it
			marks[history.Top] = mark{events: Deep, first: time.Now(), last: time.Now(), due: time.Now()}
			err = c.commit(ctx, rules, haste, marks, report, true)
		}
		for path, m := range marks {
			if err != nil {
				c.pending.add(path, m)
			}
		}
	}
	return earlier(c.pending.next(rules.Settle), c.compared.Add(longestWait)), err
}

// commit compares with the current version, or with anew with none.
func (c *Capturer) commit(ctx context.Context, rules Rules, haste Haste, marks map[string]mark, report progress.Func, anew bool) error {
	current, err := history.Current(c.repo.Latest, rules.ID)
	if err != nil {
		return err
	}
	if anew {
		current = history.Version{Time: current.Time}
	}
	isFirst := current.Layout.IsZero()
	if now := time.Now(); isFirst {
		marks[history.Top] = mark{events: Deep, first: now, last: now, due: now}
	}
	version, err := c.pages.Open(c.repo.NewCached().Load, current)
	if err != nil {
		return err
	}
	found := &comparison{
		Capturer: c, Rules: rules, ctx: ctx, version: version, marks: marks,
		now: time.Now(), hurried: haste >= Noted || isFirst, room: history.Room(volume.Free(c.repo.Dir())),
	}
	if err := found.run(); err != nil {
		return err
	}
	isDue := func(d *difference) bool {
		return !d.due.After(found.now) || haste >= Noted || haste == Removals && d.After == nil
	}
	if !current.Inherited && !slices.ContainsFunc(found.found, isDue) {
		for _, d := range found.found {
			c.keep(d, d.due)
		}
		return nil
	}
	frees := slices.ContainsFunc(found.found, freesContent)
	if err = found.write(report); disk.IsFull(err) && frees {
		// The version that holds what was removed must not keep a full disk full.
		return errors.Join(err, ErrForgotten, history.Forget(c.repo.Until(ctx), rules.ID))
	}
	return err
}

func freesContent(d *difference) bool {
	return d.Before != nil && d.Before.HasContent() && (d.After == nil || d.After.Tree != d.Before.Tree)
}

// keep marks a path again, to be looked at by due or when it may have changed by itself.
func (c *Capturer) keep(d *difference, due time.Time) {
	if !d.lookAgain.IsZero() {
		due = earlier(due, d.lookAgain)
	}
	if !due.Equal(never) {
		c.pending.add(d.Path(), mark{d.events & Written, d.first, d.last, due})
	}
}

// write commits the differences that are ready, and notes the others as lacking.
func (c *comparison) write(report progress.Func) error {
	r := c.repo.Until(c.ctx)
	b, err := batch.Begin(r)
	if err != nil {
		return err
	}
	defer b.Close()
	draft, err := c.pages.Draft(b, c.version.Version)
	if err != nil {
		return err
	}
	var total int64
	for _, d := range c.found {
		if d.plain != nil && !d.ready.After(c.now) {
			total += d.plain.Size
		}
	}
	copies := &copier{comparison: c, batch: b, advance: progress.Counter(report, total)}
	for some := range slices.Chunk(c.found, 4096) {
		changes := make([]history.Change, len(some))
		for i, d := range some {
			if changes[i], err = copies.take(d); err != nil {
				return err
			}
		}
		if err := copies.flush(); err != nil {
			return err
		}
		if err := draft.Apply(changes); err != nil {
			return err
		}
		clear(some) // the rest needs the memory, if a large directory has been renamed
	}
	if !draft.IsChanged && !c.version.Inherited {
		return nil
	}
	return c.finish(b, draft)
}

// take returns what the next version has of a difference.
func (c *copier) take(d *difference) (history.Change, error) {
	if d.ready.After(c.now) {
		c.keep(d, d.due)
		return history.Change{Before: d.Before, After: c.meanwhile(d, d.lacks)}, nil
	}
	var err error
	if d.plain != nil {
		err = c.copy(d)
	} else if d.After != nil && d.After.Stamp == "" && !d.After.Tree.IsZero() && (d.Before == nil || d.Before.Tree != d.After.Tree) {
		err = c.checkHeld(d.After.Tree)
	}
	why, lacks := errors.AsType[lacking](err)
	if !lacks {
		d.first, d.events = c.now, 0
		c.keep(d, never)
		return d.Change, errors.Join(err, c.ctx.Err())
	}
	pause := retry
	if IsBrief(string(why)) {
		pause = max(c.Settle, time.Second)
	}
	d.first = c.now
	c.keep(d, time.Now().Add(pause))
	return history.Change{Before: d.Before, After: c.meanwhile(d, string(why))}, nil
}

// checkHeld makes sure that an absorbed file has not been removed and freed since it was seen.
func (c *comparison) checkHeld(tree object.ID) error {
	held, err := c.repo.Indexed.IsHeld(tree)
	if err == nil && !held {
		return lacking(unsettled)
	}
	return err
}

func (c *comparison) finish(b *batch.Batch, draft *history.Draft) error {
	before := c.version
	if before.Inherited { // it came without its models
		before, _ = c.pages.Open(nil, history.Version{}) // there is nothing to read
	}
	version, err := draft.Finish(c.ID, c.Path)
	if err != nil {
		return err
	}
	set, remove, err := models.Update(b, c.repo.Indexed, before, draft.Tree)
	if err != nil {
		return err
	}
	return b.Commit(func(record *journal.Record) error {
		record.Removed, record.Items = remove, append(set, version.Item())
		return nil
	})
}
