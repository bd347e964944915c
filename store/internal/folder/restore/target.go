//go:build linux

package restore

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/history"
)

// openTarget reports whether the directory is to get the attributes that the version has for it.
func (w *writer) openTarget(top *history.Entry) (isNew bool, err error) {
	if err := os.MkdirAll(filepath.Dir(w.Dir), 0o777); err != nil {
		return false, err
	}
	if _, err := os.Lstat(w.Dir); errors.Is(err, os.ErrNotExist) {
		if err := w.makeTarget(top); err != nil {
			return false, err
		}
		isNew = true
	}
	if w.dir, err = backing.Open(w.Dir); err != nil {
		return false, err
	}
	names, _ := w.dir.Root.Readdirnames(1) // an empty one gives an error
	if len(names) > 0 || isNew {
		return isNew, nil
	} else if w.IsElsewhere && top.IsDir() {
		narrow(backing.RefOf(w.dir.Root), top.Mode|0o700)
	}
	return !w.IsElsewhere, nil
}

func (w *writer) makeTarget(top *history.Entry) error {
	if w.IsElsewhere && !top.IsDir() {
		return os.Mkdir(w.Dir, 0o777)
	}
	e, err := w.tree.Entry(w.base)
	if err != nil || e == nil {
		return errors.Join(err, os.Mkdir(w.Dir, 0o700))
	}
	above, err := os.OpenFile(filepath.Dir(w.Dir), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer above.Close()
	if err := w.createDir(backing.RefOf(above), filepath.Base(w.Dir), e); err != nil {
		return &os.PathError{Op: "mkdir", Path: w.Dir, Err: err}
	}
	return nil
}

// narrow takes from a directory of the user's the rights that mode does not have, and gives it none.
func narrow(dir backing.Ref, mode uint32) {
	var stat unix.Stat_t
	if unix.Stat(dir.Path(), &stat) == nil {
		_ = unix.Chmod(dir.Path(), stat.Mode&(mode|0o7000)&0o7777) // only its owner may
	}
}

func (w *writer) openCurrent() (unpin func(), err error) {
	version, err := history.Current(w.repo.Latest, w.versions[0].Folder)
	if err != nil {
		return nil, err
	}
	if _, unpin, err = w.pin(version); err != nil {
		return nil, err
	}
	if w.current, err = w.pages.Open(w.repo.NewCached().Load, version); err != nil {
		unpin()
	}
	return unpin, err
}

// checkReplaceable lets a file in the folder be replaced only if that can be undone.
func (w *writer) checkReplaceable(e *history.Entry) error {
	if w.IsElsewhere {
		return nil
	}
	kept, err := w.current.Entry(e.Path)
	// A mount has just made that version.
	if err != nil || kept != nil && !kept.IsDir() && kept.Lacks == "" && isSame(w.pathOf(e), kept, !w.TakesStubs) {
		return err
	}
	return errors.New("no version has what is there now, so replacing it could not be undone: move it away")
}
