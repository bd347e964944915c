//go:build linux

package adopt

import (
	"context"
	"errors"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/volume"
)

var (
	errInUse    = errors.New("it is open or mapped")
	errChanged  = errors.New("it has changed")
	errSettling = errors.New("it has not settled yet")
	errHasRoom  = errors.New("it did not fit, and is being tried again")
)

// attempt is the absorbing of one file.
type attempt struct {
	file   backing.ID
	lease  *inuse.Lease
	cancel func()
}

// failure is why a file could not be absorbed, as it was then.
type failure struct {
	cause error
	ctime stub.Time
	retry time.Time
	// enough is the free space at which a file that did not fit is tried sooner.
	enough int64
}

// isTransient reports whether a cause may be gone in a moment.
func isTransient(cause error) bool {
	return errors.Is(cause, errInUse) || errors.Is(cause, errChanged) || errors.Is(cause, errSettling) || errors.Is(cause, errHasRoom)
}

// stopForWriter ends any attempt on a file that is about to be written, so that the writer waits for no lease.
func (f *Folder) stopForWriter(n *Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopAbsorbing(n.id)
}

// stopAbsorbing needs f.mu.
func (f *Folder) stopAbsorbing(file backing.ID) {
	if a := f.absorbing; a != nil && a.file == file {
		a.lease.End()
		a.cancel()
	}
}

// Absorb absorbs every file that can be, settled or not, and commits a version. Status tells of the other files.
func (f *Folder) Absorb(ctx context.Context, report progress.Func) error {
	f.clearAfterResume(ctx)
	if _, err := f.round(ctx, true, report); err != nil {
		return err
	}
	_, err := f.commit(ctx, capture.Everything, report)
	return err
}

// round absorbs the files that are due, and returns when the next one will be, or zero.
// If isAwaited, all files are due, and are stored at the usual priority.
func (f *Folder) round(ctx context.Context, isAwaited bool, report progress.Func) (next time.Time, err error) {
	f.rounding.Lock()
	defer f.rounding.Unlock()
	if err := f.followMove(); err != nil && !disk.IsFull(err) {
		return next, err
	}
	s, err := f.scanForRound(ctx, isAwaited)
	if err != nil || s.settings.Released {
		return next, err
	}
	defer f.touchWaiting(s)
	if s.settings.HasSmallFiles && !s.isPartial {
		if err := f.bringBackSmallFiles(ctx, s); err != nil && !disk.IsFull(err) {
			return next, err
		}
	}
	if processesBeneath, err := f.processesBeneath(); err != nil || len(processesBeneath) > 0 {
		return time.Now().Add(time.Minute), err
	}
	if !s.isPartial {
		f.forgetFailures(s)
	}
	var due []candidate
	for _, c := range s.large {
		if c.obstacle != "" {
			continue
		}
		if when, _ := f.dueAt(c, s.settings.Settle); isAwaited || !when.After(time.Now()) {
			due = append(due, c)
		} else {
			next = earlier(next, when)
		}
	}
	due = f.worthAbsorbing(ctx, f.newFinder(), due, s.settings.Settings)
	f.sortToAbsorb(due)
	var total, done int64
	for _, c := range due {
		total += c.Size
	}
	if len(due) > 0 {
		defer signal(f.trashed) // one of them may be the source of an earlier file
	}
	storer := f.newStorer(!isAwaited)
	defer storer.close()
	for _, c := range due {
		// Storing and proving count for half each.
		advance := progress.Counter(func(read, _ int64) {
			if report != nil {
				report(done+read/2, total)
			}
		}, 2*c.Size)
		err := f.absorb(ctx, c.Entry, storer, advance)
		if done += c.Size; ctx.Err() != nil {
			return next, ctx.Err()
		} else if err != nil {
			next = earlier(next, f.noteFailure(c, err, s.settings.Settle))
		}
		if err == nil || !isTransient(err) {
			f.versions.Note(c.Path, capture.Absorbed)
		}
	}
	return next, nil
}

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}

// dueAt says when a file may be absorbed, and why not before.
func (f *Folder) dueAt(c candidate, settle time.Duration) (time.Time, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s, found := f.failures[c.ID]; found && s.ctime == c.Ctime {
		return s.retry, s.cause
	}
	changed := time.Unix(c.Ctime.Sec, int64(c.Ctime.Nsec))
	if time.Until(changed) > time.Minute {
		return time.Time{}, errSettling // the clock has been set back
	}
	return changed.Add(settle), errSettling
}

func (f *Folder) noteFailure(c candidate, cause error, settle time.Duration) (retry time.Time) {
	pause := min(max(settle, 200*time.Millisecond), 30*time.Second)
	if !isTransient(cause) {
		pause = longPause
		f.log.Warn("left a file as it is", "path", c.Path, "cause", cause)
	}
	retry = time.Now().Add(pause)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures[c.ID] = failure{cause, c.Ctime, retry, volume.Free(f.repo.Dir()) + c.Size/8}
	return retry
}

// forgetFailures drops those of files that are gone.
func (f *Folder) forgetFailures(s *scan) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := map[backing.ID]failure{}
	for _, c := range s.large {
		if failure, found := f.failures[c.ID]; found {
			kept[c.ID] = failure
		}
	}
	f.failures = kept
	f.forgetTensorChecks(s)
}

// absorb stores a file, proves that, and exchanges it with a stub.
func (f *Folder) absorb(ctx context.Context, e backing.Entry, storer storer, advance func(int64)) error {
	// An inode's number and birth tell it from its successor only if the clock has ticked in between.
	const tick = 20 * time.Millisecond
	time.Sleep(min(tick, time.Until(time.Unix(0, e.ID.Born).Add(tick))))
	floor := f.floorFor(e.Size)
	if volume.Free(f.repo.Dir()) < floor {
		return errNoRoom
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lease, meta, err := f.begin(e, cancel)
	if err != nil {
		return err
	}
	defer f.end()
	meta.Shared = volume.SharedBytes(lease.File)
	staged, done := f.stage(backing.Old)
	defer done()
	err = storer.store(ctx, job{Staged: staged, Record: meta, Floor: floor}, lease, advance)
	if !lease.Intact() {
		return errChanged
	} else if disk.IsFull(err) {
		return errNoRoom
	} else if err != nil {
		return err
	}
	return f.displace(e, staged, lease)
}

// begin leases a file that nobody uses, and describes it.
func (f *Folder) begin(e backing.Entry, cancel func()) (*inuse.Lease, *stub.Metadata, error) {
	if err := f.checkParent(e.Path); err != nil {
		return nil, nil, err
	}
	f.names.Lock()
	defer f.names.Unlock()
	ref, err := f.dir.Resolve(e.Path)
	if backing.IsGone(err) {
		return nil, nil, errChanged
	} else if err != nil {
		return nil, nil, err
	}
	defer ref.Close()
	if err := f.checkIdle(ref, e.Info); err != nil {
		return nil, nil, err
	}
	// A write lease also finds readers and their mappings, but would hold up the next reader.
	probe, err := leaseOn(ref)
	if err != nil {
		return nil, nil, err
	}
	alone := probe.Exclude()
	probe.Close()
	if !alone {
		return nil, nil, errInUse
	}
	meta := &stub.Metadata{Folder: f.path, FolderID: f.id, Path: []byte(e.Path), Attr: e.Attr}
	if meta.Xattrs, err = ref.Xattrs(); err != nil {
		return nil, nil, err
	}
	// What cannot be put back must not be taken.
	if _, err := f.simulate(meta, func(string) error { return nil }); err != nil {
		return nil, nil, err
	}
	lease, err := leaseOn(ref)
	if err != nil {
		return nil, nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	meta.Ino, f.absorbing = f.number(e.ID), &attempt{e.ID, lease, cancel}
	return lease, meta, nil
}

func (f *Folder) end() {
	f.mu.Lock()
	lease := f.absorbing.lease
	f.absorbing = nil
	f.mu.Unlock()
	lease.Close()
}

func (f *Folder) checkParent(file string) error {
	parent, err := f.dir.Resolve(path.Dir(file))
	if backing.IsGone(err) {
		return errChanged
	} else if err != nil {
		return err
	}
	defer parent.Close()
	info, err := f.dir.Stat(parent, "")
	if err == nil && !isRoot() && int(info.UID) != os.Geteuid() {
		return errors.New("its directory belongs to another user, so that its time could not be kept")
	}
	return err
}

// checkIdle fails unless a file is as it was, and not open through the mount.
func (f *Folder) checkIdle(ref backing.Ref, was backing.Info) error {
	now, err := f.dir.Stat(ref, "")
	if err != nil {
		return err
	}
	if now.Ctime != was.Ctime || !sameButForCtime(now, was) {
		return errChanged
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.byID[was.ID]; n != nil && n.opens > 0 {
		return errInUse
	}
	return nil
}

func sameButForCtime(a, b backing.Info) bool {
	return a.ID == b.ID && a.Size == b.Size && a.Mtime == b.Mtime && a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID && a.Nlink == b.Nlink
}

func leaseOn(ref backing.Ref) (*inuse.Lease, error) {
	file, err := ref.OpenUnnoticed()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errInUse // someone else has a lease
	} else if err != nil {
		return nil, err
	}
	lease, err := inuse.LeaseOn(file)
	if errors.Is(err, inuse.ErrWriter) {
		return nil, errInUse
	}
	return lease, err
}

// displace exchanges a file that has been proved with its staged stub, and
// unlinks it only if nobody has come for it by then.
func (f *Folder) displace(e backing.Entry, staged string, lease *inuse.Lease) error {
	link, err := f.dir.Look(backing.RefOf(f.dir.Staging), staged)
	if err != nil {
		return err
	}
	a, _, err := f.describe(f.repo.Latest, link)
	if err != nil {
		return err
	} else if a == nil {
		return errors.New("its record is missing")
	}
	file := backing.RefOf(lease.File)
	locate := func() (string, error) {
		if err := f.checkIdle(file, e.Info); err != nil {
			return "", err
		}
		// A ctime is too coarse to show every change of these.
		if now, err := file.Xattrs(); err != nil || !stub.SameXattrs(now, a.Xattrs) {
			return "", errChanged
		}
		return e.Path, nil
	}
	confirm := func(exchanged bool) error {
		// The write lease is refused if the file is open anywhere, or if someone is waiting to open it.
		if !lease.Exclude() {
			return errInUse
		}
		if now, err := f.dir.Stat(file, ""); err != nil || !sameButForCtime(now, e.Info) || !lease.Intact() {
			return errChanged
		}
		if !exchanged {
			return nil
		}
		return f.dir.Remove(staged)
	}
	err = f.swap(staged, e.ID, locate, confirm, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.forgetIno(e.ID)
		if n := f.byID[e.ID]; n != nil {
			n.become(link.ID, a, backing.None)
		}
	})
	if errors.Is(err, backing.ErrMoved) {
		return errChanged
	}
	return err
}
