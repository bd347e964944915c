package hub

import (
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/hub/internal/page"
	"tensorfs/store/view"
)

// segments is what remains of a request's path. A segment holds a slash where that was escaped.
type segments []string

func split(u *url.URL) (path segments) {
	for escaped := range strings.SplitSeq(strings.TrimPrefix(u.EscapedPath(), "/"), "/") {
		segment, _ := url.PathUnescape(escaped) // EscapedPath is always well formed
		path = append(path, segment)
	}
	return path
}

// take removes prefix, if the path starts with it and goes on after it.
func (s *segments) take(prefix ...string) bool {
	found := len(*s) > len(prefix) && slices.Equal((*s)[:len(prefix)], prefix)
	if found {
		*s = (*s)[len(prefix):]
	}
	return found
}

func (s segments) String() string { return strings.Join(s, "/") }

func (h *handler) route(w *response, r *http.Request) error {
	switch path := split(r.URL); {
	case r.Method == http.MethodOptions:
		w.WriteHeader(http.StatusNoContent)
		return nil
	case r.URL.Path == "/metrics":
		h.metrics.ServeHTTP(w, r)
		return nil
	case page.Owns(r.URL.Path):
		return h.site.Serve(w, r)
	case (r.URL.Path == "/" || r.URL.Path == "/views") && wantsHTML(r):
		w.Header().Set("Location", "views/")
		w.WriteHeader(http.StatusFound)
		return nil
	case path.take("views", string(view.TVM)):
		return h.repository(w, r, view.TVM, path)
	case path.take("views", string(view.Safetensors)):
		return h.repository(w, r, view.Safetensors, path)
	case path.take("views", "models") || !path.take("views"):
		return h.repository(w, r, "", path)
	default:
		return h.treeFile(w, r, path.String())
	}
}

func (h *handler) treeFile(w *response, r *http.Request, path string) error {
	info, err := h.tree.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) || err == nil && info.IsDir() {
		return notFound(noEntry, "%+q is not a file of the tree", path)
	} else if err != nil {
		return err
	}
	return download(w, r, info.(*view.Node))
}

// repository answers the Hub's routes.
func (h *handler) repository(w *response, r *http.Request, container view.Container, path segments) error {
	isAPI := path.take("api", "models")
	model, path, err := h.model(path)
	if err != nil {
		return err
	}
	var answer func(revision) error
	switch {
	case !isAPI && path.take("resolve"):
		answer = func(at revision) error { return at.sendFile(w, r, path[1:].String()) }
	case isAPI && path.String() == "refs":
		return h.sendRefs(w, model, container)
	case isAPI && len(path) == 0:
		path = segments{mainBranch}
		fallthrough
	case isAPI && len(path) == 2 && path.take("revision"):
		answer = func(at revision) error { return at.sendInfo(w) }
	case isAPI && path.take("tree"):
		answer = func(at revision) error {
			return h.sendListing(w, r, at, strings.TrimSuffix(path[1:].String(), "/"))
		}
	default:
		return notFound("", "only downloads are served, as in /NAME/resolve/main/FILE and /api/models/NAME/tree/main")
	}
	at, err := h.revision(model, container, path[0])
	if err != nil {
		return err
	}
	w.Header().Set("X-Repo-Commit", at.commit)
	return answer(at)
}

// model finds the longest name that path starts with. Only the models of a folder can lie inside one another.
func (h *handler) model(path segments) (model store.Model, rest segments, err error) {
	for depth := 1; depth <= len(path) && store.CheckName(path[:depth].String()) == nil; depth++ {
		found, err := h.tree.Store().Model(path[:depth].String())
		if errors.Is(err, store.ErrNotFound) {
			continue
		}
		if model, rest = found, path[depth:]; err != nil || model.Current().Folder == "" {
			return model, rest, err
		}
	}
	if model.Name == "" {
		return model, nil, notFound(noRepository, "%+q does not start with a model's name: `tensorfs ls` lists the names", path)
	}
	return model, rest, nil
}
