package hub

import (
	"net/http"

	"tensorfs/store"
	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/upstream"
)

const onlyTrusted = "only the store's owner and clients that have the server's token"

// checkAccess refuses strangers a gated model, and does not tell them that a private one exists.
func (h *handler) checkAccess(r *http.Request, name string, access upstream.Access) error {
	switch {
	case access == upstream.Public || h.access.isTrusted(r):
		return nil
	case access == upstream.Gated:
		return refuse(http.StatusForbidden, upstream.NoAccess, "%+q is gated, so %s get it", name, onlyTrusted)
	case h.mirror != nil:
		return upstream.Absent(name)
	}
	return errUnknownName
}

// checkMayRead is checkAccess for a model of the store, which may have been fetched long ago.
func (h *handler) checkMayRead(r *http.Request, model store.Model) error {
	access, err := holding.AccessOf(h.tree.Store(), model.Versions)
	if err != nil {
		return err
	}
	return h.checkAccess(r, model.Name, access)
}

// checkMayBrowse guards the routes that show all models at once. An ID also finds what has been removed.
func (h *handler) checkMayBrowse(r *http.Request, isByID bool) error {
	s := h.tree.Store()
	if hasHad, err := holding.HasHadRestricted(s); err != nil || !hasHad || h.access.isTrusted(r) {
		return err
	}
	refused := refuse(http.StatusForbidden, "", "gated or private models have been fetched to this store, so %s may browse it", onlyTrusted)
	if isByID {
		return refused
	}
	for model, err := range s.Models("") {
		if err != nil {
			return err
		}
		if access, err := holding.AccessOf(s, model.Versions); err != nil {
			return err
		} else if access != upstream.Public {
			return refused
		}
	}
	return nil
}
