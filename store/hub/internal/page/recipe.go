package page

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/view"
)

// recipe is a way to load a model. It has Lines to copy only if they will work, and else a Hint that says why not.
type recipe struct {
	Key, Title, Lines, Hint string
	// Cure is a command that the hint leads up to.
	Cure string
}

// loading is what the ways to load one version depend on.
type loading struct {
	*model
	tree *store.Tree
	// missing has the files that a partial download lacks.
	missing []string
	// endpoint is the server's address as the visitor knows it.
	endpoint string
}

func endpointOf(r *http.Request) string {
	if r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// recipes returns first those for any machine, and then those for the store's own.
func (l loading) recipes() []recipe {
	all := append(l.fromHub(), l.webLLM(), l.mount(), l.export())
	return slices.DeleteFunc(all, func(r recipe) bool { return r.Lines == "" && r.Hint == "" })
}

var repositoryName = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)

// isRepositoryName reports whether huggingface_hub accepts a name.
func isRepositoryName(name string) bool {
	return repositoryName.MatchString(name) && !strings.Contains(name, "--") && !strings.Contains(name, "..") && !strings.HasSuffix(name, ".git")
}

// largestDownload is the size above which huggingface_hub refuses a file.
const largestDownload = 50e9

func (l loading) fromHub() []recipe {
	refused := recipe{Key: "download", Title: "With Hugging Face’s clients"}
	if !isRepositoryName(l.Name) {
		refused.Hint = "They take only names like org/model, of ASCII letters and digits with “-”, “_” or “.” between them. " +
			"Give this version a second name on the store’s machine, and open that name’s page:"
		refused.Cure = l.command("tag", l.plainName())
		return []recipe{refused}
	}
	if slices.ContainsFunc(l.tree.Entries(), func(e store.Entry) bool { return e.Size > largestDownload }) {
		refused.Hint = "They refuse a file of more than 50 GB. The links under Files have no such limit."
		return []recipe{refused}
	}
	download := recipe{Key: "download", Title: "Download all its files"}
	hub, commit, files := l.endpoint, l.Snapshot.String()[:40], filesOf(l.tree)
	// Clients are told of the files that a mirror has yet to fetch, and it fetches them only for the upstream's name and commit.
	if len(l.missing) > 0 && strings.HasPrefix(l.Source, holding.Scheme) {
		if !holding.CameFrom(l.Source, l.Name) {
			refused.Hint = "They would ask for the files that it lacks, and those are fetched only under the upstream’s name."
			return []recipe{refused}
		}
		commit, files = l.Commit, append(files, l.missing...)
		download.Hint = "A server with --upstream fetches what is lacking. With any other, first run this on the store’s machine:"
		download.Cure = l.Place.command("add", l.Source+"@"+commit)
	}
	if first, _, _ := strings.Cut(l.Name, "/"); first == "views" || first == "api" {
		hub += "/views/models"
	}
	python := recipe{Key: "transformers", Title: "With transformers"}
	var class string
	if class, python.Hint = transformersClass(l.tree, files); class != "" {
		python.Lines = fmt.Sprintf("import os\nos.environ[\"HF_ENDPOINT\"] = %q  # before the first import\n"+
			"from transformers import %s\nmodel = %[2]s.from_pretrained(%q, revision=%q)", hub, class, l.Name, commit)
	}
	download.Lines = fmt.Sprintf("HF_ENDPOINT=%s hf download %s --revision %s", shellWord(hub), l.Name, shellWord(commit))
	return []recipe{python, download}
}

func filesOf(tree *store.Tree) (paths []string) {
	for _, entry := range tree.Entries() {
		if !entry.Mode.IsDir() {
			paths = append(paths, entry.Path)
		}
	}
	return paths
}

func (l loading) webLLM() recipe {
	r := recipe{Key: "tvm", Title: "With WebLLM"}
	_, isForMLC := l.tree.Entry("mlc-chat-config.json")
	switch {
	case !slices.ContainsFunc(l.Views, func(v shownView) bool { return v.Container == view.TVM && v.Mounted }):
	case !isForMLC:
		r.Hint = "It runs only models that MLC has converted, and this one has no mlc-chat-config.json."
	case l.NeedsToken:
		r.Hint = "It sends no token, so it needs a server without one."
	default:
		r.Lines = fmt.Sprintf("%s/views/tvm/%s/resolve/%s/", l.endpoint, url.PathEscape(l.Name), l.Snapshot.Short())
		r.Hint = "This is the model’s URL. The server must have been started with --allow-origin for your page."
	}
	return r
}

func (l loading) mount() recipe {
	if l.Place.dir == "" {
		return recipe{}
	}
	// Each store gets a directory of its own, as a usual one may have another store's mount.
	dir := fmt.Sprintf("~/mnt-%.3x", sha256.Sum256([]byte(l.Place.dir)))
	lines := fmt.Sprintf("[ -d %[2]s/snapshots ] || tensorfs mount %[1]s %[2]s --daemon\nls %[2]s/snapshots/%[3]s", l.Place.Flag(), dir, l.Snapshot.Short())
	return recipe{Key: "mount", Title: "In a mount, on the store’s machine", Lines: lines}
}

func (l loading) export() recipe {
	r, line := recipe{Key: "export", Title: "As plain files, on the store’s machine"}, l.command("export", "./"+l.plainName())
	if l.Place.dir == "" {
		r.Hint, r.Cure = "Others can see this page, so it does not say where the store is. Put that in the place of DIR:", line
	} else {
		r.Lines = line
	}
	return r
}

// plainName does for a directory and for any client.
func (l loading) plainName() string { return "model-" + l.Snapshot.Short() }

// command returns one that takes this version and a target.
func (l loading) command(verb, target string) string {
	return l.Place.command(verb, l.Version.Ref()) + " " + target
}
