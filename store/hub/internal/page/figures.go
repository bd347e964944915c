package page

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"tensorfs/store"
)

// maxWait is how long a page waits for figures before it does without, or with older ones.
const maxWait = 300 * time.Millisecond

// figures measures the store in the background, as a large one takes far longer than a page may.
type figures struct {
	store *store.Store

	mu     sync.Mutex
	latest *measurement
	// running is closed when the measurement under way ends. It is nil if there is none.
	running chan struct{}
}

type measurement struct {
	usage *store.Measurement
	// folders has a label for each adopted folder of usage.
	folders []string
	// local has, for each model that is in part only in the backup, the share that is on this disk. It is nil if the store does not evict.
	local    map[string]float64
	err      error
	revision uint64
	took     time.Duration
}

// reading is what a page is told of the figures.
type reading struct {
	// Measurement is nil until the first measurement has ended.
	*store.Measurement
	folders []string
	local   map[string]float64
	// Outdated is set if the store has changed since.
	Outdated bool
}

// read returns the latest figures. It has the store measured if they are old, and waits for that up to limit.
func (f *figures) read(ctx context.Context, limit time.Duration) (reading, error) {
	revision, err := f.store.Revision()
	if err != nil {
		return reading{}, err
	}
	latest, running := f.refresh(revision.Number)
	if running != nil && (latest == nil || latest.took < limit) {
		select {
		case <-running:
			f.mu.Lock()
			latest = f.latest
			f.mu.Unlock()
		case <-time.After(limit):
		case <-ctx.Done():
		}
	}
	if latest == nil {
		return reading{}, nil
	}
	return reading{latest.usage, latest.folders, latest.local, !f.isCurrent(latest, revision.Number)}, latest.err
}

func (f *figures) isCurrent(m *measurement, revision uint64) bool {
	if m == nil || m.err != nil || m.revision < revision {
		return false
	}
	if f.store.Evicts() != (m.local != nil) { // the store learns of a new limit up to a second after its files have changed
		return false
	}
	changed, err := f.store.HaveFilesChanged(m.usage)
	return !changed && err == nil // the next measurement reports the error
}

func (f *figures) refresh(revision uint64) (latest *measurement, running chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running == nil && !f.isCurrent(f.latest, revision) {
		f.running = make(chan struct{})
		go f.measure(revision)
	}
	return f.latest, f.running
}

func (f *figures) measure(revision uint64) {
	m, start := &measurement{revision: revision}, time.Now()
	if m.usage, m.err = f.store.Measure(context.Background()); m.err == nil {
		m.folders = folderLabels(m.usage.Folders)
		m.local, m.err = f.localShares()
	}
	m.took = time.Since(start)
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.running)
	f.latest, f.running = m, nil
}

func (f *figures) localShares() (map[string]float64, error) {
	if !f.store.Evicts() {
		return nil, nil
	}
	shares := map[string]float64{}
	for model, err := range f.store.Models("") {
		share := 1.0
		if err == nil {
			share, err = f.store.LocalShare(model.Current().Layout)
		}
		if err != nil {
			return nil, err
		} else if share < 1 {
			shares[model.Name] = share
		}
	}
	return shares, nil
}

// LocalNote says how much of a model is on this disk, unless all is.
func (r reading) LocalNote(name string) string {
	if share, found := r.local[name]; found {
		return localNote(share)
	}
	return ""
}

func localNote(share float64) string {
	switch percent := int(100 * share); percent {
	case 100:
		return ""
	case 0:
		return "in the backup"
	default:
		return fmt.Sprintf("%d%% local", percent)
	}
}

// sendMeasured is for the script of a page with a notice. It answers 204 once there are
// figures, which with ?current must not be outdated, and 202 after a while without.
func (s *Site) sendMeasured(w http.ResponseWriter, r *http.Request) error {
	figures, err := s.figures.read(r.Context(), 15*time.Second)
	if err != nil || figures.Measurement != nil && (!figures.Outdated || !r.URL.Query().Has("current")) {
		w.WriteHeader(http.StatusNoContent)
	} else {
		w.WriteHeader(http.StatusAccepted)
	}
	return nil
}
