package page

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"tensorfs/store/view"
)

// recipe is some lines to copy.
type recipe struct{ Key, Title, Lines string }

// repositoryName matches the names that huggingface_hub accepts, but for those with "--" or "..".
var repositoryName = regexp.MustCompile(`^(\w([\w.-]*\w)?/)?\w([\w.-]{0,94}\w)?$`)

func isRepositoryName(name string) bool {
	return repositoryName.MatchString(name) && !strings.Contains(name, "--") && !strings.Contains(name, "..")
}

// endpointOf returns the server's address as the visitor knows it.
func endpointOf(r *http.Request) string {
	if r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// recipes returns the ways to load a model: first from any machine, then from the store's own.
func recipes(m *model, endpoint string, hasConfig bool) (all []recipe) {
	add := func(key, title, format string, args ...any) {
		all = append(all, recipe{key, title, fmt.Sprintf(format, args...)})
	}
	commit := m.Snapshot.String()[:40]
	if isRepositoryName(m.Name) {
		hub := endpoint
		if first, _, _ := strings.Cut(m.Name, "/"); first == "views" || first == "api" {
			hub += "/views/models"
		}
		if hasConfig {
			add("transformers", "With transformers",
				"import os\nos.environ[\"HF_ENDPOINT\"] = %q\nfrom transformers import AutoModel\nmodel = AutoModel.from_pretrained(%q, revision=%q)",
				hub, m.Name, commit)
		}
		add("download", "Download all its files", "HF_ENDPOINT=%s hf download %s --revision %s", shellWord(hub), m.Name, commit)
	}
	for _, shown := range m.Views {
		if shown.Container == view.TVM && shown.Mounted {
			add("tvm", "As TVM shards, for WebLLM", "%s/views/tvm/%s/resolve/%s/", endpoint, escapePath(m.Name), m.Snapshot.Short())
		}
	}
	dir, ref := "snapshots/"+m.Snapshot.String(), m.Snapshot.Short()
	if m.IsCurrent {
		dir = "models/" + m.Name
	}
	if !strings.HasPrefix(m.Name, "-") { // or it would be taken for a flag
		ref = m.Ref
	}
	add("mount", "In a mount, on the store’s machine", "tensorfs mount ~/mnt --daemon\nls ~/mnt/%s", shellWord(dir))
	add("export", "As plain files, on the store’s machine", "tensorfs export %s ./out", shellWord(ref))
	return all
}
