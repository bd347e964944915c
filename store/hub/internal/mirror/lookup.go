package mirror

import (
	"context"
	"errors"
	"slices"
	"time"

	"tensorfs/store/hub/internal/upstream"
)

const (
	// patience is how long a request that the store could answer waits for the upstream. huggingface_hub gives up after 10 s.
	patience = 3 * time.Second
	// pause is how long a lookup that has failed is not repeated.
	pause = 10 * time.Second
)

var errSlow = errors.New("the upstream is slow to answer")

type revisionKey struct{ name, revision string }

// lookup is one question to the upstream, whose answer all requests share.
type lookup struct {
	started time.Time
	done    chan struct{}
	// The rest is guarded by the mirror's mu until done. commit is the previous answer until there is a new one.
	ended  time.Time
	commit *upstream.Commit
	err    error
}

// Commit returns what a revision leads to at the upstream or, if that does not say, in the store.
// A caller that could do without either sets hasOther.
func (m *Mirror) Commit(ctx context.Context, name, revision string, hasOther bool) (*upstream.Commit, error) {
	err := m.checkAllowed(name)
	if err == nil {
		var commit *upstream.Commit
		if commit, err = m.await(ctx, revisionKey{name, revision}, hasOther); err == nil {
			return commit, nil
		}
	}
	if held, err := m.store.Commit(name, revision); held != nil || err != nil {
		return held, err
	}
	return nil, err
}

// await waits for the upstream's word, though not for long if there is another answer.
func (m *Mirror) await(ctx context.Context, key revisionKey, hasOther bool) (*upstream.Commit, error) {
	l := m.lookup(key)
	var tired <-chan time.Time
	if isClosed(l.done) {
		return l.commit, l.err
	} else if held, _ := m.store.Commit(key.name, key.revision); held != nil || hasOther { // the caller meets any error again
		tired = time.After(time.Until(l.started.Add(patience)))
	}
	select {
	case <-l.done:
		return l.commit, l.err
	case <-tired:
		return nil, errSlow
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// lookup returns one that is under way or still counts, or else starts one.
func (m *Mirror) lookup(key revisionKey) *lookup {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := &lookup{started: time.Now(), done: make(chan struct{})}
	if last, ok := m.lookups.Get(key); ok {
		if age := time.Since(last.ended); last.ended.IsZero() || age < m.Refresh && (last.err == nil || age < pause) {
			return last
		}
		l.commit = last.commit
	}
	if l.err = m.ctx.Err(); l.err != nil {
		close(l.done)
		return l
	}
	m.lookups.Add(key, l)
	previous := l.commit
	m.running.Go(func() {
		commit, err := m.ask(key, previous)
		m.mu.Lock()
		defer m.mu.Unlock()
		if l.ended, l.err = time.Now(), err; err == nil {
			l.commit = commit
			m.lookups.Add(revisionKey{key.name, commit.ID}, l) // clients go on by the commit
		}
		close(l.done)
	})
	return l
}

func (m *Mirror) ask(key revisionKey, previous *upstream.Commit) (*upstream.Commit, error) {
	commit, err := m.client.Lookup(m.ctx, key.name, key.revision, func(id string) *upstream.Commit {
		if previous != nil && previous.ID == id {
			return previous
		}
		listed, _ := m.store.Listing(key.name, id) // or the upstream lists it
		return listed
	})
	switch refused, ok := errors.AsType[*upstream.Error](err); {
	case err == nil:
		m.noteAccess(key.name, commit.ID, commit.Access)
	case !ok || refused.Code == "": // a mistyped name is no news
		m.report("cannot look up", key.name, err)
	case refused.Code == upstream.NoAccess:
		m.noteAccess(key.name, "", upstream.Gated)
	}
	return commit, err
}

func (m *Mirror) noteAccess(name, shown string, access upstream.Access) {
	if err := m.store.NoteAccess(name, shown, access); err != nil {
		m.report("cannot note who may read", name, err)
	}
}

// refsTo returns the branches and tags that last led to commit. The caller holds mu.
func (m *Mirror) refsTo(commit *upstream.Commit) (refs []string) {
	for _, key := range m.lookups.Keys() {
		if key.name != commit.Name || !commit.IsRef(key.revision) {
			continue
		}
		if l, _ := m.lookups.Peek(key); l.commit != nil && l.commit.ID == commit.ID {
			refs = append(refs, key.revision)
		}
	}
	slices.Sort(refs)
	return refs
}
