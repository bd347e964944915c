package repo

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strconv"
	"strings"

	"tensorfs/store/internal/tables"
)

// LatestFormat is the highest store format that this program knows, and that of new stores.
const LatestFormat = 3

var errNewerFormat = errors.New("upgrade tensorfs")

// Format returns the store's format as last read, or 0 if there is no store.
func (r *Repo) Format() int { return int(r.format.Load()) }

// readFormat is called under the commit lock too, as another process may have
// raised the format since this one opened the store.
func (r *Repo) readFormat() error {
	text, err := r.Disk.ReadFile(formatFile)
	if err != nil {
		return err
	}
	format, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(string(text), "tensorfs ")))
	if err != nil || format < 1 {
		return fmt.Errorf("%s is not a tensorfs store: its %s file does not read \"tensorfs\" and a number", r.Dir(), formatFile)
	}
	if format > LatestFormat {
		return fmt.Errorf("%s has store format %d, and this tensorfs reads up to %d: %w", r.Dir(), format, LatestFormat, errNewerFormat)
	}
	r.format.Store(int64(format))
	return nil
}

func (r *Repo) writeFormat(format int) error {
	if err := r.writeFile(formatFile, fmt.Appendf(nil, "tensorfs %d\n", format)); err != nil {
		return err
	}
	r.format.Store(int64(format))
	return nil
}

// A tensorfs that knows only format 1 reads the number once, at its start. Its
// gc or reindex may still be waiting for a lock, and would destroy what it does
// not understand. Both first sweep the staging directory, where they take each
// name for a lock slot, and both stop when the kernel refuses a negative one.
const (
	fence = stagingDir + "/-1"
	// pendingFence, which they ignore, is the fence of a raise that is under way.
	pendingFence = stagingDir + "/fence"
)

// Raise brings the store to at least the given format. Whoever is about to
// publish something that needs the format calls it first, with gc locked out.
//
// The rename of the format file is the one step that raises the store. A crash
// before it leaves a store that older programs use as ever.
func (r *Repo) Raise(format int) error {
	if r.Format() < format {
		if err := r.Exclusively(func() error { return r.raise(format) }); err != nil {
			return err
		}
	}
	// The process that raised the store may have died just before this step.
	if err := r.Disk.Rename(pendingFence, fence); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (r *Repo) raise(format int) error {
	from := r.Format()
	if from >= format {
		return nil
	}
	if err := r.catchUp(true); err != nil {
		return err
	}
	if _, err := r.onDisk.State(); errors.Is(err, tables.ErrMissing) { // there was no room for it
		if _, err := r.rebuildMissing(); err != nil {
			return err
		}
	}
	if err := r.onDisk.ChangeState(func(state *tables.State) { state.Format = format }); err != nil {
		return err
	}
	if err := r.Disk.Touch(pendingFence); err != nil {
		return err
	}
	if err := r.writeFormat(format); err != nil {
		return err
	}
	slog.Info(fmt.Sprintf("raised %s from store format %d to %d, which older versions of tensorfs do not open", r.Dir(), from, format))
	return nil
}

// isCurrent reports whether only programs that know the store's format have written the index.
func (r *Repo) isCurrent(state tables.State) bool { return max(state.Format, 1) >= r.Format() }
