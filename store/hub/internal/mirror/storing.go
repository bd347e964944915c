package mirror

import (
	"context"
	"errors"
	"slices"
	"time"

	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/object"
)

// job is a commit to store, with the files of it that have arrived, by their ETags.
type job struct {
	commit *upstream.Commit
	files  map[string]*transfer
}

// enqueue has commit stored, with a transfer that is whole unless t is nil. The caller holds mu.
func (m *Mirror) enqueue(commit *upstream.Commit, t *transfer) {
	i := slices.IndexFunc(m.queue, func(j *job) bool { return j.commit.Name == commit.Name && j.commit.ID == commit.ID })
	if i < 0 {
		i, m.queue = len(m.queue), append(m.queue, &job{commit, map[string]*transfer{}})
		m.metrics.pending.Inc()
	}
	if t != nil {
		m.queue[i].files[t.key.etag] = t
		t.jobs++
	}
	if !m.isStoring {
		m.isStoring = true
		m.running.Go(m.storeAll)
	}
}

// storeAll does one job at a time, which bounds memory. Each uses all cores.
func (m *Mirror) storeAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.queue) > 0 {
		j := m.queue[0]
		m.queue = m.queue[1:]
		refs := m.refsTo(j.commit)
		m.mu.Unlock()
		start := time.Now()
		if err := m.put(j, refs); err != nil {
			m.report("cannot store", j.commit.Name, err)
		}
		m.finish(j)
		// A job costs more the more files its commit has. The pause lets small ones gather.
		select {
		case <-time.After(min(4*time.Since(start), time.Second)):
		case <-m.ctx.Done():
		}
		m.mu.Lock()
	}
	m.isStoring = false
}

func (m *Mirror) finish(j *job) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stored++
	for _, t := range j.files {
		if t.jobs--; t.jobs == 0 {
			m.drop(t)
		}
	}
	m.metrics.pending.Dec()
}

func (m *Mirror) put(j *job, refs []string) error {
	// Whatever the upstream has is stored as it is, since clients have been given it.
	request := holding.Request{Commit: j.commit, Refs: refs, Options: add.Options{Name: j.commit.Name, Force: true}}
	request.Incoming = func(file upstream.Entry) *holding.Incoming {
		t := j.files[file.ETag()]
		if t == nil {
			return nil
		}
		return &holding.Incoming{Header: t.scratch, Content: t.scratch, Finish: func() (object.ID, error) { return t.download.ID(), nil }}
	}
	for {
		// Closing the mirror waits for this.
		if _, err := m.store.Put(context.Background(), request); !errors.Is(err, holding.ErrChanged) {
			return err
		}
	}
}
