package transfer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/pipeline"
	"tensorfs/store/internal/sys/progress"
)

// keysPerRound bounds a pull's memory.
const keysPerRound = 1 << 15

var errOtherSnapshot = errors.New("it belongs to another snapshot")

// fetcher brings objects from a remote into a batch.
type fetcher struct {
	link
	batch *batch.Batch
	// report covers one round of chunks at a time.
	report progress.Func
	// skipLacking passes over what neither side can give, rather than fail.
	skipLacking bool
	// whole has the layouts that it has made whole, with those that they keep.
	whole map[object.ID]bool

	counting sync.Mutex
	fetched  int64
}

func newFetcher(l link, report progress.Func) *fetcher {
	return &fetcher{link: l, report: report, whole: map[object.ID]bool{}}
}

// fetchItems makes the trees of items whole in the batch.
func (f *fetcher) fetchItems(ctx context.Context, items []tables.Item) error {
	layouts := map[object.ID]object.ID{}
	for _, item := range items {
		for _, layout := range item.Layouts {
			if !f.whole[layout] {
				layouts[layout] = object.ID{}
			}
		}
	}
	return f.fetchTrees(ctx, layouts)
}

// fetchTrees makes layouts whole in the batch. Each maps to the snapshot that it must have, if any.
func (f *fetcher) fetchTrees(ctx context.Context, layouts map[object.ID]object.ID) error {
	layouts = maps.Clone(layouts)
	spans, err := f.fetchOutlines(ctx, layouts)
	if err != nil {
		return err
	}
	load := chunks.Loader(f.batch.Reader().Load)
	var chunks []object.Key
	for _, key := range spans {
		span, err := load.Span(key.ID)
		if f.isFatal(err) {
			return err
		}
		for _, chunk := range span {
			chunks = append(chunks, object.ChunkKey(chunk.ID))
		}
	}
	for round := range slices.Chunk(distinct(chunks), keysPerRound) {
		if err := f.fetch(ctx, round, f.report); err != nil {
			return err
		}
	}
	for layout := range layouts {
		f.whole[layout] = true
	}
	return nil
}

func (f *fetcher) isFatal(err error) bool {
	return err != nil && (!f.skipLacking || !errors.Is(err, chunks.ErrDamaged))
}

// fetchOutlines fetches all of layouts but their chunks, and returns their spans. It adds the layouts that they keep.
func (f *fetcher) fetchOutlines(ctx context.Context, layouts map[object.ID]object.ID) (spans []object.Key, err error) {
	var level, snapshots []object.Key
	for id := range layouts {
		level = append(level, object.LayoutKey(id))
	}
	load := chunks.Loader(f.batch.Reader().Load)
	for len(level) > 0 {
		children, err := f.fetchLayouts(ctx, level, layouts)
		if err != nil {
			return nil, err
		}
		level = nil
		for _, child := range children {
			switch _, isListed := layouts[child.ID]; {
			case child.Kind == object.KindSpan:
				spans = append(spans, child)
			case child.Kind == object.KindSnapshot:
				snapshots = append(snapshots, child)
			case !isListed && !f.whole[child.ID]:
				level, layouts[child.ID] = append(level, child), object.ID{}
			}
		}
	}
	spans = distinct(spans)
	if err := f.fetch(ctx, append(distinct(snapshots), spans...), nil); err != nil {
		return nil, err
	}
	for id := range layouts {
		if _, err := read.LoadListing(load, id); f.isFatal(err) {
			return nil, err
		}
	}
	return spans, nil
}

// fetchLayouts returns their children. snapshots is as for fetchTrees.
func (f *fetcher) fetchLayouts(ctx context.Context, keys []object.Key, snapshots map[object.ID]object.ID) (children []object.Key, err error) {
	if err := f.fetch(ctx, keys, nil); err != nil {
		return nil, err
	}
	load := chunks.Loader(f.batch.Reader().Load)
	for _, key := range keys {
		layout, err := load.Layout(key.ID)
		if f.isFatal(err) {
			return nil, err
		} else if err != nil {
			continue
		}
		if snapshot := snapshots[key.ID]; !snapshot.IsZero() && layout.Snapshot != snapshot {
			return nil, chunks.Damaged(key, errOtherSnapshot)
		}
		children = append(children, layout.Children()...)
	}
	return children, nil
}

func distinct(keys []object.Key) []object.Key {
	seen := map[object.Key]bool{}
	return slices.DeleteFunc(keys, func(key object.Key) bool {
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// fetch stores those of keys that the batch cannot read, bases before their deltas.
func (f *fetcher) fetch(ctx context.Context, keys []object.Key, report progress.Func) error {
	return f.RetryOtherCopies(ctx, func() error { return f.fetchBestCopies(ctx, keys, report) })
}

func (f *fetcher) fetchBestCopies(ctx context.Context, keys []object.Key, report progress.Func) error {
	missing := map[object.Key]pack.Entry{}
	if err := f.findMissing(ctx, keys, state.AnyDepth, missing); err != nil {
		return err
	}
	var total int64
	byDepth := make([][]pack.Entry, chunks.MaxDepth+1)
	for entry := range maps.Values(missing) {
		depth := int(entry.Location.Depth)
		byDepth[depth] = append(byDepth[depth], entry)
		total += entry.Location.Length
	}
	advance := progress.Counter(report, total)
	for _, entries := range byDepth {
		if err := f.fetchEntries(ctx, entries, advance); err != nil {
			return err
		}
	}
	return nil
}

// findMissing adds to missing the remote's copy of each key that the batch cannot read from one shallower
// than depth, and the same for their bases. Like an add, it reads what is held rather than trust the index.
func (f *fetcher) findMissing(ctx context.Context, keys []object.Key, depth uint8, missing map[object.Key]pack.Entry) error {
	ours := f.batch.Reader()
	if depth < state.AnyDepth {
		ours.Locate = ours.Locate.Below(depth)
	}
	bases := make([][]object.Key, depth) // by the depth of their deltas
	queue := pipeline.New(ctx)
	for _, key := range keys {
		var at chunks.Place
		look := func() error {
			if err := ours.Check(key); !errors.Is(err, chunks.ErrDamaged) {
				return err
			}
			found, err := f.Locate(key, depth)
			if errors.Is(err, chunks.ErrDamaged) && f.skipLacking {
				return nil
			} else if err != nil {
				return f.Failure(err)
			}
			at = found
			return nil
		}
		note := func() error {
			if other, isListed := missing[key]; !at.IsZero() && (!isListed || at.Depth < other.Depth) {
				missing[key] = pack.NewEntry(key, at.Location)
				bases[at.Depth] = append(bases[at.Depth], chunks.BasesOf(at.Delta)...)
			}
			return nil
		}
		if queue.Go(look, note) != nil {
			break
		}
	}
	err := queue.Wait()
	for below := uint8(1); below < depth && err == nil; below++ {
		err = f.findMissing(ctx, distinct(bases[below]), below, missing)
	}
	return err
}

func (f *fetcher) fetchEntries(ctx context.Context, entries []pack.Entry, advance func(int64)) error {
	return f.ReadEntries(ctx, entries, func(entry pack.Entry, encoded []byte, damage error) error {
		if damage != nil {
			return damage
		}
		err := f.batch.PutEncoded(entry, encoded)
		if errors.Is(err, chunks.ErrDamaged) {
			return f.Failure(state.AsBadPack(entry.Location, err))
		} else if err != nil {
			return err
		}
		f.counting.Lock()
		defer f.counting.Unlock()
		f.fetched += entry.Location.Length
		advance(entry.Location.Length)
		return nil
	})
}
