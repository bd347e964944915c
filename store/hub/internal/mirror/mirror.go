// Package mirror gives a server an upstream's models: from the store if that
// has them, and otherwise as they arrive, after which it stores them.
//
// A file that the store lacks is a transfer. It goes to a scratch file, from
// which any number of clients read at their own pace, and which the store then
// takes in. So neither a slow client nor compression holds up the others.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"

	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/upstream"
)

// ErrNotAllowed occurs for a name that may not be fetched.
var ErrNotAllowed = errors.New("is not among the names that this server may fetch: see its --allow-model")

// Options adjust a mirror.
type Options struct {
	// Allowed are patterns of the names that may be fetched. Without any, all may.
	Allowed []string
	// Refresh is how long the upstream's word on a revision counts.
	Refresh time.Duration
	// KeepFree is as for holding.Open.
	KeepFree int64
	Log      *slog.Logger
	Metrics  prometheus.Registerer
}

// Mirror is that of one upstream in one store. Its methods may be called concurrently.
type Mirror struct {
	Options
	client  *upstream.Client
	store   *holding.Store
	metrics metrics

	// ctx ends what talks to the upstream. A client that leaves does not.
	ctx              context.Context
	stop             context.CancelFunc
	running, freeing sync.WaitGroup

	mu        sync.Mutex
	lookups   *lru.Cache[revisionKey, *lookup]
	transfers map[fileKey]*transfer
	// doubted are the files that have once come with wrong bytes.
	doubted map[fileKey]bool
	// noted are the commits, each with its refs, that the store has been told of.
	noted     *lru.Cache[revisionKey, bool]
	queue     []*job
	isStoring bool
	// stored counts the jobs that have ended.
	stored int
}

// CheckPattern reports why text cannot be among Options.Allowed, or nil.
func CheckPattern(text string) error {
	if _, err := path.Match(text, ""); err != nil || text == "" || strings.Count(text, "/") > 1 || strings.ContainsAny(text, " ,@:") || slices.Contains(strings.Split(text, "/"), "") {
		return fmt.Errorf("%q is not a pattern of names, such as org/name or org/*", text)
	}
	return nil
}

// New returns the mirror of client's upstream in the store in dir, which it creates if need be.
func New(dir string, client *upstream.Client, options Options) (*Mirror, error) {
	store, err := holding.Open(context.Background(), dir, options.KeepFree)
	if err != nil {
		return nil, err
	}
	m := &Mirror{Options: options, client: client, store: store, transfers: map[fileKey]*transfer{}, doubted: map[fileKey]bool{}}
	m.metrics = newMetrics(options.Metrics)
	m.ctx, m.stop = context.WithCancel(context.Background())
	// These fail only for a size below 1.
	m.lookups, _ = lru.New[revisionKey, *lookup](1024)
	m.noted, _ = lru.New[revisionKey, bool](4096)
	return m, nil
}

// Close drops the files that are still on their way, and waits until those that have arrived are stored.
func (m *Mirror) Close() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.running.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.transfers {
		m.drop(t)
	}
	m.freeing.Wait()
	m.store.Close()
}

// Sent reports whether a request is the mirror's own, which has come round to it.
func (m *Mirror) Sent(r *http.Request) bool { return m.client.Sent(r) }

// checkAllowed ignores case, as the Hub does.
func (m *Mirror) checkAllowed(name string) error {
	matches := func(pattern string) bool {
		ok, _ := path.Match(strings.ToLower(pattern), strings.ToLower(name)) // CheckPattern has seen it
		return ok
	}
	if len(m.Allowed) > 0 && !slices.ContainsFunc(m.Allowed, matches) {
		return fmt.Errorf("%+q %w", name, ErrNotAllowed)
	}
	return nil
}
