package hub

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"

	"tensorfs/store/hub/internal/upstream"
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

// find returns the way to a file or a directory, which must be of one of the types. The root is "".
func (at revision) find(path string, types ...string) (trail, error) {
	if path == "" || fs.ValidPath(strings.ToValidUTF8(path, "_")) { // stored paths are bytes
		found, err := trail{at.root}.follow(path, new(maxLinkDepth))
		if err == nil && slices.Contains(types, entryOf(path, found.node()).Type) || err != nil && !isAbsent(err) {
			return found, err
		}
	}
	return nil, noSuchPath(at.Ref(), path)
}

func noSuchPath(ref, path string) error {
	return notFound(noEntry, "%+q has no such file or directory: %+q", ref, path)
}

func (at revision) sendFile(w *response, r *http.Request, path string) error {
	found, err := at.find(path, upstream.File)
	if err != nil {
		return cmp.Or(at.checkFetched(path), err)
	}
	return download(w, r, found.node())
}

func (at revision) readStart(_ context.Context, path string, size int64) ([]byte, error) {
	found, err := at.find(path, upstream.File)
	if err != nil {
		return nil, err
	}
	file, err := found.node().Open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, min(found.node().Size(), size)))
}

func (at revision) stat(path string) (entry, error) {
	found, err := at.find(path, upstream.File, upstream.Directory)
	if err != nil {
		return entry{}, err
	}
	return entryOf(path, found.node()), nil
}

func (at revision) list(dir string, recursive bool) ([]entry, error) {
	if commitForm.MatchString(at.asked) && at.asked != at.commit {
		// The client would keep this view's listing as that of the model's own commit.
		return nil, notFound(noRevision, "%s is the model as it was added: in this view, ask for %s", at.asked, at.commit)
	}
	found, err := at.find(dir, upstream.Directory)
	if err != nil {
		return nil, err
	}
	entries, err := list(found, dir, recursive)
	return append(entries, at.unfetched(dir, recursive)...), err
}

// entry is a line of a listing. It has a file if that is the store's own.
type entry struct {
	upstream.Entry
	file *view.Node
}

func entryOf(path string, node *view.Node) entry {
	if node.IsDir() {
		return entry{Entry: upstream.Entry{Type: upstream.Directory, Path: path}}
	}
	return entry{upstream.Entry{Type: upstream.File, Path: path, Size: node.Size(), OID: node.Fingerprint().String()}, node}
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
		childName := path.Join(name, child.Name())
		l.entries = append(l.entries, entryOf(childName, found.node()))
		if l.recursive && found.node().IsDir() {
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
