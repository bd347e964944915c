package read

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Objects gives the bytes of objects, checked: from a store's packs or from a remote's.
type Objects interface {
	Load(key object.Key) ([]byte, error)
	// ReadFrames fills dst with whole frames of a chunk, from frame first on.
	// once says that the caller will not ask for them again.
	ReadFrames(dst []byte, chunk object.Piece, first int, once bool) error
	// Lease keeps a layout or span, and all under it, until release is called.
	Lease(key object.Key) (release func(), err error)
}

// Reader is the Source of one store or one remote. It caches what it has decoded.
type Reader struct {
	index   tables.Reader
	objects Objects
	pace    Readahead
	// packs is told which objects will be read next. It is nil for a remote, where a lookup costs nothing beside a request.
	packs *chunks.Cached

	chunks *ChunkCache
	spans  *lru.Cache[object.ID, *object.Pieces]
	trees  *treeCache
	public publicSpans
}

// NewReader reads from objects what index lists.
func NewReader(index tables.Reader, objects Objects, pace Readahead) *Reader {
	spans, _ := lru.New[object.ID, *object.Pieces](8 * regionSpans) // it fails only for a size below 1
	return &Reader{index: index, objects: objects, pace: pace, chunks: newChunkCache(48), spans: spans, trees: newTreeCache(treeBudget)}
}

// Local returns a new shelf of a store's own content.
func Local(r *repo.Repo) *Reader {
	objects := localObjects{r.NewCached(), r}
	shelf := NewReader(r.Latest, objects, localPace)
	shelf.packs = objects.Cached
	return shelf
}

type localObjects struct {
	*chunks.Cached
	repo *repo.Repo
}

func (l localObjects) Lease(key object.Key) (func(), error) { return l.repo.Pin(key) }

// Tree implements Source.
func (s *Reader) Tree(layout object.ID) (*Tree, error) {
	if tree := s.trees.get(layout); tree != nil {
		return tree, nil
	}
	listing, err := LoadListing(s.objects.Load, layout)
	if chunks.IsLost(err) {
		if held, heldErr := s.index.IsHeld(layout); !held && heldErr == nil {
			return nil, chunks.Collected(object.LayoutKey(layout))
		}
	}
	if err != nil {
		return nil, err
	}
	tree := &Tree{listing, s}
	s.trees.add(tree)
	return tree, nil
}

// SnapshotIDs implements Source.
func (s *Reader) SnapshotIDs(prefix []byte) (ids []object.ID, err error) {
	for entry, err := range s.index.Objects(object.KindSnapshot, prefix) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, entry.Key.ID)
	}
	return ids, nil
}

// TreeOfSnapshot implements Source.
func (s *Reader) TreeOfSnapshot(snapshot object.ID) (*Tree, error) {
	for tree, err := range s.wholeTrees(snapshot) {
		return tree, err
	}
	return nil, chunks.Collected(object.SnapshotKey(snapshot))
}

// wholeTrees yields the trees of a snapshot that gc has left whole.
func (s *Reader) wholeTrees(snapshot object.ID) iter.Seq2[*Tree, error] {
	return func(yield func(*Tree, error) bool) {
		for layout, err := range s.index.Parents(snapshot, object.KindLayout) {
			var tree *Tree
			if err == nil {
				tree, err = s.wholeTree(layout)
			}
			if !errors.Is(err, chunks.ErrNotFound) && !yield(tree, err) {
				return
			}
		}
	}
}

func (s *Reader) wholeTree(layout object.ID) (*Tree, error) {
	release, err := s.objects.Lease(object.LayoutKey(layout))
	if err != nil {
		return nil, err
	}
	defer release()
	return s.Tree(layout)
}

// OpenObject implements Source.
func (s *Reader) OpenObject(id object.ID) (*File, error) {
	if id == tensor.EmptyID {
		return s.newFile(nil, func() {}), nil
	}
	for snapshot, err := range s.index.Parents(id, object.KindSnapshot) {
		if err != nil {
			return nil, err
		}
		for tree, err := range s.wholeTrees(snapshot) {
			if err != nil {
				return nil, err
			}
			if i := slices.IndexFunc(tree.Entries, func(e object.Entry) bool { return e.ID == id }); i >= 0 && !stub.IsContent(tree.Entries) {
				return tree.Open(tree.Entries[i].Path)
			}
		}
	}
	return s.openSpan(id)
}

func (s *Reader) openSpan(id object.ID) (*File, error) {
	if _, err := chunks.LocatorOf(s.index)(object.SpanKey(id)); errors.Is(err, chunks.ErrAbsent) {
		return nil, fmt.Errorf("%v is %w", id, chunks.ErrNotFound)
	}
	if public, err := s.isPublic(id); err != nil {
		return nil, err
	} else if !public {
		return nil, fmt.Errorf("%v is %w", id, chunks.ErrNotFound)
	}
	release, err := s.objects.Lease(object.SpanKey(id))
	if err != nil {
		return nil, err
	}
	chunks, err := s.chunksOf(id)
	if err != nil {
		release()
		return nil, err
	}
	return s.newFile([]object.Piece{{ID: id, Size: chunks.Size()}}, release), nil
}

func (s *Reader) chunksOf(span object.ID) (*object.Pieces, error) {
	if chunks, ok := s.spans.Get(span); ok {
		return chunks, nil
	}
	list, err := chunks.Loader(s.objects.Load).Span(span)
	if err != nil {
		return nil, err
	}
	chunks := object.NewPieces(list)
	s.spans.Add(span, chunks)
	return chunks, nil
}
