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
	// indexFile has a number, as an index that an earlier release has filled lacks some tables.
	indexFile = "mirror-3.db"
	cacheDir  = "/cache"
)

// Index is an index of what a remote holds, mostly in the same tables as a
// store's. It is a cache: nothing is lost with it.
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

	// shunned maps each pack in which a read has met damage to the count of failures then.
	shunned  sync.Map
	failures atomic.Int64

	// syncing has an element while a sync runs. That guards the rest.
	syncing chan struct{}
	// sought has the packs for whose objects a sync has looked elsewhere.
	sought map[pack.Name]bool
	// When the last sync began, the last that listed every record, and when the last failed.
	synced, listedAll, failedAt time.Time
	failure                     error
	impatient                   bool
}

// position is a mirror's index and what that was last seen to have applied.
type position struct {
	index *tables.Index
	tables.State
}

func newMirror(remote Remote) *Index {
	m := &Index{Client: Client{remote}, syncing: make(chan struct{}, 1), sought: map[pack.Name]bool{}}
	m.Tables = tables.Following(func() (*tables.Index, error) { return m.index(), nil })
	return m
}

// InMemory returns an empty mirror that no other process can change.
func InMemory(remote Remote) (*Index, error) {
	m := newMirror(remote)
	return m, m.reset()
}

// Open returns the mirror that a store keeps of a remote. It creates the store if need be.
func Open(local *repo.Repo, remote Remote) (*Index, error) {
	m := newMirror(remote)
	m.local, m.dir = local, repo.RemotesDir+"/"+object.ID(blake3.Sum256([]byte(remote.String()))).Short()
	err := local.Prepare()
	if err == nil {
		err = m.use(m.indexOnDisk(), func(*tables.State) {})
	}
	if tables.IsUnusable(err) {
		err = m.reset()
	}
	if disk.IsReadOnly(err) || disk.IsFull(err) || errors.Is(err, tables.ErrUnwritable) {
		m.dir = ""
		err = m.reset()
	}
	return m, err
}

func (m *Index) indexOnDisk() *tables.Index {
	return tables.Open(&disk.Disk{Root: m.local.Disk.Path(m.dir)}, indexFile).Until(m.local.Context())
}

// StopWaiting is for a mount, whose lookups sync: from now on a sync fails rather than wait for another process.
func (m *Index) StopWaiting() {
	m.impatient = true
	at := m.current.Load()
	m.current.Store(&position{at.index.Briefly(), at.State})
}

// State changes whenever the index has.
func (m *Index) State() (tables.State, error) { return m.current.Load().State, nil }

func (m *Index) index() *tables.Index { return m.current.Load().index }

// CacheDir is a directory of the store for fetched objects, or "" if it cannot be written.
func (m *Index) CacheDir() string {
	if m.dir == "" {
		return ""
	}
	return m.dir + cacheDir
}

// use makes x the index. Changing its state also shows that it can be written.
func (m *Index) use(x *tables.Index, change func(*tables.State)) error {
	at := &position{index: x}
	if err := x.ChangeState(func(state *tables.State) {
		change(state)
		at.State = *state
	}); err != nil {
		return err
	}
	m.current.Store(at)
	return nil
}

// reset empties the index. Its state goes on counting, as caches depend on that.
func (m *Index) reset() error {
	var next tables.State
	if at := m.current.Load(); at != nil {
		next = at.State
	}
	next.Applied++
	x, err := m.emptyIndex()
	if err != nil {
		return err
	}
	if m.impatient {
		x = x.Briefly()
	}
	return m.use(x, func(state *tables.State) { *state = next })
}

func (m *Index) emptyIndex() (*tables.Index, error) {
	if m.dir == "" {
		return tables.InMemory(nil)
	}
	d := m.local.Disk
	for _, dir := range []string{repo.RemotesDir, m.dir, m.dir + cacheDir} {
		if err := d.Mkdir(dir); err != nil {
			return nil, err
		}
	}
	file := m.dir + "/" + indexFile
	if err := errors.Join(d.Remove(file), d.Remove(m.dir+"/mirror.db")); err != nil {
		return nil, err
	}
	return m.indexOnDisk(), d.Touch(file)
}

// follow takes up what this or another process has applied.
func (m *Index) follow() error {
	was := m.current.Load()
	state, err := was.index.State()
	switch {
	case errors.Is(err, tables.ErrMissing):
		return errStale
	case err != nil:
		return err
	case state.Applied < was.Applied: // it has been deleted and made again
		return errStale
	}
	m.current.Store(&position{was.index, state})
	return nil
}
