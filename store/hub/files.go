package hub

import (
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"tensorfs/store/view"
)

const (
	maxLinkDepth = 40
	// maxLinked bounds a listing, which links to directories of links can grow exponentially.
	maxLinked = 100_000
)

// trail is the way from a version's root to a node, without links.
type trail []*view.Node

func (t trail) node() *view.Node { return t[len(t)-1] }

// follow walks along a path. It cannot leave the root. Each link takes one from budget.
func (t trail) follow(path string, budget *int) (trail, error) {
	for step := range strings.SplitSeq(path, "/") {
		if step == "" || step == "." {
			continue
		} else if step == ".." && len(t) > 1 {
			t = t[:len(t)-1]
			continue
		}
		node, err := t.node().Lookup(step)
		if err != nil {
			return nil, err
		} else if node.Target() == "" {
			t = append(slices.Clip(t), node)
		} else if *budget--; *budget < 0 || strings.HasPrefix(node.Target(), "/") {
			return nil, fs.ErrNotExist
		} else if t, err = t.follow(node.Target(), budget); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// find returns the way to a file or a directory. The root is "".
func (at revision) find(path string, wantDir bool) (trail, error) {
	if path == "" || fs.ValidPath(strings.ToValidUTF8(path, "_")) { // stored paths are bytes
		found, err := trail{at.root}.follow(path, new(maxLinkDepth))
		if err == nil && found.node().IsDir() == wantDir || err != nil && !isAbsent(err) {
			return found, err
		}
	}
	return nil, notFound(noEntry, "%+q has no such file or directory: %+q", at.Ref(), path)
}

func (at revision) sendFile(w *response, r *http.Request, path string) error {
	found, err := at.find(path, false)
	if err != nil {
		return err
	}
	return download(w, r, found.node())
}

func (h *handler) sendListing(w *response, r *http.Request, at revision, dir string) error {
	if commitForm.MatchString(at.asked) && at.asked != at.commit {
		// The client would keep this view's listing as that of the model's own commit.
		return notFound(noRevision, "%s is the model as it was added: in this view, ask for %s", at.asked, at.commit)
	}
	found, err := at.find(dir, true)
	if err != nil {
		return err
	}
	recursive, _ := strconv.ParseBool(r.URL.Query().Get("recursive"))
	entries, err := list(found, dir, recursive)
	if err != nil {
		return err
	}
	if wantsChecksums(r) {
		h.addChecksums(r, entries)
	}
	w.json(entries)
	return nil
}

// entry is a line of a listing, in the Hub's words.
type entry struct {
	Type string `json:"type"`
	Path string `json:"path"`
	Size int64  `json:"size"`
	OID  string `json:"oid"`
	LFS  *lfs   `json:"lfs,omitempty"`
	file *view.Node
}

// list shows a link as the directory that it leads to, as the protocol has no links.
func list(dir trail, name string, recursive bool) ([]entry, error) {
	l := &lister{recursive: recursive, entries: []entry{}}
	err := l.add(dir, name, nil)
	return l.entries, err
}

type lister struct {
	recursive bool
	entries   []entry
	linked    int
}

// add lists dir, which was reached through the given links.
func (l *lister) add(dir trail, name string, links []string) error {
	children, err := dir.node().List()
	if err != nil {
		return err
	}
	if len(links) > 0 {
		if l.linked += len(children); l.linked > maxLinked {
			return refuse(http.StatusInternalServerError, "", "links to directories add more than %d paths to this listing: add the model without them", maxLinked)
		}
	}
	for _, child := range children {
		found, through := append(slices.Clip(dir), child), links
		if child.Target() != "" {
			link := found.String()
			if found, err = dir.follow(child.Name(), new(maxLinkDepth)); isAbsent(err) || slices.Contains(links, link) {
				continue // it leads nowhere, or in a circle
			} else if err != nil {
				return err
			}
			through = append(slices.Clip(links), link)
		}
		node, childName := found.node(), path.Join(name, child.Name())
		if !node.IsDir() {
			l.entries = append(l.entries, entry{Type: "file", Path: childName, Size: node.Size(), OID: node.Fingerprint().String(), file: node})
			continue
		}
		l.entries = append(l.entries, entry{Type: "directory", Path: childName})
		if l.recursive {
			if err := l.add(found, childName, through); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t trail) String() (name string) {
	for _, node := range t {
		name = path.Join(name, node.Name())
	}
	return name
}
