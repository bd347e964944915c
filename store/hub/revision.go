package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/view"
)

// Clients keep a commit's files, listing and missing files for good. So the
// commits that we hand out follow from content alone. An upstream commit does
// not: a cache may hold any part of it, and more later. It is only echoed to a
// client that asks for it.
const (
	mainBranch   = holding.Main
	commitDigits = 40
	// A view's commit starts with this much of its snapshot's ID, by which it is found again.
	snapshotDigits = 16
)

var (
	commitForm = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	idForm     = regexp.MustCompile(`^[0-9a-fA-F]{8,64}$`)
)

// revision is one version of a model, as it was added or in a container.
type revision struct {
	store.Version
	handler   *handler
	model     store.Model
	container view.Container
	root      *view.Node
	// asked is the client's word for it.
	asked, commit string
}

func (h *handler) revision(model store.Model, container view.Container, asked string) (at revision, err error) {
	at = revision{handler: h, model: model, container: container, asked: asked}
	if at.Version, err = h.version(model, asked); err != nil {
		return at, err
	}
	at.root, err = h.tree.Version(at.Version, container)
	if isAbsent(err) {
		return at, notFound(noRepository, "%+q cannot be shown as %s: `tensorfs inspect` says why", at.Ref(), container)
	} else if err != nil {
		return at, err
	}
	at.commit = at.Snapshot.String()[:commitDigits]
	if container != "" {
		at.commit, err = h.viewCommit(at, container)
	} else if commitForm.MatchString(asked) {
		at.commit = asked // clients look for the files under the commit that they asked for
	}
	namesVersion := asked == at.Commit || strings.HasPrefix(at.Snapshot.String(), asked)
	if err == nil && commitForm.MatchString(asked) && !namesVersion && (container == "" || asked != at.commit) {
		return at, unknownRevision(model, asked)
	}
	return at, err
}

func (at revision) commitID() string { return at.commit }

// isAbsent tells a path that is not in a version from a version that cannot be read.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrDamaged)
}

func unknownRevision(model store.Model, asked string) error {
	return notFound(noRevision, "%+q has no revision %+q: `tensorfs log` lists the versions", model.Name, asked)
}

func (h *handler) version(model store.Model, asked string) (store.Version, error) {
	if asked == mainBranch {
		return model.Current(), nil
	}
	digits := strings.ToLower(asked)
	if commitForm.MatchString(asked) {
		digits = asked[:snapshotDigits]
	}
	var byRef, byCommit, byID []store.Version
	for _, version := range slices.Backward(model.Versions) {
		switch {
		case version.Commit != "" && version.Commit == asked:
			byCommit = append(byCommit, version)
		case slices.Contains(version.Refs, asked) && !commitForm.MatchString(asked):
			byRef = append(byRef, version)
		case idForm.MatchString(asked) && strings.HasPrefix(version.Snapshot.String(), digits):
			byID = append(byID, version)
		}
	}
	switch {
	case len(byCommit) > 0:
		return byCommit[0], h.checkSameBytes(byCommit[0], byCommit[1:])
	case len(byRef) > 0:
		return byRef[0], nil
	case len(byID) == 0:
		return store.Version{}, unknownRevision(model, asked)
	case slices.ContainsFunc(byID, func(v store.Version) bool { return v.Snapshot != byID[0].Snapshot }):
		return store.Version{}, notFound(noRevision, "more than one ID starts with %s: give more digits", digits)
	}
	return byID[0], nil
}

// checkSameBytes refuses an upstream commit whose versions disagree about a file that both have.
func (h *handler) checkSameBytes(newest store.Version, earlier []store.Version) error {
	tree, err := h.tree.Store().Tree(newest.Layout)
	if err != nil {
		return err
	}
	for _, version := range earlier {
		other, err := h.tree.Store().Tree(version.Layout)
		if err != nil {
			return err
		}
		for _, was := range other.Entries() {
			if is, found := tree.Entry(was.Path); found && (is.ID != was.ID || is.Target != was.Target) {
				return notFound(noRevision, "%+q and %+q both came from this commit, but differ in %+q: ask for one by its ID, or remove the other",
					version.Ref(), newest.Ref(), was.Path)
			}
		}
	}
	return nil
}

type viewKey struct {
	layout    store.ID
	container view.Container
}

// viewCommit covers the view's files, as a later tensorfs may convert the same snapshot differently.
func (h *handler) viewCommit(at revision, container view.Container) (string, error) {
	key := viewKey{at.Layout, container}
	if commit, ok := h.viewCommits.Get(key); ok {
		return commit, nil
	}
	entries, err := list(trail{at.root}, "", true)
	if err != nil {
		return "", err
	}
	hash := blake3.NewDeriveKey("tensorfs 1 commit of a view")
	for _, entry := range entries {
		fmt.Fprintf(hash, "%q %s\n", entry.Path, entry.OID)
	}
	commit := fmt.Sprintf("%s%x", at.Snapshot.String()[:snapshotDigits], hash.Sum(nil))[:commitDigits]
	h.viewCommits.Add(key, commit)
	return commit, nil
}
