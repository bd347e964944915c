package hub

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"tensorfs/store"
	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/view"
)

// served is a model at one commit: a revision of the store's own, or a mirrored one.
type served interface {
	commitID() string
	sendFile(w *response, r *http.Request, path string) error
	// readStart returns up to size bytes of a file.
	readStart(ctx context.Context, path string, size int64) ([]byte, error)
	stat(path string) (entry, error)
	list(dir string, recursive bool) ([]entry, error)
	info(context.Context) (any, error)
	refs(context.Context) (upstream.Refs, error)
	history(context.Context) (any, error)
}

// question is what follows a model's name in a path.
type question struct{ verb, revision, path string }

// parseQuestion is not ok for a route that is not served.
func parseQuestion(isAPI bool, rest segments) (_ question, ok bool) {
	switch {
	case len(rest) == 0:
		return question{"revision", mainBranch, ""}, isAPI
	case rest.String() == "refs" || rest.String() == "auth-check" || rest.String() == "auth-check/write":
		return question{rest[0], mainBranch, rest[1:].String()}, isAPI
	case len(rest) == 1:
		return question{}, false
	}
	q := question{rest[0], rest[1], rest[2:].String()}
	switch q.verb {
	case "resolve":
		return q, !isAPI
	case "tree":
		return q, isAPI
	case "revision", "commits", "paths-info":
		return q, isAPI && len(rest) == 2
	}
	return q, false
}

// repository answers the Hub's routes.
func (h *handler) repository(w *response, r *http.Request, container view.Container, path segments) error {
	isAPI := path.take("api", "models")
	model, rest, err := h.model(path)
	name := model.Name
	if isMissing(err) && h.mirror != nil && container == "" {
		if name, rest = upstreamName(isAPI, path); name == "" {
			return err
		}
	} else if err != nil {
		return err
	}
	q, ok := parseQuestion(isAPI, rest)
	if !ok {
		return notFound("", "only downloads are served, as in /NAME/resolve/main/FILE and /api/models/NAME/tree/main")
	}
	at, err := h.served(w, r, name, model, container, q.revision)
	if err != nil {
		return err
	}
	w.Header().Set("X-Repo-Commit", at.commitID())
	return h.answer(w, r, at, q)
}

func isMissing(err error) bool { return err != nil && refusalFor(err).status == http.StatusNotFound }

// served returns a revision of name. model is empty if the store has no such name.
func (h *handler) served(w *response, r *http.Request, name string, model store.Model, container view.Container, asked string) (served, error) {
	if container == "" && h.mirrors(name, model) {
		return h.mirrored(w, r, name, model, asked)
	}
	return h.held(r, model, container, asked)
}

// held returns a revision as the store has it.
func (h *handler) held(r *http.Request, model store.Model, container view.Container, asked string) (revision, error) {
	if err := h.checkMayRead(r, model); err != nil {
		return revision{}, err
	}
	return h.revision(model, container, asked)
}

func (h *handler) answer(w *response, r *http.Request, at served, q question) (err error) {
	var value any
	switch q.verb {
	case "resolve":
		return at.sendFile(w, r, q.path)
	case "tree":
		recursive, _ := strconv.ParseBool(r.URL.Query().Get("recursive"))
		entries, err := at.list(strings.TrimSuffix(q.path, "/"), recursive)
		if err == nil {
			h.sendEntries(w, r, entries)
		}
		return err
	case "paths-info":
		return h.sendPaths(w, r, at)
	case "revision":
		value, err = at.info(r.Context())
	case "refs":
		value, err = at.refs(r.Context())
	case "commits":
		value, err = at.history(r.Context())
	case "auth-check":
		if value = "OK"; q.path != "" {
			err = refuse(http.StatusForbidden, "", "this server is read-only: use `tensorfs add`")
		}
	}
	if err == nil {
		w.json(value)
	}
	return err
}

// asksForPaths is true of the one POST that only reads.
func asksForPaths(r *http.Request) bool {
	path := split(r.URL)
	return r.Method == http.MethodPost && len(path) > 4 && path[len(path)-2] == "paths-info" && slices.Contains(path, "api")
}

// sendPaths leaves out the paths that do not exist, as the Hub does.
func (h *handler) sendPaths(w *response, r *http.Request, at served) error {
	paths, err := readPaths(r)
	if err != nil {
		return refuse(http.StatusBadRequest, "", `post up to 1 MiB, as the form paths=A&paths=B or as the JSON {"paths": ["A", "B"]}`)
	}
	entries, seen := []entry{}, map[string]bool{"": true}
	for _, path := range paths {
		if path = strings.TrimSuffix(path, "/"); seen[path] {
			continue
		}
		seen[path] = true
		if found, err := at.stat(path); err == nil {
			entries = append(entries, found)
		} else if refusalFor(err).code != noEntry {
			return err
		}
	}
	h.sendEntries(w, r, entries)
	return nil
}

func readPaths(r *http.Request) ([]string, error) {
	const largest = 1 << 20
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, largest))
	if err != nil || r.Method != http.MethodPost {
		return nil, errors.New("no list has been posted")
	}
	if !json.Valid(body) {
		form, err := url.ParseQuery(string(body))
		if err == nil && !form.Has("paths") && !form.Has("expand") { // huggingface_hub sends only that for no paths
			err = errors.New("the form has no paths")
		}
		return form["paths"], err
	}
	var one struct{ Paths string }
	if json.Unmarshal(body, &one) == nil && one.Paths != "" {
		return []string{one.Paths}, nil
	}
	var several struct{ Paths []string }
	err = json.Unmarshal(body, &several)
	return several.Paths, err
}
