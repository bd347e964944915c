package read

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/store/internal/storage/object"
)

// counter makes requests for chunks of one file. Chunk n has the bytes n, n+1, and so on.
type counter struct {
	loads  atomic.Int32
	served atomic.Int64
}

func (c *counter) chunk(n byte) request {
	return request{object.Piece{ID: object.ID{n}, Size: 4}, extent{0, 4}, 4, func(dst []byte) error {
		c.loads.Add(1)
		for i := range dst {
			dst[i] = n + byte(i)
		}
		return nil
	}, &c.served}
}

func read(c *chunkCache, p []byte, r request, offset int64, admit bool) bool {
	loan, ok := c.lend(r, extent{offset, offset + int64(len(p))}, admit)
	if ok {
		loan.moveTo(p)
	}
	return ok
}

func TestAChunkIsDecodedOnceAndLeavesWhenRead(t *testing.T) {
	var file counter
	c, p := newChunkCache(1), make([]byte, 2)
	for _, offset := range []byte{2, 0} {
		if !read(c, p, file.chunk(10), int64(offset), true) || p[0] != 10+offset || p[1] != 11+offset {
			t.Fatalf("at %d: %v", offset, p)
		}
	}
	if read(c, p, file.chunk(10), 0, false) || file.loads.Load() != 1 {
		t.Errorf("the chunk stayed, or was decoded %d times", file.loads.Load())
	}
	if !read(c, p, file.chunk(20), 0, true) || p[0] != 20 {
		t.Errorf("its buffer does not serve the next: %v", p)
	}
}

func TestAReaderSharesTheDecodeThatWasStartedForIt(t *testing.T) {
	var file counter
	c, p := newChunkCache(1), make([]byte, 4)
	c.prefetch(file.chunk(10))
	c.prefetch(file.chunk(10))
	if !read(c, p, file.chunk(10), 0, false) || p[3] != 13 || file.loads.Load() != 1 {
		t.Errorf("%v after %d decodes", p, file.loads.Load())
	}
}

func TestAFailedDecodeIsNeitherServedNorKept(t *testing.T) {
	var file counter
	c, p := newChunkCache(1), make([]byte, 2)
	damaged := file.chunk(10)
	damaged.load = func([]byte) error { return errors.New("damaged") }
	if read(c, p, damaged, 0, true) {
		t.Error("served")
	}
	if !read(c, p, file.chunk(10), 0, true) || p[0] != 10 {
		t.Errorf("after healing: %v", p)
	}
}

func TestALentBufferIsNotReused(t *testing.T) {
	var file counter
	c, p := newChunkCache(1), make([]byte, 4)
	loan, _ := c.lend(file.chunk(10), extent{0, 4}, true)
	if read(c, p, file.chunk(20), 0, true) || loan.Data[0] != 10 {
		t.Errorf("another chunk took the buffer: %v", loan.Data)
	}
	loan.Return()
	if !read(c, p, file.chunk(20), 0, true) || p[0] != 20 {
		t.Errorf("the returned buffer does not serve the next: %v", p)
	}
}

func TestDecodingAheadLeavesRoomAndEvictsOnlyAbandonedChunks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var file counter
		c, p := newChunkCache(3), make([]byte, 1)
		held := func(n byte) bool { return read(c, p, file.chunk(n), 0, false) }
		for _, n := range []byte{10, 20, 30} {
			c.prefetch(file.chunk(n))
			synctest.Wait()
		}
		if !read(c, p, file.chunk(40), 0, true) || !held(10) || !held(20) || held(30) {
			t.Error("a chunk gave way before its reader came")
		}
		time.Sleep(maxIdle)
		c.prefetch(file.chunk(30))
		if !held(30) || held(10) {
			t.Error("an abandoned chunk stayed")
		}
	})
}

func TestAChunkIsAbandonedOnceItsFileHasMovedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var file, other counter
		c, p := newChunkCache(3), make([]byte, 1)
		read(c, p, file.chunk(10), 0, true)
		c.prefetch(other.chunk(20))
		file.served.Add(maxPassedIfBegun + 1)
		other.served.Add(maxPassedIfBegun + 1)
		for _, n := range []byte{30, 40} {
			synctest.Wait()
			c.prefetch(other.chunk(n))
		}
		for n, want := range map[byte]bool{10: false, 20: true, 30: true, 40: false} {
			if held := read(c, p, other.chunk(n), 0, false); held != want {
				t.Errorf("chunk %d is held: %v", n, held)
			}
		}
	})
}
