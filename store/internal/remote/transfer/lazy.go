package transfer

import (
	"errors"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/retry"
)

// outagePause is how long after a failed request reads fail at once, as the
// kernel asks several times before it gives up.
const outagePause = time.Second

type outage struct {
	err error
	at  time.Time
}

// lazyObjects is the read.Objects of a remote. It fetches them when they are read.
type lazyObjects struct {
	*Attachment
	cache *fetchCache // nil where the store cannot be written
	// failedRead is apart from Attachment.down, as reads may work while listings do not.
	failedRead atomic.Pointer[outage]
}

func (l *lazyObjects) Load(key object.Key) ([]byte, error) { return l.loadAnyCopy(nil, key) }

// ReadFrames fetches a whole chunk, since only that can be checked against its ID.
func (l *lazyObjects) ReadFrames(dst []byte, chunk object.Piece, first int, _ bool) error {
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	key := object.ChunkKey(chunk.ID)
	raw, err := l.loadAnyCopy(*space, key)
	if err != nil {
		return err
	}
	if int64(len(raw)) != chunk.Size {
		return chunks.Damaged(key, errors.New("it has another size than its span says"))
	}
	copy(dst, raw[first*codec.FrameSize:])
	return nil
}

// Pin has nothing to do: no gc of this store touches the remote.
func (*lazyObjects) Pin(object.Key) (func(), error) { return func() {}, nil }

func (l *lazyObjects) loadAnyCopy(dst []byte, key object.Key) (raw []byte, err error) {
	err = l.RetryOtherCopies(l.ctx, func() error {
		raw, err = l.load(dst, key, state.AnyDepth)
		return err
	})
	return raw, err
}

// load appends an object to dst: from the store, the cache or the remote, and checked against its ID.
func (l *lazyObjects) load(dst []byte, key object.Key, depth uint8) ([]byte, error) {
	if raw, err := l.local.Reader().LoadChecked(dst, key); err == nil {
		return raw, nil
	}
	at, err := l.Locate(key, depth)
	if err != nil {
		return nil, l.Failure(err)
	}
	loadBase := func(dst []byte, key object.Key) ([]byte, error) { return l.load(dst, key, at.Depth) }
	encoded := bufpool.Borrow(int(at.Length))
	defer bufpool.Return(encoded)
	nameInCache := key.ID.String() + "-" + at.Pack.String()[:8]
	if l.cache != nil && l.cache.get(nameInCache, *encoded) {
		if raw, err := chunks.Decode(dst, key, at, *encoded, loadBase); !errors.Is(err, chunks.ErrDamaged) {
			return raw, err
		}
	}
	if err := l.download(*encoded, key, at); err != nil {
		return nil, err
	}
	raw, err := chunks.Decode(dst, key, at, *encoded, loadBase)
	if err != nil {
		return nil, l.Failure(state.AsBadPack(at.Location, err))
	}
	if l.cache != nil {
		l.cache.put(nameInCache, *encoded)
	}
	return raw, nil
}

func (l *lazyObjects) download(encoded []byte, key object.Key, at chunks.Place) error {
	if failed := l.failedRead.Load(); failed != nil && time.Since(failed.at) < outagePause {
		return failed.err
	}
	err := l.ReadPack(l.ctx, retry.Short, key, at.Pack, encoded, at.Offset)
	l.noteOutcome(err)
	if err != nil && !errors.Is(err, chunks.ErrDamaged) {
		l.failedRead.Store(&outage{err, time.Now()})
	}
	return err
}
