package hub

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"tensorfs/store"
	"tensorfs/store/view"
)

// modelInfo has the keys that huggingface_hub 0.20 demands, also those that mean nothing here.
type modelInfo struct {
	ID        string    `json:"id"`
	Commit    string    `json:"sha"`
	Siblings  []sibling `json:"siblings"`
	Task      string    `json:"pipeline_tag,omitempty"`
	Library   string    `json:"library_name,omitempty"`
	Tags      []string  `json:"tags"`
	Private   bool      `json:"private"`
	Downloads int       `json:"downloads"`
	Likes     int       `json:"likes"`
}

type sibling struct {
	Path string `json:"rfilename"`
	Size int64  `json:"size"`
}

func (at revision) sendInfo(w *response) error {
	entries, err := list(trail{at.root}, "", true)
	if err != nil {
		return err
	}
	info := modelInfo{ID: at.Name, Commit: at.commit, Siblings: []sibling{}, Tags: []string{}}
	for _, entry := range entries {
		if entry.Type == "file" {
			info.Siblings = append(info.Siblings, sibling{entry.Path, entry.Size})
		}
	}
	card := frontMatter(at.readStart("README.md"))
	task, library := inferUse(at.readStart("config.json"))
	info.Task = cmp.Or(card["pipeline_tag"], task)
	info.Library = cmp.Or(card["library_name"], library)
	w.json(info)
	return nil
}

type branch struct {
	Name   string `json:"name"`
	Ref    string `json:"ref"`
	Commit string `json:"targetCommit"`
}

// sendRefs shows every ref as a branch, since an imported cache does not say which were tags.
func (h *handler) sendRefs(w *response, model store.Model, container view.Container) error {
	names := map[string]bool{mainBranch: true}
	for _, version := range model.Versions {
		for _, name := range version.Refs {
			names[name] = true
		}
	}
	var branches []branch
	for _, name := range slices.Sorted(maps.Keys(names)) {
		at, err := h.revision(model, container, name)
		if err != nil && name != mainBranch && refusalFor(err).status == http.StatusNotFound {
			continue // that version is not in this view
		}
		if err != nil {
			return err
		}
		branches = append(branches, branch{name, "refs/heads/" + name, at.commit})
	}
	w.json(map[string][]branch{"branches": branches, "tags": {}, "converts": {}, "pullRequests": {}})
	return nil
}
