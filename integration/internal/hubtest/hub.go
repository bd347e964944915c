// Package hubtest is a Hugging Face Hub on loopback. As the real one does, it lists in
// pages, and redirects small files to another path and large ones to another host.
package hubtest

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// Token opens the gated and private models.
const Token = "hf_upstream"

// Request is one that the Hub has had. ToCDN tells the host.
type Request struct {
	*http.Request
	ToCDN bool
}

// Sender sends a file's bytes.
type Sender func(w http.ResponseWriter, r *http.Request, path string, data []byte)

// Send is the Sender that does it right.
func Send(w http.ResponseWriter, r *http.Request, _ string, data []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

// Hub has models. Its methods may be called concurrently.
type Hub struct {
	URL      string
	api, cdn *httptest.Server

	mu       sync.Mutex
	models   map[string]*model
	requests []Request
	send     Sender
	replace  http.HandlerFunc
}

// Start returns a Hub without models.
func Start() *Hub {
	h := &Hub{models: map[string]*model{}, send: Send}
	h.api, h.cdn = httptest.NewServer(h.handler(false)), httptest.NewServer(h.handler(true))
	h.URL = h.api.URL
	return h
}

// Close breaks all connections, and frees the ports.
func (h *Hub) Close() {
	for _, server := range []*httptest.Server{h.api, h.cdn} {
		server.CloseClientConnections()
		server.Close()
	}
}

// SendWith has send do all further downloads.
func (h *Hub) SendWith(send Sender) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.send = send
}

// ReplaceWith has handler, unless it is nil, answer all further requests.
func (h *Hub) ReplaceWith(handler http.HandlerFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.replace = handler
}

// Requests returns all so far.
func (h *Hub) Requests() []Request {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.requests)
}

// Downloads returns the Range header of each GET of a file's bytes so far.
func (h *Hub) Downloads(path string) (ranges []string) {
	for _, r := range h.Requests() {
		if r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, contentPrefix) && r.URL.Query().Get("path") == path {
			ranges = append(ranges, r.Header.Get("Range"))
		}
	}
	return ranges
}

const contentPrefix = "/content/"

func (h *Hub) handler(isCDN bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		h.requests = append(h.requests, Request{r, isCDN})
		answer := h.replace
		if answer == nil {
			answer = h.route(r, isCDN)
		}
		h.mu.Unlock()
		answer(w, r)
	}
}

func refuse(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
}

// route runs under the lock, and what it returns without.
func (h *Hub) route(r *http.Request, isCDN bool) http.HandlerFunc {
	path := r.URL.Path
	for _, prefix := range []string{"/api/models/", "/v2/", contentPrefix, "/"} {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			path = rest
			break
		}
	}
	var m *model
	for name, candidate := range h.models {
		if rest, ok := strings.CutPrefix(path+"/", name+"/"); ok {
			m, path = candidate, strings.TrimSuffix(rest, "/")
			break
		}
	}
	mayRead := isCDN || r.Header.Get("Authorization") == "Bearer "+Token
	verb, rest, _ := strings.Cut(path, "/")
	switch {
	case m == nil && mayRead:
		return refuse(http.StatusNotFound, "RepoNotFound")
	case m == nil || m.access == Private && !mayRead:
		return refuse(http.StatusUnauthorized, "")
	case m.access == Gated && !mayRead && verb != "revision":
		return refuse(http.StatusUnauthorized, "GatedRepo")
	case verb == "auth-check":
		return sendJSON("OK")
	case verb == "refs":
		return sendJSON(m.describeRefs())
	case verb == "manifests" || verb == "blobs":
		return m.forOllama(verb, rest)
	}
	revision, file := cmp.Or(rest, "main"), r.URL.Query().Get("path")
	if verb == "resolve" {
		revision, file, _ = strings.Cut(rest, "/")
	}
	c := m.commits[cmp.Or(m.refs[revision], revision)]
	switch {
	case c == nil:
		return refuse(http.StatusNotFound, "RevisionNotFound")
	case verb == "revision" || verb == "":
		return sendJSON(m.describe(c))
	case verb == "commits":
		return sendJSON([]any{map[string]any{"id": c.id, "title": "Upload", "message": "", "date": "2025-01-02T03:04:05.000Z", "authors": []any{map[string]string{"user": "someone"}}}})
	case verb == "tree":
		return c.sendTree
	case c.files[file] == nil:
		return refuse(http.StatusNotFound, "EntryNotFound")
	case verb == "resolve":
		return h.redirect(m, c, c.files[file])
	}
	send := h.send
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", c.id)
		w.Header().Set("ETag", `"`+c.files[file].etag()+`"`)
		send(w, r, file, c.files[file].data)
	}
}

func (h *Hub) redirect(m *model, c *commit, f *file) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		address := fmt.Sprintf("%s%s/bytes/%s?%s", contentPrefix, m.name, c.id, url.Values{"path": {f.Path}, "signature": {"secret"}}.Encode())
		w.Header().Set("X-Repo-Commit", c.id)
		w.Header().Set("X-Linked-Etag", `"`+f.etag()+`"`)
		if f.LFS == nil {
			http.Redirect(w, r, address, http.StatusTemporaryRedirect)
			return
		}
		w.Header().Set("X-Linked-Size", fmt.Sprint(f.Size))
		http.Redirect(w, r, h.cdn.URL+address, http.StatusFound)
	}
}
