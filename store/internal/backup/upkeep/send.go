package upkeep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
)

var (
	// errOutdated occurs when a moment cannot be copied after all, mostly as gc has deleted one of its packs.
	errOutdated    = errors.New("the store has changed")
	errNoSoundCopy = errors.New("differs from the backup's, and its parity cannot tell that it is right: run `tensorfs verify --repair`")
)

// copyPack has the backup hold a pack, its parity and its outline, each read back.
func (w *writer) copyPack(ctx context.Context, name pack.Name) (p ledger.Pack, err error) {
	if isEvicted, err := pack.IsEvicted(w.repo.Disk, name); err != nil {
		return p, err
	} else if isEvicted {
		return w.recount(ctx, name)
	}
	var outline []byte
	if p.Size, err = w.ensure(ctx, name); err == nil {
		outline, err = w.essentials.Outline(w.repo, name)
	}
	if err == nil && outline != nil {
		err = w.place.Put(ctx, name.OutlinePath(), outline)
	}
	if errors.Is(err, fs.ErrNotExist) {
		if exists, statErr := pack.Exists(w.repo.Disk, name); !exists && statErr == nil {
			return p, errOutdated
		}
	}
	return p.WithOutline(outline), err
}

// recount is copyPack for an evicted pack that no state has, as after a takeover or damage to the states.
func (w *writer) recount(ctx context.Context, name pack.Name) (p ledger.Pack, err error) {
	if p.Size = w.ledger.Objects[name.Path()].Size; p.Size == 0 {
		return p, fmt.Errorf("%s %w", name.Path(), local.ErrLost)
	}
	encoded, err := w.repo.Disk.ReadFile(name.OutlinePath())
	if errors.Is(err, fs.ErrNotExist) {
		return p, errOutdated
	} else if err != nil {
		return p, err
	}
	outline, err := pack.DecodeOutline(name, encoded)
	if err != nil {
		return p, nil // a recovery then takes the whole pack
	} else if outline.Size != p.Size {
		return p, fmt.Errorf("%s %w whole", name.Path(), local.ErrLost)
	}
	return p.WithOutline(encoded), w.place.Put(ctx, name.OutlinePath(), encoded)
}

// ensure reads back the backup's copy of a local pack, which it first uploads if need be. It returns the pack's size.
func (w *writer) ensure(ctx context.Context, name pack.Name) (size int64, err error) {
	_, counts := w.ledger.Packs[name]
	_, isListed := w.ledger.Objects[name.Path()]
	size, isSound, err := w.transfer(ctx, name, !counts && !isListed)
	if !isSound && (err == nil || errors.Is(err, link.ErrDiffers)) {
		differs := err != nil
		health, err := w.mend(ctx, name)
		switch {
		case err != nil:
			return 0, err
		case differs && health.Unprotected > 0 && counts: // the backup's may be the better one
			return 0, fmt.Errorf("%s %w", name.Path(), errNoSoundCopy)
		case differs || health.Corrected > 0:
			if size, _, err = w.transfer(ctx, name, true); err != nil {
				return 0, err
			}
		}
	} else if err != nil {
		return 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readBack[name] = time.Now()
	return size, nil
}

// mend corrects a local pack as far as its parity can, and returns how it was.
func (w *writer) mend(ctx context.Context, name pack.Name) (pack.Health, error) {
	scrubber := pack.NewScrubber(w.repo.Disk)
	err := scrubber.Scrub(ctx, name)
	health := scrubber.Found()[name]
	if err != nil || health.Corrected == 0 {
		return health, err
	}
	unlock, err := w.repo.LockToWrite()
	if err != nil {
		return health, err
	}
	defer unlock()
	staging, err := w.repo.NewStaging()
	if err != nil {
		return health, err
	}
	defer staging.Close()
	return health, pack.Mend(w.repo.Disk, staging.Dir, name)
}

// transfer fails with link.ErrDiffers unless the backup has a pack and its parity as the store has them, or
// better. isSound says that the pack there fits its parity.
func (w *writer) transfer(ctx context.Context, name pack.Name, upload bool) (size int64, isSound bool, err error) {
	file, err := w.repo.Disk.Open(name.Path())
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	if size, err = file.Size(); err != nil {
		return 0, false, err
	}
	blocks, err := w.repo.Disk.ReadFile(name.ParityPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, false, err
	}
	sendParity := w.place.Compare
	if upload {
		sendParity = w.place.Put
	}
	// The parity goes first, so that a line that spoils bytes is found out before it replaces a good pack.
	if len(blocks) > 0 {
		if err := sendParity(ctx, name.ParityPath(), blocks); err != nil {
			return 0, false, err
		}
	}
	if upload {
		if err := w.upload(ctx, name, file, size); err != nil {
			return 0, false, err
		}
	}
	isSound, err = w.readBackPack(ctx, name, file, size, blocks)
	return size, isSound && err == nil, err
}

func (w *writer) upload(ctx context.Context, name pack.Name, file *disk.File, size int64) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	source := &pacedReader{ctx: ctx, giveUp: giveUp, writer: w, file: file}
	err := w.place.Upload(ctx, name.Path(), io.NewSectionReader(source, 0, size))
	if failure := source.failure.Load(); err != nil && failure != nil { // it is not the backup's fault
		return fmt.Errorf("%w, so the backup's copy %w", *failure, link.ErrDiffers)
	} else if err != nil {
		return err
	}
	file.DropCache() // nor is it worth more room there than what others read
	w.mu.Lock()
	defer w.mu.Unlock()
	w.result.Copied += size
	return nil
}

// readBackPack goes by the checksums of the parity, and where those fail by the local bytes.
func (w *writer) readBackPack(ctx context.Context, name pack.Name, file *disk.File, size int64, blocks []byte) (isSound bool, err error) {
	var hasFaults atomic.Bool
	err = w.place.ReadBack(ctx, name.Path(), size, func(piece []byte, offset int64) (bool, error) {
		w.makeWay(ctx, len(piece))
		if int64(len(blocks)) == parity.Size(size) && parity.Matches(name, piece, offset, blocks) {
			return true, nil
		}
		hasFaults.Store(true)
		ours := make([]byte, len(piece))
		_, err := file.ReadAt(ours, offset)
		return err == nil && bytes.Equal(piece, ours), nil // mend finds out what an error means
	})
	return !hasFaults.Load(), err
}
