package neuron

import (
	"errors"
	"log/slog"
	"path"
	"sync"
	"syscall"
	"time"
)

const (
	// quiet is how long an entry must stay unchanged before it is stored. It
	// exceeds the tick of the file system's clock, so any later change shows.
	quiet = 100 * time.Millisecond
	// exportQuiet is longer, since an export has no marker and each round stores it whole.
	exportQuiet = 2 * time.Second
	// sweepEvery finds what the death of another mount, or an error, has left.
	sweepEvery = time.Minute
)

// settler runs settle, in the background, on the paths that have changed.
type settler struct {
	cache   *Cache
	log     *slog.Logger
	wake    chan struct{}
	closing chan struct{}
	stop    func()

	mu      sync.Mutex
	changed map[string]bool
}

func startSettler(cache *Cache, log *slog.Logger) *settler {
	s := &settler{cache: cache, log: log, wake: make(chan struct{}, 1), closing: make(chan struct{}), changed: map[string]bool{}}
	var running sync.WaitGroup
	s.stop = sync.OnceFunc(func() {
		close(s.closing)
		running.Wait()
	})
	running.Go(s.run)
	return s
}

// note is safe on a nil settler.
func (s *settler) note(name string) {
	if s == nil {
		return
	}
	key, _ := keyOf(name)
	s.mu.Lock()
	s.changed[key] = true
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *settler) run() {
	sweep := time.NewTicker(sweepEvery)
	defer sweep.Stop()
	s.note(".")
	for {
		select {
		case <-sweep.C:
			s.note(".")
		case <-s.wake:
			time.Sleep(quiet)
			s.round(exportQuiet)
		case <-s.closing:
			s.mu.Lock()
			pending := len(s.changed) > 0
			s.mu.Unlock()
			if pending {
				time.Sleep(quiet)
				s.round(quiet)
			}
			return
		}
	}
}

func (s *settler) round(exportQuiet time.Duration) {
	s.mu.Lock()
	changed := s.changed
	s.changed = map[string]bool{}
	s.mu.Unlock()
	for name := range changed {
		if err := s.cache.eachEntry(name, func(key string) error {
			if again, err := s.cache.settle(key, exportQuiet); err != nil && !errors.Is(err, syscall.EROFS) {
				s.log.Error("cannot store a Neuron cache entry; it stays in the scratch layer", "entry", key, "error", err)
			} else if again {
				s.note(key)
			}
			return nil
		}); err != nil {
			s.log.Error("cannot list the Neuron scratch layer", "path", name, "error", err)
		}
	}
}

// eachEntry visits the entries and records of the scratch layer at or below name.
func (c *Cache) eachEntry(name string, visit func(key string) error) error {
	found, err := c.scratch.stat(name)
	if isGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	if _, _, isModule := moduleOf(name); isModule && found.IsDir() || isRecord(name) && !found.IsDir() {
		return visit(name)
	} else if !found.IsDir() {
		return nil
	}
	children, err := c.scratch.list(name)
	for child := range children {
		if err == nil {
			err = c.eachEntry(path.Join(name, child), visit)
		}
	}
	return err
}
