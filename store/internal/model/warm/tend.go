package warm

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"tensorfs/store/atomicfile"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
)

const (
	// poll is how often the disk's free space is looked at while there are copies, and idlePoll while there are none.
	poll     = 2 * time.Second
	idlePoll = time.Minute
	// A copy is begun once its mount has served nothing for quiet, or else after patience.
	quiet    = 500 * time.Millisecond
	patience = time.Minute
)

// Tend gives a copy to each predicted file that is loaded again within a week, and removes those that are due, until ctx ends.
func Tend(ctx context.Context, r *repo.Repo, loads <-chan read.Load, held Held, log *slog.Logger) {
	a := newAuto(r.Until(ctx))
	a.held = held
	warn := func(err error) {
		if err != nil && ctx.Err() == nil && !disk.IsReadOnly(err) && !disk.IsFull(err) && !errors.Is(err, chunks.ErrNotFound) {
			log.Warn("tending the automatic warm copies failed", "error", err)
		}
	}
	warn(a.repo.SweepStaging()) // a killed mount may have left half a copy
	for {
		_, kept, err := a.trim(0, noneIsDead, false)
		warn(err)
		pause := idlePoll
		if kept > 0 && err == nil {
			pause = poll
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		case load := <-loads:
			warn(a.hear(ctx, load))
		}
	}
}

// hear notes a load, and makes a copy if one is due.
func (a *auto) hear(ctx context.Context, load read.Load) error {
	if a.repo.Backup.IsLimited() { // a copy would push other models off the disk
		return nil
	}
	if isPredicted, err := load.IsPredicted(); !isPredicted {
		return err
	}
	if exists, err := a.repo.Disk.Exists(read.WarmPath(load.ID)); exists || err != nil {
		return err
	}
	all, err := a.list()
	if err != nil {
		return err
	}
	if err := a.noteLoad(load); err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(l loaded) bool { return l.file == load.ID })
	if i < 0 || !all[i].isRecent() || all[i].size > 0 {
		return nil
	}
	if err := a.waitForQuiet(ctx, load); err != nil {
		return err
	}
	// The copies that were used since its last load stay, or files that take turns would push each other out for good.
	if fits, err := a.fits(sizeOf(all[:i])+load.Size, sizeOf(all)); !fits {
		return err
	}
	if _, _, err := a.trim(load.Size, noneIsDead, false); err != nil {
		return err
	}
	return a.write(ctx, load)
}

func (a *auto) noteLoad(load read.Load) error {
	d, path := a.repo.Disk, read.AutoWarmPath(load.ID)+loadedSuffix
	if err := cmp.Or(d.Mkdir(repo.WarmDir), d.Mkdir(repo.AutoWarmDir), d.Touch(path)); err != nil {
		return err
	}
	return d.Renew(path)
}

func (a *auto) waitForQuiet(ctx context.Context, load read.Load) error {
	for start, lent := time.Now(), int64(-1); lent != load.Lent() && time.Since(start) < patience; {
		lent = load.Lent()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(quiet):
		}
		if _, _, err := a.trim(0, noneIsDead, false); err != nil {
			return err
		}
	}
	return nil
}

func (a *auto) write(ctx context.Context, load read.Load) error {
	staging, err := a.repo.NewStaging()
	if err != nil {
		return err
	}
	defer staging.Close()
	return atomicfile.Write(a.repo.Disk, read.AutoWarmPath(load.ID), staging.Dir+"/"+load.ID.String(), func(file *disk.File) error {
		return load.CopyTo(ctx, &copyWriter{auto: a, file: file})
	})
}

// copyWriter keeps a copy out of the page cache, where the model is, and gives up when others need the disk.
type copyWriter struct {
	auto             *auto
	file             *disk.File
	written, flushed int64
}

func (w *copyWriter) Write(p []byte) (int, error) {
	const step = 64 << 20
	n, err := w.file.Write(p)
	if w.written += int64(n); err != nil || w.written-w.flushed < step {
		return n, err
	}
	w.flushed = w.written
	if err := w.file.Sync(); err != nil {
		return n, err
	}
	w.file.DropCache()
	_, kept, err := w.auto.trim(0, noneIsDead, false)
	if err != nil {
		return n, err
	}
	if fits, err := w.auto.fits(kept+w.written, kept+w.written); !fits {
		return n, cmp.Or(err, error(syscall.ENOSPC))
	}
	return n, nil
}
