package serve

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

func (s *server) post(path, body string) reply {
	s.t.Helper()
	response, err := s.client.Post(s.url+path, "application/x-www-form-urlencoded", strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return reply{s.t, path, response.StatusCode, response.Header, answer}
}

func TestPathsCommitsAndAuthCheck(t *testing.T) {
	s, files := harness.NewStore(t), changed(model(1, 1000), "sub/a b+c", []byte("text"))
	first, second := add(s, "org/m", model(2, 1000))[:40], add(s, "org/m", files)[:40]
	srv := start(s)
	const paths = "/api/models/org/m/paths-info/main"
	srv.post(paths, "paths=sub%2Fa+b%2Bc&paths=absent&paths=..&paths=sub&paths=sub/&expand=False").lists("sub/a b+c", "sub/")
	srv.post(paths, `{"paths": ["model.safetensors"], "expand": true}`).says(sha256Of(files[weightsFile]))
	srv.post(paths, `{"paths": "config.json"}`).lists("config.json")
	srv.post(paths, "expand=False").lists()
	srv.post("/api/models/org/m/paths-info/"+first, "paths=sub").lists()
	for _, body := range []string{`{"paths": 1}`, `{"paths": [`, "paths=%", "paths=" + strings.Repeat("x", 1<<20)} {
		srv.post(paths, body).is(400).says("paths=A")
	}
	srv.post("/api/models/org/absent/paths-info/main", "paths=x").missing("RepoNotFound")
	srv.post("/api/models/org/m/commit/main", "").is(405)

	for revision, want := range map[string][]string{"main": {second, first}, first: {first}} {
		var commits []struct{ ID string }
		srv.get("/api/models/org/m/commits/" + revision).decode(&commits)
		if !slices.EqualFunc(commits, want, func(c struct{ ID string }, id string) bool { return c.ID == id }) {
			t.Errorf("%s has the commits %v, want %v", revision, commits, want)
		}
	}
	srv.get("/api/models/org/m/commits/absent").missing("RevisionNotFound")

	srv.get("/api/models/org/m/auth-check").is(200)
	srv.get("/api/models/org/m/auth-check/write").is(403)
	srv.get("/api/models/org/absent/auth-check").missing("RepoNotFound")
}

type layer struct {
	MediaType, Digest string
	Size              int
}

// pull returns the blobs of a manifest by the last word of their types. It gets them from blobs.
func (s *server) pull(name, tag string, blobs *server) map[string]string {
	s.t.Helper()
	var manifest struct {
		Config layer
		Layers []layer
	}
	s.get("/v2/" + name + "/manifests/" + tag).decode(&manifest)
	got := map[string]string{}
	for _, layer := range append(manifest.Layers, manifest.Config) {
		path := "/v2/" + name + "/blobs/" + layer.Digest
		blobs.do(http.MethodHead, path).is(200, "Content-Length: "+strconv.Itoa(layer.Size))
		blob := blobs.get(path).is(200, "Location: ./"+layer.Digest).body
		if "sha256:"+sha256Of(blob) != layer.Digest {
			s.t.Errorf("%s has other bytes", path)
		}
		got[layer.MediaType[strings.LastIndex(layer.MediaType, ".")+1:]] = string(blob)
	}
	return got
}

func TestManifestsForOllama(t *testing.T) {
	files := harness.Files{"template": []byte("{{ .Prompt }}"), "params": []byte("{}")}
	for _, name := range []string{"m-BF16.gguf", "m-f16.gguf", "m.Q4_K_M.gguf", "m-Q4_K.gguf", "sub/m-UD-IQ1_S.gguf", "mmproj-F16.gguf", "m-Q8_0-00001-of-00002.gguf"} {
		files[name] = []byte(name)
	}
	s := harness.NewStore(t)
	s.Run("add", files.Write(t, t.TempDir()), "org/m", "--force")
	add(s, "single", harness.Files{"any.gguf": []byte("any")})
	add(s, "org/none", model(1, 1000))
	srv := start(s)
	hub, _ := newUpstream(t, files)
	_, mirror := startMirror(t, hub)
	// These tags are ones that the upstream has no manifest for.
	for tag, want := range map[string]string{
		"latest": "m.Q4_K_M.gguf", "bf16": "m-BF16.gguf", "q4_k": "m-Q4_K.gguf", "ud-iq1_s": "sub/m-UD-IQ1_S.gguf", "m-BF16.gguf": "m-BF16.gguf",
	} {
		for _, got := range []map[string]string{srv.pull("org/m", tag, srv), mirror.pull("org/m", tag, mirror)} {
			if got["model"] != want || got["projector"] != "mmproj-F16.gguf" || got["template"] != "{{ .Prompt }}" || got["params"] != "{}" || len(got) != 5 {
				t.Errorf("%s gives %q", tag, got)
			}
		}
	}
	if got := srv.pull("org/m", "F16", srv); got["model"] != "m-f16.gguf" {
		t.Errorf("F16 gives %q", got)
	}
	if got := srv.pull("library/single", "latest", start(s)); got["model"] != "any" {
		t.Errorf("a server that has sent no manifest gives %q", got)
	}
	srv.get("/v2/org/m/manifests/Q2_K").is(400).says("Q4_K_M", "IQ1_S")
	srv.get("/v2/org/m/manifests/Q8_0").is(400).says("split")
	srv.get("/v2/org/none/manifests/latest").is(400).says("no GGUF")
	srv.get("/v2/org/absent/manifests/latest").is(404)
	srv.get("/v2/org/m/blobs/sha256:").is(404, "Location: ")
	s.Env = append(s.Env, "TENSORFS_TOKEN=team")
	start(s).get("/v2/org/m/manifests/latest", "User-Agent: ollama/0.24.0").is(403).says("--allow-anyone")
}
