package mirror

import (
	"errors"
	"io"
	"slices"
	"time"

	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/upstream"
)

// keepBroken is how long the part of a file that has arrived waits for another request.
const keepBroken = 30 * time.Minute

// fileKey has no commit or path, as those may share a file.
type fileKey struct{ name, etag string }

// transfer is a file on its way from the upstream to the store. The mirror's mu guards what changes in it.
type transfer struct {
	key      fileKey
	size     int64
	download *upstream.Download
	scratch  *holding.Scratch

	arrived int64
	// isWhole is set once all bytes have been found to be right, and err when a try has failed.
	isWhole bool
	err     error
	// changed is closed and replaced when one of those three changes.
	changed chan struct{}
	// wanted has the commits that get the file when it is whole.
	wanted []*upstream.Commit
	// users counts the clients, the download and the mirror's table. jobs counts those that are to store it.
	users, jobs int
	expiry      *time.Timer
}

func (t *transfer) announce() {
	close(t.changed)
	t.changed = make(chan struct{})
}

// join returns the transfer of a file, which it starts or resumes if need be. The caller holds mu, and calls leave.
func (m *Mirror) join(commit *upstream.Commit, file upstream.Entry) (*transfer, error) {
	key := fileKey{commit.Name, file.ETag()}
	t := m.transfers[key]
	if t == nil || t.err != nil {
		if t == nil {
			t = &transfer{key: key, size: file.Size, changed: make(chan struct{})}
		}
		if err := m.start(t, commit, file); err != nil {
			return nil, err
		}
	}
	t.users++
	if !slices.ContainsFunc(t.wanted, func(c *upstream.Commit) bool { return c.ID == commit.ID }) {
		if t.wanted = append(t.wanted, commit); t.isWhole {
			m.enqueue(commit, t)
		}
	}
	return t, nil
}

// room is what a transfer may yet take of the disk: the rest of the scratch file, and as much again in the store.
func (t *transfer) room() int64 { return 2*t.size - t.arrived }

func (m *Mirror) start(t *transfer, commit *upstream.Commit, file upstream.Entry) (err error) {
	need := t.room()
	for _, other := range m.transfers {
		if other.err == nil {
			need += other.room()
		}
	}
	if err := errors.Join(m.ctx.Err(), m.store.CheckRoom(need)); err != nil {
		m.report("cannot fetch", commit.Name, err)
		return err
	}
	if t.scratch == nil {
		if t.scratch, err = m.store.NewScratch(); err != nil {
			return err
		}
		t.download = m.client.Download(m.ctx, commit, file)
		m.transfers[t.key] = t
		t.users++
	} else {
		t.expiry.Stop()
	}
	t.err = nil
	t.users++
	m.metrics.pending.Inc()
	m.running.Go(func() {
		defer m.metrics.pending.Dec()
		err := m.copy(t)
		t.download.Close()
		m.end(t, err)
	})
	return nil
}

func (m *Mirror) copy(t *transfer) error {
	buffer := make([]byte, min(t.size+1, 256<<10))
	for unchecked := 0; ; {
		n, err := t.download.Read(buffer)
		if err == io.EOF { //nolint:errorlint // only the download's own end says that it is right
			return nil
		} else if err != nil {
			return err
		}
		m.metrics.fetched.Add(float64(n))
		// Others write to the disk too.
		if unchecked += n; unchecked >= holding.RoomStep {
			if unchecked, err = 0, m.store.CheckRoom(holding.RoomStep); err != nil {
				return err
			}
		}
		if _, err := t.scratch.Write(buffer[:n]); err != nil {
			return err
		}
		m.mu.Lock()
		t.arrived += int64(n)
		t.announce()
		m.mu.Unlock()
	}
}

func (m *Mirror) end(t *transfer, err error) {
	if err != nil {
		m.report("cannot fetch", t.key.name, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.leave(t)
	t.isWhole, t.err = err == nil, err
	t.announce()
	_, isUpstreams := errors.AsType[*upstream.Error](err)
	switch {
	case err == nil:
		for _, commit := range t.wanted {
			m.enqueue(commit, t)
		}
	case isUpstreams && t.arrived > 0:
		t.expiry = time.AfterFunc(keepBroken, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if t.err != nil {
				m.drop(t)
			}
		})
	default:
		if errors.Is(err, upstream.ErrWrongBytes) {
			m.doubted[t.key] = true
		}
		m.drop(t)
	}
}

// drop keeps further requests from a transfer. The caller holds mu.
func (m *Mirror) drop(t *transfer) {
	if m.transfers[t.key] == t {
		delete(m.transfers, t.key)
		m.leave(t)
	}
}

// leave ends one use of a transfer. The caller holds mu.
func (m *Mirror) leave(t *transfer) {
	if t.users--; t.users == 0 {
		m.freeing.Go(t.scratch.Close) // that takes a while for a large file
	}
}
