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
		if err := h.checkMayBrowse(r, false); err != nil {
			return err
		}
		return h.site.Serve(w, r)
	case isForOllama(path):
		return h.ollama(w, r, path[1:3], path[3], path[4])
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
	if err := h.checkMayBrowse(r, strings.HasPrefix(path, "objects/")); err != nil {
		return err
	}
	info, err := h.tree.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) || err == nil && info.IsDir() {
		return notFound(noEntry, "%+q is not a file of the tree", path)
	} else if err != nil {
		return err
	}
	return download(w, r, info.(*view.Node))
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
		return model, nil, errUnknownName
	}
	return model, rest, nil
}

var errUnknownName = notFound(noRepository, "this path does not start with a model's name: `tensorfs ls` lists the names")
