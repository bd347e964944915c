package repo

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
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

func (r *Repo) writeFormat() error {
	if err := r.writeFile(formatFile, fmt.Appendf(nil, "tensorfs %d\n", LatestFormat)); err != nil {
		return err
	}
	r.format.Store(LatestFormat)
	return nil
}

// Upgrade raises the store to the latest format without waiting for a commit to do so.
func (r *Repo) Upgrade() error {
	if err := r.Prepare(); err != nil {
		return err
	}
	return r.exclusively(r.raise)
}

// raise gives the store the latest format. The caller holds the commit lock.
func (r *Repo) raise() error {
	from := r.Format()
	if from == LatestFormat {
		return nil
	}
	if err := r.writeFormat(); err != nil {
		return err
	}
	slog.Info(fmt.Sprintf("raised %s from store format %d to %d, which older versions of tensorfs do not open", r.Dir(), from, LatestFormat))
	return nil
}
