package replica

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/tables"
)

// cacheDir lies under a mirror's directory.
const cacheDir = "/cache"

// mirror is an index of what a remote holds, in the same tables as a store's.
// It is a cache: nothing is lost with it.
type mirror struct {
	client
	local *repo.Repo
	// dir is empty if the local store cannot be written, and the index is then in memory.
	dir     string
	current atomic.Pointer[position]
	// theirs reads the current index, and locate finds objects in it.
	theirs tables.Reader
	locate blobs.Locator
	// format is the remote's at the last look, or 0 if nothing had been pushed.
	format atomic.Int64

	syncing sync.Mutex
	// When the last sync began, and the last that listed every record.
	synced, listedAll time.Time
	// failed is the last sync that did not succeed.
	failed    outage
	impatient bool
}

// position is a mirror's index and what that was last seen to have applied.
type position struct {
	index *tables.Index
	tables.State
}

type outage struct {
	err error
	at  time.Time
}

func openMirror(local *repo.Repo, remote Remote) (*mirror, error) {
	name := object.ID(blake3.Sum256([]byte(remote.String()))).Short()
	m := &mirror{client: client{remote}, local: local, dir: repo.RemotesDir + "/" + name}
	m.theirs = tables.Following(func() (*tables.Index, error) { return m.current.Load().index, nil })
	m.locate = blobs.LocatorOf(m.theirs)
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

func (m *mirror) indexOnDisk() *tables.Index {
	return tables.Open(&disk.Disk{Root: m.local.Disk.Path(m.dir)}, tables.File).Until(m.local.Context())
}

// stopWaiting is for a mount, whose lookups sync: from now on a sync fails rather than wait for another process.
func (m *mirror) stopWaiting() {
	m.impatient = true
	at := m.current.Load()
	m.current.Store(&position{at.index.Briefly(), at.State})
}

// state changes whenever the index has.
func (m *mirror) state() (tables.State, error) { return m.current.Load().State, nil }

func (m *mirror) remoteExists() bool { return m.format.Load() > 0 }

// use makes x the index. Changing its state also shows that it can be written.
func (m *mirror) use(x *tables.Index, change func(*tables.State)) error {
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
func (m *mirror) reset() error {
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

func (m *mirror) emptyIndex() (*tables.Index, error) {
	if m.dir == "" {
		return tables.InMemory(nil)
	}
	d := m.local.Disk
	for _, dir := range []string{repo.RemotesDir, m.dir, m.dir + cacheDir} {
		if err := d.Mkdir(dir); err != nil {
			return nil, err
		}
	}
	file := m.dir + "/" + tables.File
	if err := d.Remove(file); err != nil {
		return nil, err
	}
	return m.indexOnDisk(), d.Touch(file)
}

// follow takes up what this or another process has applied.
func (m *mirror) follow() error {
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
