// Package hub serves a store's virtual tree over HTTP in the download protocol of
// the Hugging Face Hub, and fetches models from a Hub:
//
//	/NAME/resolve/REV/PATH            a file
//	/api/models/NAME[/revision/REV]   a version's commit and files
//	/api/models/NAME/tree/REV[/DIR]   a listing; also /paths-info/REV
//	/api/models/NAME/refs             its branches; also /commits/REV and /auth-check
//	/views/tvm/...                    the same in a container; also /views/safetensors
//	/views/objects/ID                 and any other file of the tree, by its path
//	/v2/NAME/...                      for Ollama
//	/views/                           a page for people
//	/metrics                          for Prometheus
package hub

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store"
	"tensorfs/store/hub/internal/mirror"
	"tensorfs/store/hub/internal/page"
	"tensorfs/store/view"
)

// Options say who may read. With the zero value, those are the users of this
// machine who may read the store itself: its owner, its group if it is shared,
// and root. That needs TCP and Linux; anywhere else every request is refused.
type Options struct {
	// Token, if set, must come with each request as a bearer token, or from a browser as a password.
	Token string
	// AnyHost answers requests that have no token, whoever sends them and whatever
	// their Host header. Otherwise that must name loopback, which defeats DNS rebinding.
	AnyHost bool
	// Folders are the adopted folders whose models are served where others can read: with
	// a Token, with AnyHost, or from a shared store. They get every file of those models,
	// whatever its mode. A server that answers only the owner and root shows all folders.
	Folders []string
	// Origins are those whose pages may read, such as https://example.com, or "*" for all.
	Origins []string
	// Mirror, if set, has the server fetch and store what it is asked for and lacks. Otherwise it only reads.
	Mirror *MirrorOptions
	// Log gets the requests that failed through no fault of theirs. The default is slog's.
	Log *slog.Logger
}

// Check reports an option that is malformed, or nil.
func (o Options) Check() error {
	_, err := newAccess(o, "")
	if err == nil && o.Mirror != nil {
		_, err = o.Mirror.client()
	}
	return err
}

type handler struct {
	tree        *view.FS
	access      access
	log         *slog.Logger
	metrics     *metrics
	viewCommits *lru.Cache[viewKey, string]
	checksums   *checksums
	site        *page.Site
	// mirror is nil without an upstream.
	mirror *mirror.Mirror
	// owners is the store as its owner sees it, with all adopted folders. Nothing is served from it.
	owners *store.Store
}

// NewHandler returns a handler for tree. With a Mirror it must be closed, as an io.Closer, which Serve does.
func NewHandler(tree *view.FS, options Options) (http.Handler, error) {
	access, err := newAccess(options, tree.Store().Dir())
	if err != nil {
		return nil, err
	}
	_, isShared := sharedGroup(access.store)
	isOpen := options.Token != "" || options.AnyHost || len(options.Origins) > 0 || isShared
	if isOpen {
		tree = tree.WithFolders(options.Folders...)
	} else {
		tree = tree.WithAllFolders()
	}
	viewCommits, _ := lru.New[viewKey, string](256) // it fails only for a size below 1
	h := &handler{tree, access, cmp.Or(options.Log, slog.Default()), newMetrics(), viewCommits, newChecksums(), page.New(tree, isOpen), nil, tree.Store().WithAllFolders()}
	if options.Mirror != nil {
		if h.mirror, err = h.newMirror(*options.Mirror); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// Close waits until what a mirror has fetched is stored.
func (h *handler) Close() error {
	if h.mirror != nil {
		h.mirror.Close()
	}
	return nil
}

func (h *handler) ServeHTTP(writer http.ResponseWriter, r *http.Request) {
	w := &response{ResponseWriter: writer, metrics: h.metrics, isHead: r.Method == http.MethodHead}
	h.metrics.active.Inc()
	defer h.metrics.active.Dec()
	err := h.access.admit(w.Header(), r)
	if err == nil {
		err = h.route(w, r)
	}
	if err != nil {
		h.fail(w, r, err)
	}
	w.start()
}

const shutdownGrace = 30 * time.Second

// Serve answers requests until ctx ends, and then gives those in progress 30 s to finish. Last it closes handler, if that can be closed.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	if closer, ok := handler.(io.Closer); ok {
		defer closer.Close()
	}
	// A WriteTimeout would end long downloads, so each write has its own deadline.
	server := &http.Server{Handler: handler, ReadTimeout: 20 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10}
	defer server.Close()
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if err := server.Shutdown(grace); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}
