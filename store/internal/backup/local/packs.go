package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/backup/fetch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/volume"
)

// eachChunk passes what can be found of the chunks under keys, and of their bases.
func eachChunk(r *repo.Repo, keys []object.Key, use func(pack.Location)) error {
	if _, err := r.Refresh(); err != nil {
		return err
	}
	walk := r.NewWalk()
	walk.Err = r.Context().Err
	walk.OnObject = func(entry pack.Entry) {
		if entry.Key.Kind == object.KindChunk {
			use(entry.Location)
		}
	}
	if err := walk.Visit(keys...); !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	return nil
}

// Needs is what must stay of each pack.
type Needs map[pack.Name]Need

// Need is the Whole pack, or else the few small Chunks that its outline must keep. Unrelated models often share a header.
type Need struct {
	Whole  bool
	Chunks []pack.Location
	size   int64
}

// NeedsOf returns what keeps all under keys local. The caller keeps gc away.
func NeedsOf(r *repo.Repo, keys []object.Key) (Needs, error) {
	needs := Needs{}
	return needs, eachChunk(r, keys, func(at pack.Location) {
		need := needs[at.Pack]
		need.Chunks, need.size = append(need.Chunks, at), need.size+at.Length
		if need.Whole = need.size > smallPack; need.Whole {
			need.Chunks = nil
		}
		needs[at.Pack] = need
	})
}

// Share is how many stored bytes something needs, and how many of those only the backup has.
type Share struct {
	Stored, Evicted int64
	// Packs are the evicted ones that it needs.
	Packs []pack.Name
}

// ShareOf measures what is under keys. It asks the backup nothing.
func ShareOf(r *repo.Repo, keys ...object.Key) (share Share, _ error) {
	outlines, isNeeded := map[pack.Name]*pack.Outline{}, map[pack.Name]bool{}
	err := eachChunk(r, keys, func(at pack.Location) {
		outline, isKnown := outlines[at.Pack]
		if !isKnown {
			outline = outlineIfEvicted(r, at.Pack)
			outlines[at.Pack] = outline
		}
		if share.Stored += at.Length; outline == nil || outline.Has(at) {
			return
		}
		if share.Evicted += at.Length; !isNeeded[at.Pack] {
			isNeeded[at.Pack], share.Packs = true, append(share.Packs, at.Pack)
		}
	})
	return share, err
}

// ShareOfModel is ShareOf for a model's tree. In an adopted folder only its weights count, as its other files are plain there.
func ShareOfModel(r *repo.Repo, layout object.ID) (Share, error) {
	tree, err := chunks.Loader(r.NewCached().Load).Layout(layout)
	if errors.Is(err, chunks.ErrDamaged) {
		return Share{}, nil
	} else if err != nil {
		return Share{}, err
	}
	var keys []object.Key
	for _, file := range tree.Files {
		for _, span := range file.Spans {
			if !tree.Private || len(file.Tensors) > 0 {
				keys = append(keys, object.SpanKey(span.ID))
			}
		}
	}
	return ShareOf(r, keys...)
}

// outlineIfEvicted gives an empty one in the place of one that cannot be read.
func outlineIfEvicted(r *repo.Repo, name pack.Name) *pack.Outline {
	if isEvicted, err := pack.IsEvicted(r.Disk, name); !isEvicted && err == nil {
		return nil
	}
	outline, _ := pack.ReadOutline(r.Disk, name)
	return cmp.Or(outline, &pack.Outline{})
}

// Evicted returns all the packs of which the store has only the outline.
func Evicted(r *repo.Repo) (evicted []pack.Name, err error) {
	if hasOutlines, err := r.Disk.Exists(pack.OutlineDir); !hasOutlines {
		return nil, err
	}
	names, err := pack.List(r.Disk)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if isEvicted, err := pack.IsEvicted(r.Disk, name); err != nil {
			return nil, err
		} else if isEvicted {
			evicted = append(evicted, name)
		}
	}
	return evicted, nil
}

// EvictedSize returns their size, but for those whose outlines are damaged.
func EvictedSize(r *repo.Repo) (total int64, _ error) {
	evicted, err := Evicted(r)
	for _, name := range evicted {
		size, _ := pack.SizeOf(r.Disk, name) // verify reports damage, and gc may just have freed it
		total += size
	}
	return total, err
}

// ErrLost occurs when neither the store nor the backup has a pack.
var ErrLost = errors.New("is evicted, and the backup no longer has it")

// Bring fetches evicted packs, and returns their size. It refuses if they do not fit, and goes on after one that is lost.
func Bring(ctx context.Context, r *repo.Repo, packs []pack.Name, report progress.Func) (total int64, err error) {
	sizes := map[pack.Name]int64{}
	for _, name := range packs {
		sizes[name], _ = pack.SizeOf(r.Disk, name) // the fetching finds out
		total += sizes[name]
	}
	if free, disk := volume.Space(r.Dir()); disk > 0 && total+parity.Size(total) > free {
		return 0, fmt.Errorf("%w: %s must come back from the backup, and its disk has %s free", fetch.ErrNotKept, humanize.IBytes(uint64(total)), humanize.IBytes(uint64(free)))
	}
	var mu sync.Mutex
	var lost error
	advance := progress.Counter(report, total)
	downloads, ctx := errgroup.WithContext(ctx)
	downloads.SetLimit(6)
	for _, name := range packs {
		downloads.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			r.Backup.NoteUse(name)
			err := r.Backup.Bring(ctx, name, false)
			mu.Lock()
			defer mu.Unlock()
			if advance(sizes[name]); errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fetch.ErrNotKept) {
				lost, err = fmt.Errorf("%s %w", name.Path(), ErrLost), nil
			}
			return err
		})
	}
	err = downloads.Wait()
	return total, cmp.Or(err, lost)
}
