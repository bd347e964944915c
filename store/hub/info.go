package hub

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"tensorfs/store"
	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/upstream"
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
	Path string         `json:"rfilename"`
	Size int64          `json:"size"`
	OID  string         `json:"blobId"`
	LFS  map[string]any `json:"lfs,omitempty"`
}

func siblingsOf(entries []entry) []sibling {
	siblings := []sibling{}
	for _, entry := range entries {
		if entry.Type != upstream.File {
			continue
		}
		siblings = append(siblings, sibling{Path: entry.Path, Size: entry.Size, OID: entry.OID})
		if lfs := entry.LFS; lfs != nil {
			siblings[len(siblings)-1].LFS = map[string]any{"sha256": lfs.SHA256, "size": lfs.Size, "pointerSize": lfs.PointerSize}
		}
	}
	return siblings
}

func (at revision) info(ctx context.Context) (any, error) {
	entries, err := list(trail{at.root}, "", true)
	if err != nil {
		return nil, err
	}
	access, err := holding.AccessOf(at.handler.tree.Store(), at.model.Versions)
	// Private keeps a mirror of this server from giving away what needs a token here.
	isPrivate := access != upstream.Public || at.handler.access.token != nil
	info := modelInfo{ID: at.Name, Commit: at.commit, Siblings: siblingsOf(append(entries, at.unfetched("", true)...)), Tags: []string{}, Private: isPrivate}
	card := frontMatter(at.description(ctx, "README.md"))
	task, library := inferUse(at.description(ctx, "config.json"))
	info.Task = cmp.Or(card["pipeline_tag"], task)
	info.Library = cmp.Or(card["library_name"], library)
	return info, err
}

func branch(name, commit string) upstream.Ref {
	return upstream.Ref{Name: name, Ref: "refs/heads/" + name, Commit: commit}
}

// refNames are main, and those that any version has.
func refNames(model store.Model) []string {
	names := []string{mainBranch}
	for _, version := range model.Versions {
		names = append(names, version.Refs...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// refs shows every ref as a branch, since an imported cache does not say which were tags.
func (at revision) refs(context.Context) (upstream.Refs, error) {
	refs := upstream.NoRefs()
	for _, name := range refNames(at.model) {
		if other, found, err := at.other(name); err != nil {
			return refs, err
		} else if found {
			refs.Branches = append(refs.Branches, branch(name, other.commit))
		}
	}
	return refs, nil
}

// other returns another revision of the model, if that is in the same view.
func (at revision) other(asked string) (_ revision, found bool, err error) {
	other, err := at.handler.revision(at.model, at.container, asked)
	if err != nil && refusalFor(err).status == http.StatusNotFound {
		return other, false, nil
	}
	return other, err == nil, err
}

// change is a line of a history, in the Hub's words.
type change struct {
	Commit  string     `json:"id"`
	Title   string     `json:"title"`
	Message string     `json:"message"`
	Authors []struct{} `json:"authors"`
	Date    string     `json:"date"`
}

func newChange(commit string, version store.Version) change {
	return change{commit, version.Ref(), "", []struct{}{}, version.Time.UTC().Format("2006-01-02T15:04:05.000Z")}
}

// history has the revision and the versions before it, newest first and each once.
func (at revision) history(context.Context) (any, error) {
	var changes []change
	seen := map[store.ID]bool{}
	for _, version := range slices.Backward(at.model.Versions) {
		if seen[version.Snapshot] || len(seen) == 0 && version.Snapshot != at.Snapshot {
			continue
		}
		seen[version.Snapshot] = true
		if len(changes) == 0 {
			changes = append(changes, newChange(at.commit, version))
		} else if other, found, err := at.other(version.Snapshot.String()[:snapshotDigits]); err != nil {
			return nil, err
		} else if found {
			changes = append(changes, newChange(other.commit, version))
		}
	}
	return changes, nil
}
