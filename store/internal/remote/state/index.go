package state

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

const (
	// indexFile has a number, as an index that an earlier tensorfs has filled lacks some tables.
	indexFile = "mirror-3.db"
	cacheDir  = "/cache"
)

// Index is the remote index: what a remote holds, mostly in the same tables as a
// store's index. It is a cache: nothing is lost with it.
type Index struct {
	Client
	// Tables reads the current index.
	Tables tables.Reader
	// ReadsAll makes a sync read even the loose objects that it has from a bundle.
	ReadsAll bool

	local *repo.Repo
	// dir is empty if there is no local store to write to, and the index is then in memory.
	dir     string
	current atomic.Pointer[position]
	// format is the remote's at the last look, or 0 if nothing had been pushed.
	format  atomic.Int64
	raising sync.Mutex

	// failedPacks maps each pack in which a read has met damage to the count of failures then.
	failedPacks sync.Map
	failures    atomic.Int64

	// syncing has an element while a sync runs. That guards the rest.
	syncing chan struct{}
	// searched has the packs for whose objects a sync has looked elsewhere.
	searched map[pack.Name]bool
	// When the last sync began, the last that listed every record, and when the last failed.
	synced, listedAll, failedAt time.Time
	failure                     error
	noWait                      bool
}

// position is the tables of an Index, and their state at the last look.
type position struct {
	index *tables.Index
	tables.State
}

func newIndex(remote Remote) *Index {
	idx := &Index{Client: Client{remote}, syncing: make(chan struct{}, 1), searched: map[pack.Name]bool{}}
	idx.Tables = tables.Following(func() (*tables.Index, error) { return idx.index(), nil })
	return idx
}

// InMemory returns an empty index that no other process can change.
func InMemory(remote Remote) (*Index, error) {
	idx := newIndex(remote)
	return idx, idx.reset()
}

// Open returns the index that a store keeps of a remote. It creates the store if need be.
func Open(local *repo.Repo, remote Remote) (*Index, error) {
	idx := newIndex(remote)
	idx.local, idx.dir = local, repo.RemotesDir+"/"+object.ID(blake3.Sum256([]byte(remote.String()))).Short()
	err := local.Prepare()
	if err == nil {
		err = idx.use(idx.indexOnDisk(), func(*tables.State) {})
	}
	if tables.IsUnusable(err) {
		err = idx.reset()
	}
	if disk.IsReadOnly(err) || disk.IsFull(err) || errors.Is(err, tables.ErrUnwritable) {
		idx.dir = ""
		err = idx.reset()
	}
	return idx, err
}

func (idx *Index) indexOnDisk() *tables.Index {
	return tables.Open(&disk.Disk{Root: idx.local.Disk.Path(idx.dir)}, indexFile).Until(idx.local.Context())
}

// StopWaiting is for a mount, whose lookups sync: from now on a sync fails rather than wait for another process.
func (idx *Index) StopWaiting() {
	idx.noWait = true
	at := idx.current.Load()
	idx.current.Store(&position{at.index.Briefly(), at.State})
}

// State changes whenever the index has.
func (idx *Index) State() (tables.State, error) { return idx.current.Load().State, nil }

func (idx *Index) index() *tables.Index { return idx.current.Load().index }

// CacheDir is a directory of the store for fetched objects, or "" if it cannot be written.
func (idx *Index) CacheDir() string {
	if idx.dir == "" {
		return ""
	}
	return idx.dir + cacheDir
}

// use makes x the index. Changing its state also shows that it can be written.
func (idx *Index) use(x *tables.Index, change func(*tables.State)) error {
	at := &position{index: x}
	if err := x.ChangeState(func(state *tables.State) {
		change(state)
		at.State = *state
	}); err != nil {
		return err
	}
	idx.current.Store(at)
	return nil
}

// reset empties the index. Its state goes on counting, as caches depend on that.
func (idx *Index) reset() error {
	var next tables.State
	if at := idx.current.Load(); at != nil {
		next = at.State
	}
	next.Applied++
	x, err := idx.emptyIndex()
	if err != nil {
		return err
	}
	if idx.noWait {
		x = x.Briefly()
	}
	return idx.use(x, func(state *tables.State) { *state = next })
}

func (idx *Index) emptyIndex() (*tables.Index, error) {
	if idx.dir == "" {
		return tables.InMemory(nil)
	}
	d := idx.local.Disk
	for _, dir := range []string{repo.RemotesDir, idx.dir, idx.dir + cacheDir} {
		if err := d.Mkdir(dir); err != nil {
			return nil, err
		}
	}
	file := idx.dir + "/" + indexFile
	if err := errors.Join(d.Remove(file), d.Remove(idx.dir+"/mirror.db")); err != nil {
		return nil, err
	}
	return idx.indexOnDisk(), d.Touch(file)
}

// follow takes up what this or another process has applied.
func (idx *Index) follow() error {
	was := idx.current.Load()
	state, err := was.index.State()
	switch {
	case errors.Is(err, tables.ErrMissing):
		return errStale
	case err != nil:
		return err
	case state.Applied < was.Applied: // it has been deleted and made again
		return errStale
	}
	idx.current.Store(&position{was.index, state})
	return nil
}
