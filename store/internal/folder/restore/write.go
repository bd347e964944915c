//go:build linux

package restore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
)

// Restored is the result of a restore.
type Restored struct {
	// Path is where it has written, from the Version of that Time.
	Path    string    `json:"path"`
	Version object.ID `json:"version"`
	Time    time.Time `json:"time"`
	// Files and Bytes count the files and links that it has written, and Unchanged those that were there already.
	Files     int   `json:"files"`
	Bytes     int64 `json:"bytes"`
	Unchanged int   `json:"unchanged"`
	// Differing are the paths that hold something else, which it has left.
	Differing []string `json:"differing"`
	// Notices name the files of which the version had only an earlier state.
	Notices []string `json:"notices"`
	// Problems say what it could not bring back.
	Problems []string `json:"problems"`
}

// writer is a plan that is being carried out.
type writer struct {
	*Plan
	ctx     context.Context
	dir     *backing.Dir
	advance func(bytes int64)
	result  Restored
	// base is the entry that Dir stands for.
	base string
	// open are the directories above the entry at hand, the outermost first.
	open []openDir
	// skipped is a directory in which nothing can be restored.
	skipped string
	// current is the folder's version as the restore begins, if it may replace files in place.
	current *history.Tree
	// linked are the absent files, outside what is restored, to which its links lead.
	linked []string
	// lacks is set once a file has been met that the version only names.
	lacks bool
}

// openDir is a directory whose attributes are yet to be set.
type openDir struct {
	*history.Entry
	isNew, isWritten bool
	// differs is set if one of its entries has been left as something else.
	differs bool
	// children counts the entries that it has in the version.
	children int
}

// Run writes what the target lacks. After a failure it can be run again. hook may be nil.
func (p *Plan) Run(ctx context.Context, hook disk.Hook) (Restored, error) {
	w := &writer{Plan: p, ctx: ctx, base: history.Top}
	w.result = Restored{Version: p.tree.ID, Time: p.tree.Time.Local(), Differing: []string{}, Notices: []string{}, Problems: []string{}}
	top, err := p.tree.Entry(p.top)
	if err != nil {
		return w.result, err
	}
	if p.IsElsewhere {
		if w.base = p.top; !top.IsDir() {
			w.base = path.Dir(p.top)
		}
	}
	w.result.Path = w.pathOf(top)
	if p.options.Force && !p.IsElsewhere {
		unpin, err := w.openCurrent()
		if err != nil {
			return w.result, err
		}
		defer unpin()
	}
	isNew, err := w.openTarget(top)
	if err != nil {
		return w.result, err
	}
	defer w.dir.Close()
	w.dir.Hook = hook
	if err := w.writeAll(isNew); err != nil {
		return w.result, err
	}
	// A backup may have caught a run between removing one checkpoint and the next one settling.
	isWhole := func(v history.Version) bool { return v.Lacking == 0 && v.Time.Before(p.tree.Time) }
	if i := slices.IndexFunc(p.versions, isWhole); w.lacks && i >= 0 {
		v := p.versions[i]
		w.result.Notices = append(w.result.Notices, fmt.Sprintf("the last version that lacks nothing is %s, of %s", v.ID.Short(), v.Time.Local().Format(time.DateTime)))
	}
	return w.result, w.dir.SyncAll()
}

// nameOf returns the path of an entry from the target.
func (w *writer) nameOf(e *history.Entry) string {
	switch {
	case w.base == history.Top:
		return e.Path
	case e.Path == w.base:
		return "."
	}
	return strings.TrimPrefix(e.Path, w.base+"/")
}

func (w *writer) pathOf(e *history.Entry) string { return filepath.Join(w.Dir, w.nameOf(e)) }

func (w *writer) writeAll(isNew bool) error {
	var total int64
	for e, err := range w.tree.Entries(w.top) {
		if err == nil && e.HasContent() {
			total += e.Size
		}
	}
	w.advance = progress.Counter(w.options.Progress, total)
	if err := w.writeTree(isNew); err != nil {
		return err
	}
	// A snapshot in a Hugging Face cache is only links, and of no use without their files.
	for _, w.top = range w.linked {
		if err := w.writeTree(false); err != nil {
			return err
		}
	}
	return nil
}

// writeTree writes w.top and all under it.
func (w *writer) writeTree(isNew bool) error {
	if !w.IsElsewhere && w.top != history.Top {
		for _, name := range append([]string{history.Top}, parents(w.top)...) {
			e, err := w.tree.Entry(name)
			if err == nil && e != nil {
				err = w.write(e, isNew)
			}
			if err != nil {
				return err
			}
		}
	}
	for e, err := range w.tree.Entries(w.top) {
		if err != nil {
			w.result.Problems = append(w.result.Problems, "some entries are lost, as their list cannot be read: "+err.Error())
		} else if err := w.write(e, isNew); err != nil {
			return err
		}
	}
	return w.closeDirs("")
}

// write fails only if there is no point in going on.
func (w *writer) write(e *history.Entry, isTargetNew bool) error {
	if err := errors.Join(w.ctx.Err(), w.closeDirs(e.Path)); err != nil {
		return err
	}
	if w.skipped != "" && history.Within(w.skipped, e.Path) {
		return nil
	}
	if len(w.open) > 0 {
		w.open[len(w.open)-1].children++
	}
	if e.IsDir() && e.Lacks != "" && w.isAskedFor(e) {
		w.result.Problems = append(w.result.Problems, w.pathOf(e)+": the version does not have what was in it: "+e.Lacks)
	}
	var err error
	switch {
	case e.Path == w.base:
		w.open = append(w.open, openDir{Entry: e, isNew: isTargetNew && (!w.TakesStubs || w.top == history.Top)})
	case e.IsDir():
		if err = w.makeDir(e); err != nil {
			w.skipped = e.Path
		}
	case e.IsFile() && !e.HasContent():
		if w.isAskedFor(e) {
			err, w.lacks = errors.New("the version does not have it: "+e.Lacks), true
		}
	case e.IsLink():
		err = w.placeLink(e)
	default:
		err = w.place(e)
	}
	return w.note(e, err)
}

// placeLink sees to it that a link to a file outside what is restored works. Elsewhere it becomes that file.
func (w *writer) placeLink(link *history.Entry) error {
	name := path.Join(path.Dir(link.Path), link.Target)
	if path.IsAbs(link.Target) || !filepath.IsLocal(name) || history.Within(w.top, name) {
		return w.place(link)
	}
	file, err := w.tree.Entry(name)
	if err != nil || file == nil || !file.HasContent() {
		return errors.Join(err, w.place(link))
	}
	if w.IsElsewhere {
		copied := *file
		copied.Path = link.Path
		return w.place(&copied)
	}
	if w.isAbsent(file) {
		w.linked = append(w.linked, name)
	}
	return w.place(link)
}

// isAskedFor reports whether an entry that the version lacks is missed. It is not if the folder still has it as it then was.
func (w *writer) isAskedFor(e *history.Entry) bool {
	there, err := os.Lstat(w.pathOf(e))
	switch {
	case err != nil || w.IsElsewhere:
		return true
	case !w.options.Force && w.options.Version == "" && w.options.At.IsZero():
		return false // only what is absent was to come back
	}
	return !hasTimeOf(w.pathOf(e), e) || e.IsFile() && there.Size() != e.Size
}

var errDiffers = errors.New("differs")

func (w *writer) note(e *history.Entry, err error) error {
	switch {
	case err == nil:
	case errors.Is(err, errDiffers):
		w.result.Differing = append(w.result.Differing, w.pathOf(e))
		if len(w.open) > 0 {
			w.open[len(w.open)-1].differs = true
		}
	case disk.IsFull(err) || w.ctx.Err() != nil || errors.Is(err, unix.ENOTCONN):
		return fmt.Errorf("cannot restore %s: %w", w.pathOf(e), err)
	default:
		w.result.Problems = append(w.result.Problems, w.pathOf(e)+": "+err.Error())
	}
	return nil
}

func (w *writer) makeDir(e *history.Entry) error {
	parent, err := w.dir.Resolve(path.Dir(w.nameOf(e)))
	if err != nil {
		return err
	}
	defer parent.Close()
	name := path.Base(e.Path)
	if there, err := w.dir.Stat(parent, name); err == nil && there.IsDir() {
		w.open = append(w.open, openDir{Entry: e})
		return nil
	} else if err == nil && !w.options.Force {
		return errDiffers
	} else if err == nil {
		if err := w.checkReplaceable(e); err != nil {
			return err
		}
		if err := w.dir.Do(disk.Remove, name, func() error { return unix.Unlinkat(int(parent), name, 0) }); err != nil {
			return err
		}
	}
	if err := w.dir.Do(disk.Create, name, func() error { return w.createDir(parent, name, e) }); err != nil {
		return err
	}
	w.noteWritten()
	w.open = append(w.open, openDir{Entry: e, isNew: true})
	return nil
}

// createDir has a directory appear with its attributes, as a second try could not tell that they are still wanted.
func (w *writer) createDir(parent backing.Ref, name string, e *history.Entry) error {
	temp := tempName(name)
	if err := unix.Mkdirat(int(parent), temp, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	writable := *e
	writable.Mode |= 0o700
	_ = w.setAttrs(parent, temp, &writable) // finishDir meets the error again
	return rename(parent, temp, name, false)
}

func (w *writer) noteWritten() {
	if len(w.open) > 0 {
		w.open[len(w.open)-1].isWritten = true
	}
}

// closeDirs finishes the open directories that next does not lie in, or with "" all.
func (w *writer) closeDirs(next string) error {
	for _, dir := range slices.Backward(w.open) {
		if next != "" && history.Within(dir.Path, next) {
			break
		}
		w.open = w.open[:len(w.open)-1]
		if err := w.note(dir.Entry, w.finishDir(dir)); err != nil {
			return err
		}
	}
	return nil
}

// lacksItsTime reports whether a restore of this version may have been interrupted after it wrote the directory's last entry.
func (w *writer) lacksItsTime(dir openDir) bool {
	isNamed := w.options.Version != "" || !w.options.At.IsZero()
	return isNamed && !dir.differs && !hasTimeOf(w.pathOf(dir.Entry), dir.Entry)
}

func (w *writer) finishDir(dir openDir) error {
	isRestored := history.Within(w.top, dir.Path)
	if !dir.isNew && !dir.isWritten && (!isRestored || !w.IsElsewhere && !w.options.Force && !w.lacksItsTime(dir)) {
		return nil
	}
	ref, err := w.dir.Resolve(w.nameOf(dir.Entry))
	if err != nil {
		return err
	}
	defer ref.Close()
	file, err := ref.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	names, err := file.Readdirnames(-1)
	if err != nil {
		return err
	}
	// Programs go by the time of a checkpoint's directory, so one that has its old entries again gets that too.
	isAsItWas := isRestored && len(names) == dir.children
	switch {
	case isAsItWas && !dir.isNew && w.IsElsewhere && dir.Path == w.base:
		narrow(ref, dir.Mode)
		_ = ref.SetTimes(nil, &dir.Mtime) // only its owner may
	case dir.isNew || isAsItWas && (w.options.Force || w.IsElsewhere):
		err = applyAttrs(ref, dir.Entry)
	case isAsItWas:
		_ = ref.SetTimes(nil, &dir.Mtime) // only its owner may
	}
	if err != nil || !w.TakesStubs {
		return err
	}
	return w.dir.Sync(file) // syncing the whole disk does not pass through a mount
}
