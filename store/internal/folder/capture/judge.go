//go:build linux

package capture

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
)

// Why a version lacks a file, for now.
const (
	unsettled    = "it had not settled"
	beingWritten = "it was being written"
	// NoRoom is the reason for which a file is tried again every retry.
	NoRoom = "the store had too little room for it"

	retry = 15 * time.Minute
	// freeAppends is how often in a row a file that only grows makes a version before it has to wait.
	freeAppends = 2
)

// IsBrief reports whether a version lacks a file only because that was being changed.
func IsBrief(lacks string) bool { return lacks == unsettled || lacks == beingWritten }

// difference is a path at which the directory is not as the version has it.
type difference struct {
	// After is the entry as it is now. It has no content yet if plain is set.
	history.Change
	mark
	// plain is the file to copy, and busy is set if that is being written.
	plain *backing.Info
	busy  bool
	// From ready on the change goes into any version that is made, and from due on it calls for one.
	ready, due time.Time
	// lacks is what a version says of the path until it is ready.
	lacks string
	// settled is when the content had been left alone for long enough. It is zero if that has not changed.
	settled time.Time
	// awaited is set for a file that is about to be absorbed.
	awaited bool
	// lookAgain is set for a path that may change with no event.
	lookAgain time.Time
}

// judge notes any difference between an entry of the version and one of the directory. Either may be nil.
func (c *comparison) judge(before *history.Entry, e *backing.Entry) error {
	d := &difference{Change: history.Change{Before: before}}
	if e == nil {
		d.mark = c.markOf(before.Path)
		d.due = d.mark.due
		c.found = append(c.found, d)
		return nil
	}
	d.mark = c.markOf(e.Path)
	d.due = d.mark.due
	var err error
	switch _, isStub := e.Stub(); {
	case isStub:
		err = c.judgeStub(d, *e)
	case e.IsFile():
		err = c.judgeFile(d, *e)
	case e.IsDir():
		err = c.judgeDir(d, *e)
	default:
		d.After = entryOf(e.Path, e.Attr, nil)
		d.After.Target = stub.Unescape(e.Target)
	}
	if err != nil {
		return err
	}
	if d.plain == nil && d.lacks == "" && before != nil && before.Equal(d.After) {
		if d.lookAgain.IsZero() {
			return nil
		}
		d.due = never
	}
	c.found = append(c.found, d)
	return nil
}

func entryOf(name string, attr stub.Attr, xattrs []stub.Xattr) *history.Entry {
	e := &history.Entry{Path: name, Mode: attr.Mode, UID: attr.UID, GID: attr.GID, Mtime: attr.Mtime, Xattrs: xattrs}
	e.Sparse = e.IsFile() && 512*attr.Blocks+4096 < attr.Size
	return e
}

// whyClosed says why a version cannot have what is in a directory, or returns "".
func (c *comparison) whyClosed(e backing.Entry) string {
	if e.Encrypted && !c.encrypted {
		return "it is encrypted, and the folder is not"
	}
	if err := c.withRef(e.Path, func(ref backing.Ref) error { return unix.Access(ref.Path(), unix.R_OK|unix.X_OK) }); errors.Is(err, fs.ErrPermission) {
		return "the directory cannot be read"
	}
	return ""
}

func (c *Capturer) withRef(name string, use func(backing.Ref) error) error {
	ref, err := c.dir.Resolve(name)
	if err != nil {
		return err
	}
	defer ref.Close()
	return use(ref)
}

func (c *comparison) judgeDir(d *difference, e backing.Entry) error {
	d.After = entryOf(e.Path, e.Attr, nil)
	if d.After.Lacks = c.whyClosed(e); d.After.Lacks != "" {
		return nil
	}
	err := c.withRef(e.Path, func(ref backing.Ref) (err error) {
		d.After.Xattrs, err = ref.Xattrs()
		return err
	})
	// Every lock and temporary file moves a directory's time.
	if was := d.Before; was != nil && was.SameAttrs(d.After) && was.Lacks == "" {
		d.due = d.first.Add(longestWait)
	}
	if backing.IsGone(err) || errors.Is(err, syscall.ENODATA) {
		return nil // an event is on its way
	}
	return err
}

func (c *comparison) judgeStub(d *difference, e backing.Entry) error {
	s, _ := e.Stub()
	meta, err := c.folder.Absorbed(e)
	if err != nil {
		return err
	}
	if meta == nil {
		d.After = entryOf(e.Path, stub.Attr{Mode: syscall.S_IFREG | 0o600, UID: e.UID, GID: e.GID, Mtime: e.Mtime}, nil)
		d.After.Lacks = "it is a stub that the store does not know"
		return nil
	}
	d.After = entryOf(e.Path, meta.Attr, meta.Xattrs)
	if d.Before != nil && d.Before.Tree == s.Layout {
		d.After.Content = d.Before.Content
		return nil
	}
	d.settled = timeOf(meta.Mtime).Add(c.Settle)
	if d.After.Content, err = history.ContentOf(c.version.Load, s.Layout); chunks.IsLost(err) {
		d.After.Lacks = "it is damaged in the store"
		return nil
	}
	return err
}

func timeOf(t stub.Time) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }

func stampOf(file backing.Info) string {
	return fmt.Sprintf("%x.%x.%x", file.ID.Ino, file.Ctime.Sec, file.Ctime.Nsec)
}

func (c *comparison) judgeFile(d *difference, e backing.Entry) error {
	hasWriter := c.folder.HasWriter(e.ID)
	poll := c.now.Add(max(c.Settle, time.Second))
	if hasWriter {
		d.lookAgain = poll
	}
	was := d.Before
	if was != nil && was.Lacks == "" && was.Stamp == stampOf(e.Info) && was.Size == e.Size && was.Mtime == e.Mtime && d.events&Written == 0 {
		d.After = was
		return nil
	}
	d.After = entryOf(e.Path, e.Attr, nil)
	d.After.Size = e.Size
	// A file that was moved or copied here has kept its mtime, and is whole once it is closed.
	changed := timeOf(e.Ctime)
	if !hasWriter {
		changed = earlier(changed, timeOf(e.Mtime))
	}
	if d.settled = changed.Add(c.Settle); changed.After(c.now.Add(time.Minute)) {
		d.settled = c.now // the clock has been set back
	}
	isSettled := !d.settled.After(c.now)
	fate := c.folder.FateOf(c.ctx, e)
	switch {
	case fate.Lacks != "":
		d.After.Lacks, d.lookAgain = fate.Lacks, c.now.Add(retry)
		return nil
	case fate.Absorb:
		d.ready, d.due, d.lacks, d.lookAgain = never, never, unsettled, poll
		if d.awaited = isSettled && !hasWriter; hasWriter {
			d.lacks = beingWritten
		}
	case hasWriter && !isSettled:
		d.plain, d.busy, d.lacks = &e.Info, true, beingWritten
		d.ready = d.first.Add(longestWait)
	default:
		d.plain, d.lacks = &e.Info, unsettled
		d.ready = earlier(d.settled, d.first.Add(longestWait))
	}
	if d.plain != nil && was != nil && was.Appends >= freeAppends && e.Size > was.Size {
		d.ready = later(d.ready, earlier(timeOf(was.Mtime), d.first).Add(longestWait))
	}
	if d.due = later(d.due, d.ready); c.hurried && d.plain != nil {
		d.ready = time.Time{}
	}
	// On a tight disk, overwriting a file must free its space as removing it does.
	if was != nil && was.HasContent() && !c.keepsEarlierState(d) {
		d.due = c.now
	}
	return nil
}

func (c *comparison) keepsEarlierState(d *difference) bool {
	return d.Before != nil && d.Before.HasContent() && (d.plain != nil || d.Before.Size <= c.room)
}

// meanwhile returns what a version has at a path whose change it cannot take.
func (c *comparison) meanwhile(d *difference, lacks string) *history.Entry {
	e := *d.After
	if e.Content, e.Xattrs = (history.Content{Size: e.Size}), nil; c.keepsEarlierState(d) {
		e = *d.Before
	}
	e.Lacks = lacks
	return &e
}

// holdSiblings has the files of a directory enter a version together, as a checkpoint is of use only whole.
func (c *comparison) holdSiblings() {
	if c.hurried {
		return
	}
	settles, awaits := map[string]time.Time{}, map[string]bool{}
	for _, d := range c.found {
		if dir := path.Dir(d.Path()); !d.settled.IsZero() {
			settles[dir], awaits[dir] = later(settles[dir], d.settled), awaits[dir] || d.awaited
		}
	}
	for _, d := range c.found {
		if d.settled.IsZero() || d.After.Lacks != "" || d.ready.Equal(never) {
			continue
		}
		// A sibling may never settle.
		dir := path.Dir(d.Path())
		until := earlier(settles[dir], earlier(d.settled, d.last.Add(c.Settle)).Add(2*c.Settle))
		if awaits[dir] && c.now.Before(d.first.Add(longestWait)) {
			until = later(until, c.now.Add(time.Second))
		}
		if until.After(c.now) && until.After(d.ready) {
			d.ready, d.due, d.lacks = until, later(d.due, until), unsettled
		}
	}
}
