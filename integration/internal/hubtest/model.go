package hubtest

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Access says who gets a model.
type Access int

// The kinds of access.
const (
	Public Access = iota
	Gated
	Private
)

// Template is in the manifests for Ollama. It is in no file, as the Hub makes it up.
const Template = "{{ .Prompt }}{{/* from the Hub */}}"

type model struct {
	name    string
	access  Access
	commits map[string]*commit
	refs    map[string]string
}

type commit struct {
	id    string
	files map[string]*file
}

type file struct {
	Type string         `json:"type"`
	Path string         `json:"path"`
	Size int            `json:"size"`
	OID  string         `json:"oid"`
	LFS  map[string]any `json:"lfs,omitempty"`
	data []byte
}

func gitHash(data []byte) string {
	return fmt.Sprintf("%x", sha1.Sum(append(fmt.Appendf(nil, "blob %d\x00", len(data)), data...)))
}

func newFile(path string, data []byte) *file {
	const largestInGit = 100_000
	if len(data) <= largestInGit {
		return &file{"file", path, len(data), gitHash(data), nil, data}
	}
	sum := fmt.Sprintf("%x", sha256.Sum256(data))
	return &file{"file", path, len(data), gitHash([]byte(sum)), map[string]any{"oid": sum, "size": len(data), "pointerSize": 134}, data}
}

func (f *file) etag() string {
	if f.LFS != nil {
		return f.LFS["oid"].(string)
	}
	return f.OID
}

// Push makes a commit, moves ref to it, and returns its ID.
func (h *Hub) Push(name, ref string, files map[string][]byte) string {
	c := &commit{files: map[string]*file{}}
	for path, data := range files {
		c.files[path] = newFile(path, data)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.models[name] == nil {
		h.models[name] = &model{name: name, commits: map[string]*commit{}, refs: map[string]string{}}
	}
	m := h.models[name]
	c.id = gitHash(fmt.Append(nil, name, len(m.commits)))
	m.commits[c.id], m.refs[ref] = c, c.id
	return c.id
}

// Restrict sets a model's access.
func (h *Hub) Restrict(name string, access Access) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.models[name].access = access
}

func sendJSON(value any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
	}
}

func (m *model) describe(c *commit) map[string]any {
	siblings := []any{}
	for _, path := range slices.Sorted(maps.Keys(c.files)) {
		siblings = append(siblings, map[string]string{"rfilename": path})
	}
	info := map[string]any{
		"id": m.name, "sha": c.id, "private": m.access == Private, "gated": false, "siblings": siblings,
		"pipeline_tag": "text-generation", "library_name": "transformers", "tags": []string{"upstream"},
	}
	if m.access == Gated {
		info["gated"] = "auto"
	}
	return info
}

func (m *model) describeRefs() map[string][]any {
	refs := map[string][]any{"branches": {}, "tags": {}, "converts": {}}
	for _, name := range slices.Sorted(maps.Keys(m.refs)) {
		refs["branches"] = append(refs["branches"], map[string]string{"name": name, "ref": "refs/heads/" + name, "targetCommit": m.refs[name]})
	}
	return refs
}

func (c *commit) sendTree(w http.ResponseWriter, r *http.Request) {
	const pageSize = 3
	paths := slices.Sorted(maps.Keys(c.files))
	start, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	if start+pageSize < len(paths) {
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?recursive=true&cursor=%d>; rel="next"`, r.Host, r.URL.Path, start+pageSize))
	}
	page := []*file{}
	for _, path := range paths[start:min(start+pageSize, len(paths))] {
		page = append(page, c.files[path])
	}
	sendJSON(page)(w, r)
}

// forOllama serves the manifest of the GGUF file that has ref in its name, or a small blob of that.
func (m *model) forOllama(verb, ref string) http.HandlerFunc {
	const config, params = `{"model_format":"gguf"}`, `{"temperature":0,"num_predict":4,"num_thread":1}`
	digest := func(blob string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(blob))) }
	layer := func(kind, digest string, size int) map[string]any {
		return map[string]any{"mediaType": "application/vnd.ollama.image." + kind, "digest": digest, "size": size}
	}
	for _, blob := range []string{config, params, Template} {
		if verb == "blobs" && digest(blob) == ref {
			return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, blob) }
		}
	}
	for path, f := range m.commits[m.refs["main"]].files {
		if verb == "manifests" && strings.HasSuffix(path, ref+".gguf") {
			return sendJSON(map[string]any{"schemaVersion": 2, "config": layer("config", digest(config), len(config)), "layers": []any{
				layer("model", "sha256:"+f.etag(), f.Size), layer("template", digest(Template), len(Template)), layer("params", digest(params), len(params)),
			}})
		}
	}
	return refuse(http.StatusBadRequest, "")
}
