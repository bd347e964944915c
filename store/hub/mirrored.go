package hub

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/mirror"
	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/hfcache"
)

// upstreamName finds the name, of one or two segments, of a model that the store lacks. It is empty if path can have none.
func upstreamName(isAPI bool, path segments) (name string, rest segments) {
	for _, depth := range []int{2, 1} {
		if depth > len(path) || isAPI && depth == len(path) && slices.Contains([]string{"refs", "auth-check"}, path[depth-1]) {
			continue
		}
		if _, ok := parseQuestion(isAPI, path[depth:]); ok && upstream.CheckName(path[:depth].String()) == nil {
			return path[:depth].String(), path[depth:]
		}
	}
	return "", nil
}

// mirrors is false for a name that the user has given to something else, which no upstream may replace.
func (h *handler) mirrors(name string, model store.Model) bool {
	if h.mirror == nil || upstream.CheckName(name) != nil {
		return false
	}
	return model.Name == "" || model.Current().Folder == "" && holding.CameFrom(model.Current().Source, name)
}

// checkDisplacesNothing refuses a new name that clashes with a model of an adopted folder, shown or not, which would lose its own.
func (h *handler) checkDisplacesNothing(name string) error {
	check := func(model store.Model, err error) error {
		if errors.Is(err, store.ErrNotFound) || err == nil && model.Current().Folder == "" {
			return nil
		} else if err != nil {
			return err
		}
		h.log.Warn("not fetched, as an adopted folder has the name: --folder serves its models", "model", name, "folder", model.Current().Folder)
		return upstream.Absent(name) // the client is not to learn of the folder
	}
	for model, err := range h.owners.Models(name + "/") {
		if err := check(model, err); err != nil {
			return err
		}
	}
	org, _, _ := strings.Cut(name, "/")
	if err := check(h.owners.Model(org)); err != nil {
		return err
	}
	return check(h.owners.Model(name))
}

// mirrored returns the upstream's revision or, if that is not to be had, one that the store has.
func (h *handler) mirrored(w *response, r *http.Request, name string, model store.Model, asked string) (served, error) {
	if h.mirror.Sent(r) {
		return nil, refuse(http.StatusBadRequest, "", "this server is its own upstream: give --upstream another URL")
	}
	// An image or a link is enough for any site to make a browser ask.
	if site := r.Header.Get("Sec-Fetch-Site"); strings.HasSuffix(site, "-site") && w.Header().Get("Access-Control-Allow-Origin") == "" {
		return nil, refuse(http.StatusForbidden, "", "a web page may use the mirror only if --allow-origin names it")
	}
	if model.Name == "" {
		if err := h.checkDisplacesNothing(name); err != nil {
			return nil, err
		}
	}
	own, hasOwn := h.standIn(r, model, asked)
	if err := upstream.CheckRevision(asked); err != nil && !hasOwn {
		return nil, notFound(noRevision, "%v", err)
	}
	commit, err := h.mirror.Commit(r.Context(), name, asked, hasOwn)
	switch {
	case err == nil:
		return mirrored{h.mirror, commit, model}, h.checkAccess(r, name, commit.Access)
	case hasOwn:
		return own, h.checkMayRead(r, model) // the upstream may just have said that it is gated
	case refusalFor(err).code == noRevision && asked != mainBranch && !h.access.isTrusted(r):
		// That would say that a private model exists.
		_, ofMain := h.mirrored(w, r, name, model, mainBranch)
		return nil, cmp.Or(ofMain, err)
	}
	return nil, err
}

// standIn finds a revision that the mirror may not know: a version by its ID, or one that was imported.
func (h *handler) standIn(r *http.Request, model store.Model, asked string) (_ revision, found bool) {
	if model.Name == "" {
		return revision{}, false
	}
	own, err := h.held(r, model, "", asked)
	isOtherBranch := asked == mainBranch && strings.HasPrefix(own.Source, holding.Scheme) &&
		!slices.Contains(own.Refs, mainBranch) && !slices.Contains(own.Refs, hfcache.KeptRef)
	return own, err == nil && !isOtherBranch
}

// mirrorRefusal is ok for the errors that only a mirror has.
func mirrorRefusal(err error) (_ refusal, ok bool) {
	failed, isUpstreams := errors.AsType[*upstream.Error](err)
	switch {
	case isUpstreams && failed.Code == upstream.NoAccess:
		return refusal{http.StatusForbidden, failed.Code, err.Error()}, true
	case isUpstreams && failed.Code != "":
		return refusal{http.StatusNotFound, failed.Code, err.Error()}, true
	case isUpstreams || errors.Is(err, upstream.ErrWrongBytes):
		return refusal{http.StatusBadGateway, "", err.Error()}, true
	case errors.Is(err, mirror.ErrNotAllowed):
		return refusal{http.StatusForbidden, "", err.Error()}, true
	case errors.Is(err, holding.ErrNoRoom):
		return refusal{http.StatusInsufficientStorage, "", err.Error()}, true
	case disk.IsFull(err):
		return refusal{http.StatusInsufficientStorage, "", holding.ErrNoRoom.Error()}, true
	case errors.Is(err, tables.ErrNested):
		return refusal{http.StatusConflict, "", "the store has names that start with this one, so it cannot take the model: move them with `tensorfs mv`"}, true
	}
	return refusal{}, false
}

// mirrored is a commit of the upstream. The store may have any of its files.
type mirrored struct {
	mirror *mirror.Mirror
	commit *upstream.Commit
	// model is empty if the store has nothing of it.
	model store.Model
}

func (at mirrored) commitID() string { return at.commit.ID }

func (at mirrored) find(path string, types ...string) (upstream.Entry, error) {
	if found, ok := at.commit.Find(path); ok && slices.Contains(types, found.Type) {
		return found, nil
	}
	return upstream.Entry{}, noSuchPath(at.commit.Name+"@"+at.commit.ID, path)
}

func (at mirrored) sendFile(w *response, r *http.Request, path string) error {
	listed, err := at.find(path, upstream.File)
	if err != nil {
		return err
	} else if w.isHead {
		return send(w, r, listed.ETag(), io.NewSectionReader(nil, 0, listed.Size), false)
	}
	file, err := at.mirror.Open(r.Context(), at.commit, listed)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.IsDoubted && strings.HasSuffix(r.Header.Get("Range"), "-") {
		r = withoutRange(r) // which has the client start over
	}
	return send(w, r, listed.ETag(), file, listed.Size > readSize && !file.IsArriving)
}

func (at mirrored) readStart(ctx context.Context, path string, size int64) ([]byte, error) {
	listed, err := at.find(path, upstream.File)
	if err != nil {
		return nil, err
	}
	file, err := at.mirror.Open(ctx, at.commit, listed)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, size))
}

func (at mirrored) stat(path string) (entry, error) {
	found, err := at.find(path, upstream.File, upstream.Directory)
	return entry{Entry: found}, err
}

func (at mirrored) list(dir string, recursive bool) ([]entry, error) {
	if _, err := at.find(dir, upstream.Directory); err != nil && dir != "" {
		return nil, err
	}
	entries := []entry{}
	for _, listed := range at.commit.Entries {
		if path.Dir(listed.Path) == cmp.Or(dir, ".") || recursive && (dir == "" || strings.HasPrefix(listed.Path, dir+"/")) {
			entries = append(entries, entry{Entry: listed})
		}
	}
	return entries, nil
}

func (at mirrored) info(context.Context) (any, error) {
	info := map[string]any{}
	for key, value := range at.commit.Info {
		info[key] = value
	}
	// A description from the store may be older than what is known of the access.
	if info["private"] = at.commit.Access == upstream.Private; at.commit.Access == upstream.Gated && !strings.HasPrefix(string(at.commit.Info["gated"]), `"`) {
		info["gated"] = "manual"
	}
	entries, err := at.list("", true)
	info["siblings"] = siblingsOf(entries)
	return info, err
}

// refs always has the mirror's own main, which may be some minutes behind.
func (at mirrored) refs(ctx context.Context) (upstream.Refs, error) {
	refs, err := at.mirror.Refs(ctx, at.commit)
	if err != nil {
		refs = upstream.NoRefs()
		for _, name := range refNames(at.model) {
			for _, version := range slices.Backward(at.model.Versions) {
				if slices.Contains(version.Refs, name) && name != hfcache.KeptRef {
					refs.Branches = append(refs.Branches, branch(name, version.Commit))
					break
				}
			}
		}
	}
	refs.Branches = slices.DeleteFunc(refs.Branches, func(ref upstream.Ref) bool { return ref.Name == mainBranch })
	refs.Branches = slices.Insert(refs.Branches, 0, branch(mainBranch, at.commit.ID))
	return refs, nil
}

// history is the upstream's. Without that, the store knows no more than when it got the commit.
func (at mirrored) history(ctx context.Context) (any, error) {
	history, err := at.mirror.History(ctx, at.commit)
	if err == nil {
		return history, nil
	}
	for _, version := range at.model.Versions {
		if version.Commit == at.commit.ID {
			return []change{newChange(at.commit.ID, version)}, nil
		}
	}
	return nil, err
}
