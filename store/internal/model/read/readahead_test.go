package read

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

const (
	mebibyte = 1 << 20
	// window is what the kernel asks for at a time.
	window = 128 << 10
)

// madeUp is the Objects of a file of any size, each of whose words holds its own offset.
type madeUp struct {
	Objects
	reader  *Reader
	spans   []object.Piece
	starts  []int64
	decoded atomic.Int64
}

func idAt(offset int64) (id object.ID) {
	binary.LittleEndian.PutUint64(id[:], uint64(offset))
	return id
}

func newMadeUp(sizes ...int64) *madeUp {
	m := &madeUp{starts: []int64{0}}
	m.reader = NewReader(tables.Reader{}, m, Readahead{Ahead: 16 * mebibyte})
	m.reader.chunks = newChunkCache(poolSize)
	for i, size := range sizes {
		var chunks []object.Piece
		for at := int64(0); at < size; at += object.ChunkSize {
			chunks = append(chunks, object.Piece{ID: idAt(m.starts[i] + at), Size: min(size-at, object.ChunkSize)})
		}
		m.reader.spans.Add(idAt(m.starts[i]), object.NewPieces(chunks))
		m.spans, m.starts = append(m.spans, object.Piece{ID: idAt(m.starts[i]), Size: size}), append(m.starts, m.starts[i]+size)
	}
	return m
}

func (m *madeUp) ReadFrames(dst []byte, chunk object.Piece, first int, _ bool) error {
	m.decoded.Add(int64(len(dst)))
	start := binary.LittleEndian.Uint64(chunk.ID[:]) + uint64(first*codec.FrameSize)
	for i := 0; i < len(dst); i += 512 {
		binary.LittleEndian.PutUint64(dst[i:], start+uint64(i))
	}
	return nil
}

func (m *madeUp) open() *File { return m.reader.newFile(m.spans, func() {}) }

// ask reads a range as the kernel does, and returns how much was decoded while it waited or afterwards.
func (m *madeUp) ask(t *testing.T, f *File, from, to int64) int64 {
	before, p := m.decoded.Load(), make([]byte, window)
	for ; from < to; from += window {
		parts, done, err := f.LendAt(p[:min(window, to-from)], from)
		if err != nil {
			t.Fatal(err)
		}
		for got, i := slices.Concat(parts...), 0; i < len(got); i += 512 {
			if word := int64(binary.LittleEndian.Uint64(got[i:])); word != from+int64(i) {
				t.Fatalf("offset %d has the bytes of %d", from+int64(i), word)
			}
		}
		done()
		synctest.Wait()
	}
	return m.decoded.Load() - before
}

func TestAHeaderOrOneTensorDecodesLittleElse(t *testing.T) {
	const header, tensor = 64 << 10, 100 * mebibyte
	synctest.Test(t, func(t *testing.T) {
		// Under root's mount the kernel itself reads so far beyond.
		for _, c := range []struct{ span, beyond, mostMore int64 }{
			{0, 0, 0}, {77, 0, 0}, {0, 4 * mebibyte, 16 * mebibyte}, {77, 8 * mebibyte, 16 * mebibyte},
		} {
			m := newMadeUp(append([]int64{header}, slices.Repeat([]int64{tensor}, 200)...)...)
			from, to := m.starts[c.span], m.starts[c.span+1]
			if more := m.ask(t, m.open(), from, to+c.beyond) - (to - from); more > c.mostMore+window {
				t.Errorf("%+v: %d more bytes were decoded", c, more)
			}
		}
	})
}

func TestALoaderThatFirstTouchesEachTensorFindsItsBytesDecoded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMadeUp(slices.Repeat([]int64{3*mebibyte + 300<<10}, 40)...)
		f, size := m.open(), m.starts[40]
		defer f.Close()
		for i, start := range m.starts[1:40] {
			decoded := m.decoded.Load()
			m.ask(t, f, start-window/2, start+window/2)
			if isLast := i > 38-hopsAhead; isLast && m.decoded.Load() > decoded {
				t.Errorf("the window of tensor %d was not decoded ahead", i+1)
			}
		}
		if decoded := m.decoded.Load(); decoded > 40*3*window {
			t.Errorf("touching each tensor decodes %d bytes", decoded)
		}
		m.ask(t, f, 0, window/2)
		for i := range 39 {
			m.ask(t, f, m.starts[i]+window/2, m.starts[i+1]-window/2)
		}
		m.ask(t, f, m.starts[39]+window/2, size)
		if decoded := m.decoded.Load(); decoded > size+size/32 || len(m.reader.chunks.entries) > 2 {
			t.Errorf("%d bytes were decoded for %d, and %d chunks are left", decoded, size, len(m.reader.chunks.entries))
		}
	})
}

func TestRanksThatEachReadASliceShareTheWork(t *testing.T) {
	const tensors, ranks, slice = 8, 4, 5 * mebibyte / 2
	synctest.Test(t, func(t *testing.T) {
		m := newMadeUp(slices.Repeat([]int64{ranks * slice}, tensors)...)
		files := []*File{m.open(), m.open(), m.open(), m.open()}
		for _, start := range m.starts[:tensors] {
			for at := int64(0); at < slice; at += window {
				for rank, f := range files {
					from := start + int64(rank)*slice + at
					m.ask(t, f, from, from+window)
				}
			}
		}
		if decoded, size := m.decoded.Load(), m.starts[tensors]; decoded > size+size/2 {
			t.Errorf("%d bytes were decoded for %d", decoded, size)
		}
	})
}

func TestWhatTheKernelHasLostIsDecodedAheadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMadeUp(40 * mebibyte)
		f := m.open()
		m.ask(t, f, 0, f.Size())
		if decoded := m.ask(t, f, 0, 8*mebibyte); decoded < 16*mebibyte {
			t.Errorf("a second reading of 8 MiB decodes %d bytes", decoded)
		}
	})
}

func TestAnyMixOfHopsAndStreamsGivesTheRightBytes(t *testing.T) {
	const sector = 512
	synctest.Test(t, func(t *testing.T) {
		random, before := rand.New(rand.NewPCG(1, 1)), scrapBytes.Load()
		for range 20 {
			var sizes []int64
			for range 24 {
				sizes = append(sizes, sector*(1+random.Int64N(8<<random.IntN(11))))
			}
			m := newMadeUp(sizes...)
			f := m.open()
			ask := func(from, to int64) { m.ask(t, f, max(from, 0), min(to, f.Size())) }
			for _, start := range m.starts {
				ask(start&^4095-window/2, start&^4095+window/2)
			}
			for range 60 {
				from := m.starts[random.IntN(len(sizes))] + sector*(random.Int64N(1024)-512)
				ask(from, from+sector*random.Int64N(8<<random.IntN(10)))
			}
			f.Close()
		}
		if left := scrapBytes.Load() - before; left != 0 {
			t.Errorf("closed files keep %d bytes", left)
		}
	})
}
