package read

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/disk"
)

const (
	// minLoad is the size of the smallest file whose decoding takes long enough to be told of.
	minLoad         = 4 << 20
	maxUnheardLoads = 64
)

// Load says that a mount has served half of a file's bytes since it was opened.
type Load struct {
	tree *Tree
	object.Entry
}

// Loads implements Source.
func (r *Reader) Loads() <-chan Load { return r.loads }

// IsPredicted reports whether most of the file, going by samples, is quantized tensors that are decoded from a source.
func (l Load) IsPredicted() (bool, error) {
	const samples = 32
	file, err := l.tree.Open(l.Path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	predicted := 0
	for i := range int64(samples) {
		offset := l.Size / samples * i
		for chunk, err := range file.chunks(offset, offset+1) {
			var at chunks.Place
			if err == nil {
				at, err = chunks.LocatorOf(file.reader.index)(object.ChunkKey(chunk.ID))
			}
			if err != nil {
				return false, err
			}
			if at.Derivation.To.IsQuantized() {
				predicted++
			}
		}
	}
	return 2*predicted >= samples, nil
}

// Lent returns how many bytes of any file the mount has served.
func (l Load) Lent() int64 { return l.tree.reader.lent.Load() }

// CopyTo writes the file to w, on one core, and leaves its packs out of the page cache.
func (l Load) CopyTo(ctx context.Context, w io.Writer) error {
	file, err := l.tree.Open(l.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	space := bufpool.Borrow(object.ChunkSize)
	defer bufpool.Return(space)
	for chunk, err := range file.locatedChunks(0, l.Size, true, true) {
		raw := (*space)[:chunk.Size]
		if err = errors.Join(err, ctx.Err()); err == nil {
			err = file.reader.objects.ReadFrames(raw, chunk.Piece, 0, true)
		}
		if err == nil {
			_, err = w.Write(raw)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// storedFile is the part of a File that knows which file it is. A nil one does nothing.
type storedFile struct {
	Load
	loaded atomic.Int64
	// copyPath is "" if there is no warm copy.
	copyPath  func() string
	hasFailed atomic.Bool
}

func newStoredFile(l Load) *storedFile {
	s := &storedFile{Load: l}
	s.copyPath = sync.OnceValue(func() string {
		for _, path := range []string{AutoWarmPath(l.ID), WarmPath(l.ID)} {
			if exists, _ := l.tree.reader.disk.Exists(path); exists {
				return path
			}
		}
		return ""
	})
	return s
}

// WarmPath returns where in a store the copy of a file lies that a user has asked for.
func WarmPath(file object.ID) string { return repo.WarmDir + "/" + file.String() }

// AutoWarmPath is WarmPath for an automatic copy.
func AutoWarmPath(file object.ID) string { return repo.AutoWarmDir + "/" + file.String() }

func (s *storedFile) countLoaded(n int) {
	if s == nil {
		return
	}
	s.tree.reader.lent.Add(int64(n))
	if loaded := s.loaded.Add(int64(n)); s.Size >= minLoad && loaded >= s.Size/2 && loaded-int64(n) < s.Size/2 {
		select {
		case s.tree.reader.loads <- s.Load:
		default:
		}
	}
}

// readCopy fills dst with frames of a chunk if a warm copy has it. It goes by the chunk's hash, so nothing rests on the copy.
func (s *storedFile) readCopy(dst []byte, chunk placedChunk, frames extent) bool {
	if s == nil || chunk.Size <= chunks.SmallRead || s.hasFailed.Load() || s.copyPath() == "" {
		return false
	}
	file, err := s.tree.reader.disk.Open(s.copyPath())
	if err != nil {
		return false
	}
	defer file.Close()
	space := bufpool.Borrow(int(chunk.Size) + disk.Slack)
	defer bufpool.Return(space)
	raw, err := file.ReadOnce(*space, chunk.start, int(chunk.Size))
	if err == nil && object.KeyOf(object.KindChunk, raw).ID == chunk.ID {
		copy(dst, raw[frames.start:])
		return true
	}
	// The other kind is for verify to report.
	if !s.hasFailed.Swap(true) && s.copyPath() == AutoWarmPath(s.ID) {
		slog.Warn("an automatic warm copy is damaged, so it is dropped", "copy", AutoWarmPath(s.ID))
		_ = s.tree.reader.disk.Remove(AutoWarmPath(s.ID)) // or the next load finds the same
	}
	return false
}
