package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"tensorfs/store"
	"tensorfs/store/hub/internal/page"
	"tensorfs/store/hub/internal/upstream"
)

// A client is dropped if it takes longer than stallTimeout over one write.
const (
	stallTimeout = 2 * time.Minute
	maxWrite     = 128 << 10
)

// response holds its status back until the body starts, so that an error up to then can replace it.
type response struct {
	http.ResponseWriter
	metrics *metrics
	isHead  bool
	status  int
	started bool
}

func (w *response) WriteHeader(status int) { w.status = status }

func (w *response) start() {
	// A writer that has no deadlines is bounded by whoever supplied it.
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout))
	if !w.started {
		w.started, w.status = true, cmp.Or(w.status, http.StatusOK)
		w.metrics.requests.WithLabelValues(strconv.Itoa(w.status)).Inc()
		w.ResponseWriter.WriteHeader(w.status)
	}
}

func (w *response) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, maxWrite) {
		w.start()
		n, err := w.ResponseWriter.Write(part)
		if !w.isHead { // net/http drops its body
			w.metrics.sent.Add(float64(n))
		}
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *response) json(value any) { w.jsonAs("application/json", value) }

func (w *response) jsonAs(contentType string, value any) {
	w.Header().Set("Content-Type", contentType)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}

// The values of X-Error-Code.
const (
	noRepository = upstream.NoRepository
	noRevision   = upstream.NoRevision
	noEntry      = upstream.NoEntry
)

// refusal is an error that is meant for the client.
type refusal struct {
	status        int
	code, message string
}

func (r refusal) Error() string { return r.message }

// refuse must be given users' text with %+q, as the message goes in a header.
func refuse(status int, code, format string, args ...any) error {
	return refusal{status, code, fmt.Sprintf(format, args...)}
}

func notFound(code, format string, args ...any) error {
	return refuse(http.StatusNotFound, code, format, args...)
}

// refusalFor keeps the store's own words, which name its files, from clients.
func refusalFor(err error) refusal {
	if mistake, ok := errors.AsType[page.Mistake](err); ok {
		return refusal{status: mistake.Status, message: mistake.Message}
	}
	if refused, ok := mirrorRefusal(err); ok {
		return refused
	}
	switch refused, ok := errors.AsType[refusal](err); {
	case ok:
		return refused
	case errors.Is(err, store.ErrDamaged):
		return refusal{http.StatusInternalServerError, "", "this is damaged in the store: run `tensorfs verify` on the server"}
	case errors.Is(err, store.ErrNotFound):
		return refusal{http.StatusNotFound, noRevision, "this version has just been removed"}
	}
	return refusal{http.StatusInternalServerError, "", "the store cannot be read: see the server's log"}
}

func (h *handler) fail(w *response, r *http.Request, err error) {
	refused, isPage := refusalFor(err), page.Owns(r.URL.Path)
	if r.Context().Err() != nil && (isPage || errors.Is(err, context.Canceled)) {
		return // the visitor has gone
	}
	// A mirror logs its own failures, once for all clients.
	if _, isMirrors := mirrorRefusal(err); !isMirrors && (w.started || refused.status == http.StatusInternalServerError) {
		h.metrics.failures.Inc()
		h.log.Error("cannot serve", "path", r.URL.Path, "error", err)
	}
	if w.started {
		panic(http.ErrAbortHandler) // breaks the connection, so that the part sent cannot pass for the whole
	}
	if isPage {
		page.Fail(w, refused.status, refused.message)
		return
	}
	for _, ofFile := range []string{"Accept-Ranges", "Content-Disposition", "Content-Length", "Content-Range", "ETag", "Location"} {
		w.Header().Del(ofFile)
	}
	if refused.code != "" {
		w.Header().Set("X-Error-Code", refused.code)
	}
	w.Header().Set("X-Error-Message", refused.message[:min(len(refused.message), maxMessage)])
	w.WriteHeader(refused.status)
	w.json(map[string]string{"error": refused.message})
}

// maxMessage keeps the headers within what proxies accept.
const maxMessage = 1024
