package read

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// Objects gives the bytes of objects, checked: from a store's packs or from a remote's.
type Objects interface {
	Load(key object.Key) ([]byte, error)
	// ReadFrames fills dst with whole frames of a chunk, from frame first on.
	// once says that the caller will not ask for them again.
	ReadFrames(dst []byte, chunk object.Piece, first int, once bool) error
	// Pin keeps a layout or span, and all under it, until unpin is called.
	Pin(key object.Key) (unpin func(), err error)
}

// Reader is the Source of one store or one remote. It caches what it has decoded.
type Reader struct {
	index     tables.Reader
	objects   Objects
	readahead Readahead
	// packs is told which objects will be read next. It is nil for a remote, where a lookup costs nothing beside a request.
	packs *chunks.Cached
	// disk may have warm copies. It and loads are nil for a remote too.
	disk  *disk.Disk
	loads chan Load
	lent  atomic.Int64

	chunks *chunkCache
	spans  *lru.Cache[object.ID, *object.Pieces]
	trees  *treeCache
	// samples has what File.samples has said of whole files.
	samples *lru.Cache[object.ID, []pack.Location]
	public  publicSpans
}

// NewReader reads from objects what index lists.
func NewReader(index tables.Reader, objects Objects, readahead Readahead) *Reader {
	spans, _ := lru.New[object.ID, *object.Pieces](8 * regionSpans) // it fails only for a size below 1
	cache := localPool.newCache()
	if readahead.WholeChunks { // a remote that stalls must not hold everyone's buffers
		cache = newChunkCache(poolSize)
	}
	return &Reader{index: index, objects: objects, readahead: readahead, chunks: cache, spans: spans, trees: newTreeCache(treeBudget)}
}

// Local returns a new Reader of a store's own content.
func Local(r *repo.Repo) *Reader {
	objects := localObjects{r.NewCached(), r}
	reader := NewReader(r.Latest, objects, localReadahead)
	reader.packs, reader.disk, reader.loads = objects.Cached, r.Disk, make(chan Load, maxUnheardLoads)
	reader.samples, _ = lru.New[object.ID, []pack.Location](256) // it fails only for a size below 1
	return reader
}

type localObjects struct {
	*chunks.Cached
	repo *repo.Repo
}

func (l localObjects) Pin(key object.Key) (func(), error) { return l.repo.Pin(key) }

// Tree implements Source.
func (r *Reader) Tree(layout object.ID) (*Tree, error) {
	if tree := r.trees.get(layout); tree != nil {
		return tree, nil
	}
	listing, err := LoadListing(r.objects.Load, layout)
	if chunks.IsLost(err) {
		if held, heldErr := r.index.IsHeld(layout); !held && heldErr == nil {
			return nil, chunks.Collected(object.LayoutKey(layout))
		}
	}
	if err != nil {
		return nil, err
	}
	tree := &Tree{listing, r}
	r.trees.add(tree)
	return tree, nil
}

// SnapshotIDs implements Source.
func (r *Reader) SnapshotIDs(prefix []byte) (ids []object.ID, err error) {
	for entry, err := range r.index.Objects(object.KindSnapshot, prefix) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, entry.Key.ID)
	}
	return ids, nil
}

// TreeOfSnapshot implements Source.
func (r *Reader) TreeOfSnapshot(snapshot object.ID) (*Tree, error) {
	for tree, err := range r.wholeTrees(snapshot) {
		return tree, err
	}
	return nil, chunks.Collected(object.SnapshotKey(snapshot))
}

// wholeTrees yields the trees of a snapshot that gc has left whole.
func (r *Reader) wholeTrees(snapshot object.ID) iter.Seq2[*Tree, error] {
	return func(yield func(*Tree, error) bool) {
		for layout, err := range r.index.Parents(snapshot, object.KindLayout) {
			var tree *Tree
			if err == nil {
				tree, err = r.wholeTree(layout)
			}
			if !errors.Is(err, chunks.ErrNotFound) && !yield(tree, err) {
				return
			}
		}
	}
}

func (r *Reader) wholeTree(layout object.ID) (*Tree, error) {
	unpin, err := r.objects.Pin(object.LayoutKey(layout))
	if err != nil {
		return nil, err
	}
	defer unpin()
	return r.Tree(layout)
}

// OpenObject implements Source.
func (r *Reader) OpenObject(id object.ID) (*File, error) {
	if id == tensor.EmptyID {
		return r.newFile(nil, func() {}), nil
	}
	return r.openObject(id, func(t *Tree) bool { return !t.Private }, r.isPublic)
}

// openObject opens a file of a tree that isShown, or else a span that isOpen.
func (r *Reader) openObject(id object.ID, isShown func(*Tree) bool, isOpen func(span object.ID) (bool, error)) (*File, error) {
	for snapshot, err := range r.index.Parents(id, object.KindSnapshot) {
		if err != nil {
			return nil, err
		}
		for tree, err := range r.wholeTrees(snapshot) {
			if err != nil {
				return nil, err
			}
			if i := slices.IndexFunc(tree.Entries, func(e object.Entry) bool { return e.ID == id }); i >= 0 && isShown(tree) {
				return tree.Open(tree.Entries[i].Path)
			}
		}
	}
	return r.openSpan(id, isOpen)
}

func (r *Reader) openSpan(id object.ID, isOpen func(object.ID) (bool, error)) (*File, error) {
	if _, err := chunks.LocatorOf(r.index)(object.SpanKey(id)); errors.Is(err, chunks.ErrAbsent) {
		return nil, fmt.Errorf("%v is %w", id, chunks.ErrNotFound)
	}
	if open, err := isOpen(id); err != nil {
		return nil, err
	} else if !open {
		return nil, fmt.Errorf("%v is %w", id, chunks.ErrNotFound)
	}
	unpin, err := r.objects.Pin(object.SpanKey(id))
	if err != nil {
		return nil, err
	}
	chunks, err := r.chunksOf(id)
	if err != nil {
		unpin()
		return nil, err
	}
	return r.newFile([]object.Piece{{ID: id, Size: chunks.Size()}}, unpin), nil
}

func (r *Reader) chunksOf(span object.ID) (*object.Pieces, error) {
	if chunks, ok := r.spans.Get(span); ok {
		return chunks, nil
	}
	list, err := chunks.Loader(r.objects.Load).Span(span)
	if err != nil {
		return nil, err
	}
	chunks := object.NewPieces(list)
	r.spans.Add(span, chunks)
	return chunks, nil
}
