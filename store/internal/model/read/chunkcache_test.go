package read

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/store/internal/storage/object"
)

func chunk(n byte) object.Piece { return object.Piece{ID: object.ID{n}, Size: 4} }

// counting returns a loader that gives chunk n the bytes n, n+1, and so on.
func counting(loads *atomic.Int32) chunkLoader {
	return func(dst []byte, chunk object.Piece) error {
		loads.Add(1)
		for i := range dst {
			dst[i] = chunk.ID[0] + byte(i)
		}
		return nil
	}
}

func read(c *chunkCache, p []byte, chunk object.Piece, offset int64, load chunkLoader, admit bool) bool {
	loan, ok := c.lend(chunk, offset, len(p), load, admit)
	if ok {
		loan.moveTo(p)
	}
	return ok
}

func TestAChunkIsDecodedOnceAndLeavesWhenRead(t *testing.T) {
	var loads atomic.Int32
	c, load, p := newChunkCache(1), counting(&loads), make([]byte, 2)
	for _, offset := range []byte{2, 0} {
		if !read(c, p, chunk(10), int64(offset), load, true) || p[0] != 10+offset || p[1] != 11+offset {
			t.Fatalf("at %d: %v", offset, p)
		}
	}
	if read(c, p, chunk(10), 0, load, false) || loads.Load() != 1 {
		t.Errorf("the chunk stayed, or was decoded %d times", loads.Load())
	}
	if !read(c, p, chunk(20), 0, load, true) || p[0] != 20 {
		t.Errorf("its buffer does not serve the next: %v", p)
	}
}

func TestAReaderSharesTheDecodeThatWasStartedForIt(t *testing.T) {
	var loads atomic.Int32
	c, load, p := newChunkCache(1), counting(&loads), make([]byte, 4)
	c.prefetch(chunk(10), load)
	c.prefetch(chunk(10), load)
	if !read(c, p, chunk(10), 0, load, false) || p[3] != 13 || loads.Load() != 1 {
		t.Errorf("%v after %d decodes", p, loads.Load())
	}
}

func TestAFailedDecodeIsNeitherServedNorKept(t *testing.T) {
	var loads atomic.Int32
	c, p := newChunkCache(1), make([]byte, 2)
	if read(c, p, chunk(10), 0, func([]byte, object.Piece) error { return errors.New("damaged") }, true) {
		t.Error("served")
	}
	if !read(c, p, chunk(10), 0, counting(&loads), true) || p[0] != 10 {
		t.Errorf("after healing: %v", p)
	}
}

func TestALentBufferIsNotReused(t *testing.T) {
	var loads atomic.Int32
	c, load, p := newChunkCache(1), counting(&loads), make([]byte, 4)
	loan, _ := c.lend(chunk(10), 0, 4, load, true)
	if read(c, p, chunk(20), 0, load, true) || loan.Data[0] != 10 {
		t.Errorf("another chunk took the buffer: %v", loan.Data)
	}
	loan.Return()
	if !read(c, p, chunk(20), 0, load, true) || p[0] != 20 {
		t.Errorf("the returned buffer does not serve the next: %v", p)
	}
}

func TestDecodingAheadLeavesRoomAndEvictsOnlyAbandonedChunks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int32
		c, load, p := newChunkCache(3), counting(&loads), make([]byte, 1)
		held := func(n byte) bool { return read(c, p, chunk(n), 0, load, false) }
		for _, n := range []byte{10, 20, 30} {
			c.prefetch(chunk(n), load)
			synctest.Wait()
		}
		if !read(c, p, chunk(40), 0, load, true) || !held(10) || !held(20) || held(30) {
			t.Error("a chunk gave way before its reader came")
		}
		time.Sleep(maxIdle)
		c.prefetch(chunk(30), load)
		if !held(30) || held(10) {
			t.Error("an abandoned chunk stayed")
		}
	})
}
