package add

import (
	"context"
	"crypto/md5"
	"encoding/hex"
	"hash"
	"io"
	"slices"
	"sync"

	"github.com/restic/chunker"
	"github.com/zeebo/blake3"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/pipeline"
)

// Input is a tree to store. It need not lie in a directory. Only Entries and Files must be set.
type Input struct {
	// Entries are sorted by path. Their files have no IDs yet.
	Entries object.Snapshot
	Files   format.Dir
	// Parts says, by path, where the tensors are. Other files are plain bytes.
	Parts map[string]format.Part
	// Base is the model to store deltas against. Without one, each tensor finds its own.
	Base *read.Listing
	// Earlier is a tree whose entries are kept where Entries has no such path.
	Earlier *read.Listing
	// Advance is told the size of each chunk that is done.
	Advance func(bytes int64)
	// OnChunk is told where each chunk lies. file counts the files among Entries.
	OnChunk func(file int, offset int64, chunk object.Piece)
	// OnDamage is told of a wrong md5sum in Parts, and stops the work if it returns an error.
	OnDamage func(*format.Damage) error
}

// Store puts all of input into a batch. The version that it returns has no counter yet.
func Store(ctx context.Context, b *batch.Batch, input Input) (journal.Version, error) {
	snapshot, cuts, err := Cut(ctx, b, input)
	if err != nil {
		return journal.Version{}, err
	}
	if input.Earlier != nil {
		snapshot, cuts = withEarlier(input.Earlier, snapshot, cuts)
	}
	return PutListing(b, snapshot, object.Layout{Files: cuts})
}

// Cut puts only the bytes of input's files into a batch. It returns the entries with their IDs, and how each file was cut.
func Cut(ctx context.Context, b *batch.Batch, input Input) (object.Snapshot, []object.FileLayout, error) {
	s := &stream{Input: input, batch: b, bases: newBaseFinder(b, input.Base), queue: pipeline.New(ctx), whole: blake3.New()}
	s.queued.counts = map[uint64]int{}
	snapshot := slices.Clone(input.Entries)
	var files []*object.Entry
	for i := range snapshot {
		if snapshot[i].IsFile() {
			files = append(files, &snapshot[i])
		}
	}
	s.cuts = make([]object.FileLayout, len(files))
	var err error
	for _, i := range s.inTurn(files) {
		if err = s.file(files[i], i); err != nil {
			break
		}
	}
	if queueErr := s.queue.Wait(); queueErr != nil {
		err = queueErr
	}
	return snapshot, s.cuts, err
}

// PutListing puts a snapshot into a batch, and its layout, which need not name it yet.
func PutListing(b *batch.Batch, snapshot object.Snapshot, layout object.Layout) (version journal.Version, err error) {
	version.Files = len(layout.Files)
	for _, entry := range snapshot {
		version.Size += entry.Size
	}
	for _, cut := range layout.Files {
		version.Tensors += len(cut.Tensors)
	}
	if version.Snapshot, err = b.PutObject(object.KindSnapshot, snapshot.Encode(), nil); err != nil {
		return journal.Version{}, err
	}
	layout.Snapshot = version.Snapshot
	version.Layout, err = b.PutObject(object.KindLayout, layout.Encode(), nil)
	return version, err
}

// stream passes files into a batch. One goroutine reads, all cores hash and
// encode chunks, and one more hashes whole files in order.
type stream struct {
	Input
	batch   *batch.Batch
	bases   *baseFinder
	queue   *pipeline.Queue
	chunker *chunker.Chunker
	queued  queuedSketches

	// The rest belongs to the queue's finishing steps.
	cuts   []object.FileLayout
	number int // of the file
	whole  *blake3.Hasher
	md5    hash.Hash
	spans  []object.Piece
	span   object.Span
	offset int64
}

// inTurn returns the numbers of files, with sources before what is made from them.
func (input Input) inTurn(files []*object.Entry) []int {
	order, turns := make([]int, len(files)), make([]int, len(files))
	for i, entry := range files {
		part := input.Parts[entry.Path]
		order[i], turns[i] = i, relative.Turn(part.Format, part.Tensors)
	}
	slices.SortStableFunc(order, func(a, b int) int { return turns[a] - turns[b] })
	return order
}

// file queues the file with the given number, and at its end fills in entry's ID.
func (s *stream) file(entry *object.Entry, number int) error {
	f, err := s.Files.Open(entry.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	part := s.Parts[entry.Path]
	_ = s.queue.Then(func() error { s.startFile(number, part); return nil }) // the next step reports any error
	var offset int64
	for _, payload := range payloads(part, f.Size()) {
		if err := s.gap(io.NewSectionReader(f, offset, payload.Offset-offset)); err != nil {
			return err
		}
		if err := s.tensor(f, entry.Path, payload); err != nil {
			return err
		}
		offset = payload.Offset + payload.Size
	}
	if err := s.gap(io.NewSectionReader(f, offset, f.Size()-offset)); err != nil {
		return err
	}
	return s.queue.Then(func() error { return s.endFile(entry, part) })
}

func (s *stream) startFile(number int, part format.Part) {
	s.number = number
	if part.MD5 != "" {
		s.md5 = md5.New()
	}
}

func (s *stream) endFile(entry *object.Entry, part format.Part) error {
	entry.ID = object.ID(s.whole.Sum(nil))
	s.cuts[s.number] = object.FileLayout{Spans: s.spans, Format: part.Format, Tensors: tensor.WithinFile(part.Tensors, entry.Size)}
	digest := s.md5
	s.spans, s.md5 = nil, nil
	s.whole.Reset()
	s.offset = 0
	if digest == nil {
		return nil
	}
	if sum := hex.EncodeToString(digest.Sum(nil)); sum != part.MD5 {
		return s.OnDamage(format.Damaged(entry.Path, "has the wrong md5sum (%s; its manifest expects %.40q)", sum, part.MD5))
	}
	return nil
}

func (s *stream) tensor(f io.ReaderAt, path string, payload format.Tensor) error {
	t := newTensor{Tensor: payload, file: path, nth: s.bases.count(payload)}
	// Two chunks are read ahead, as a cast to a narrower type has the values of both in its first.
	var ahead [2]*[]byte
	for i := range ahead {
		var err error
		if ahead[i], err = readChunk(f, payload, i); err != nil {
			return err
		}
	}
	t.described = relative.DescribeWith(payload, *ahead[0])
	t.keys = relative.KeysOf(t.described, *ahead[0], *ahead[1])
	if err := s.await(t.keys.OfSources(), t.keys.Own()); err != nil {
		return err
	}
	// The search is made only if some chunk turns out to be new.
	var search sync.Once
	var found relative.Relative
	var searchErr error
	for i := 0; len(*ahead[0]) > 0; i++ {
		raw := *ahead[0]
		findSimilar := func() (pack.Delta, error) {
			search.Do(func() { found, searchErr = s.bases.find(s.Files, t, i, raw) })
			return found.Delta(i, len(raw)), searchErr
		}
		if err := s.chunk(ahead[0], t.described.Hint, int64(i)*object.ChunkSize, findSimilar); err != nil {
			return err
		}
		next, err := readChunk(f, payload, i+len(ahead))
		if err != nil {
			return err
		}
		ahead = [2]*[]byte{ahead[1], next}
	}
	return s.endSpan(t.keys.Own())
}

// readChunk returns a buffer that is empty past the tensor's end.
func readChunk(f io.ReaderAt, t format.Tensor, i int) (*[]byte, error) {
	start := int64(i) * object.ChunkSize
	if start >= t.Size {
		return new([]byte), nil
	}
	space := bufpool.Borrow(int(min(object.ChunkSize, t.Size-start)))
	if n, err := f.ReadAt(*space, t.Offset+start); n < len(*space) {
		return nil, err
	}
	return space, nil
}

// await lets the queue finish if it still has a span with one of the wanted keys. The next span has the keys own.
func (s *stream) await(wanted, own []uint64) error {
	inQueue := s.queued.hasAny(wanted)
	s.queued.add(own)
	if !inQueue {
		return nil
	}
	return s.queue.Drain()
}

// chunk takes over the buffer space.
func (s *stream) chunk(space *[]byte, hint codec.Hint, offset int64, findSimilar func() (pack.Delta, error)) error {
	raw := *space
	piece := object.Piece{Size: int64(len(raw))}
	put := func() (err error) {
		piece.ID, err = s.batch.PutTensorChunk(raw, hint, offset, findSimilar)
		return err
	}
	return s.queue.Add(piece.Size, put, func() error {
		defer bufpool.Return(space)
		s.whole.Write(raw)
		if s.md5 != nil {
			s.md5.Write(raw)
		}
		s.span = append(s.span, piece)
		if s.OnChunk != nil {
			s.OnChunk(s.number, s.offset, piece)
		}
		s.offset += piece.Size
		if s.Advance != nil {
			s.Advance(piece.Size)
		}
		return nil
	})
}

func (s *stream) endSpan(sketch []uint64) error {
	return s.queue.Then(func() error {
		defer s.queued.remove(sketch)
		if len(s.span) == 0 {
			return nil
		}
		id, err := s.batch.PutObject(object.KindSpan, s.span.Encode(), sketch)
		s.spans = append(s.spans, object.Piece{ID: id, Size: object.NewPieces(s.span).Size()})
		s.span = nil
		return err
	})
}
