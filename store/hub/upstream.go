package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"tensorfs/store"
	"tensorfs/store/hub/internal/direct"
	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/mirror"
	"tensorfs/store/hub/internal/upstream"
)

// Scheme starts the address of a model at an Upstream.
const Scheme = holding.Scheme

// Upstream is a Hugging Face Hub, or another server of this package.
type Upstream struct {
	URL string
	// Token, if set, is sent to the scheme, host and port of URL, and nowhere else.
	Token string
}

// ParseAddress splits hf://NAME[@REV].
func ParseAddress(address string) (name, revision string, err error) {
	rest, ok := strings.CutPrefix(address, Scheme)
	name, revision, hasRevision := strings.Cut(rest, "@")
	if name = strings.TrimSuffix(name, "/"); !hasRevision {
		revision = mainBranch
	}
	if err := cmp.Or(upstream.CheckName(name), upstream.CheckRevision(revision)); err != nil || !ok {
		return "", "", fmt.Errorf("%w: write %sORG/NAME or %[2]sORG/NAME@REV", cmp.Or(err, errors.New("this is no address")), Scheme)
	}
	return name, revision, nil
}

// Add fetches the model at an address, hf://NAME[@REV], and stores it as the current
// version of options.Name or else of NAME. It needs no room for a plain copy, and makes no dry run.
func (u Upstream) Add(ctx context.Context, s *store.Store, address string, options store.AddOptions) (store.Added, error) {
	name, revision, err := ParseAddress(address)
	if err != nil {
		return store.Added{}, err
	} else if options.DryRun {
		return store.Added{}, errors.New("a model cannot be fetched in a dry run")
	}
	client, err := upstream.New(u.URL, u.Token)
	if err != nil {
		return store.Added{}, err
	}
	return direct.Add(ctx, s.Dir(), client, name, revision, options)
}

// DefaultRefresh is that of MirrorOptions.
const DefaultRefresh = 5 * time.Minute

// MirrorOptions say what a server fetches. Only the Upstream must be set.
type MirrorOptions struct {
	Upstream
	// Allowed are patterns, such as org/*, of the names that may be fetched. Without any, all may.
	Allowed []string
	// Refresh is how long a branch is taken to stay at its commit.
	Refresh time.Duration
	// KeepFree is how many bytes of the disk fetching leaves. The default is 1 GiB, or a twentieth of a smaller disk.
	KeepFree int64
}

func (o MirrorOptions) client() (*upstream.Client, error) {
	for _, pattern := range o.Allowed {
		if err := mirror.CheckPattern(pattern); err != nil {
			return nil, err
		}
	}
	return upstream.New(o.URL, o.Token)
}

func (h *handler) newMirror(o MirrorOptions) (*mirror.Mirror, error) {
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	return mirror.New(h.tree.Store().Dir(), client, mirror.Options{
		Allowed: o.Allowed, Refresh: cmp.Or(o.Refresh, DefaultRefresh), KeepFree: o.KeepFree, Log: h.log, Metrics: h.metrics.registry,
	})
}
