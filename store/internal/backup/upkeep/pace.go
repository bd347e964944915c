package upkeep

import (
	"context"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/sys/disk"
)

// rest follows each piece of the work in the background while a reader needs the line to the backup.
const rest = time.Second

type pace struct {
	moved atomic.Int64
	// isUrgent is set while the store is far beyond its limit.
	isUrgent atomic.Bool
}

// makeWay follows the moving of n bytes. It slows the work down, and never stops it.
func (w *writer) makeWay(ctx context.Context, n int) {
	moved := w.pace.moved.Add(int64(n))
	endsPiece := moved/link.PieceSize != (moved-int64(n))/link.PieceSize
	if !w.inBackground || !endsPiece || w.pace.isUrgent.Load() {
		return
	}
	for start := time.Now(); time.Since(start) < rest && ctx.Err() == nil && w.repo.IsFetching(); {
		time.Sleep(rest / 20)
	}
}

// pacedReader reads a pack for an upload, and remembers a failure of the local disk.
type pacedReader struct {
	ctx     context.Context
	giveUp  func()
	writer  *writer
	file    *disk.File
	failure atomic.Pointer[error]
}

func (r *pacedReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.file.ReadAt(p, offset)
	if err != nil {
		r.failure.Store(&err)
		r.giveUp() // another try would meet the same bad sector
	}
	r.writer.makeWay(r.ctx, n)
	return n, err
}
