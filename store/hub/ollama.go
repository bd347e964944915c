package hub

import (
	"bytes"
	"maps"
	"net/http"
	"strings"

	"tensorfs/store"
	"tensorfs/store/hub/internal/upstream"
)

// isForOllama matches /v2/ORG/NAME/manifests/TAG and /v2/ORG/NAME/blobs/DIGEST, but no file of a model called v2.
func isForOllama(path segments) bool {
	return len(path) == 5 && path[0] == "v2" && path[1] != "resolve" && (path[3] == "manifests" || path[3] == "blobs")
}

// ollama answers `ollama pull`, which knows no revisions, from main.
func (h *handler) ollama(w *response, r *http.Request, name segments, kind, ref string) error {
	at, err := h.servedToOllama(w, r, name)
	if err != nil {
		return err
	}
	if kind == "blobs" {
		// Ollama asks where a blob is before it fetches the parts, and takes a 200 for an answer if that says so.
		w.Header().Set("Location", "./"+ref)
		return h.sendBlob(w, r, at, ref)
	}
	if !upstream.TagForm.MatchString(ref) {
		return refuse(http.StatusBadRequest, "", "%+.200q is not a tag", ref)
	}
	var image upstream.Image
	var found bool
	if from, isMirrored := at.(mirrored); isMirrored {
		image, found, err = h.mirror.Image(r.Context(), from.commit, ref)
	}
	if err == nil && !found {
		image, err = h.makeImage(r.Context(), at, ref)
	}
	if err == nil {
		w.jsonAs(upstream.ManifestType, image.Manifest)
	}
	return err
}

// servedToOllama also finds a name of one segment, which Ollama puts under library/.
func (h *handler) servedToOllama(w *response, r *http.Request, name segments) (served, error) {
	model, _, err := h.model(name)
	if isMissing(err) && name.take("library") {
		model, _, err = h.model(name)
	}
	if err == nil && model.Name != name.String() {
		return nil, errUnknownName
	} else if err != nil && (!isMissing(err) || !h.mirrors(name.String(), store.Model{})) {
		return nil, err
	}
	return h.served(w, r, name.String(), model, "", mainBranch)
}

// sendBlob looks first where that takes no hashing, since a model may have dozens of large files.
func (h *handler) sendBlob(w *response, r *http.Request, at served, digest string) error {
	sum := strings.TrimPrefix(digest, upstream.DigestPrefix)
	files, err := listForOllama(at)
	if err != nil {
		return err
	}
	for _, file := range files.all {
		if known := h.knownSum(file); known != "" && known == sum {
			return at.sendFile(w, r, file.Path)
		}
	}
	blobs, err := h.smallBlobs(r, at, files)
	if blob, found := blobs[digest]; found {
		return send(w, r, sum, bytes.NewReader(blob), false)
	} else if err != nil {
		return err
	}
	// The server has been restarted since it sent the manifest.
	for _, file := range append(files.models, files.projectors...) {
		if layer, err := h.fileLayer(r.Context(), at, file, ""); err != nil {
			return err
		} else if layer.Digest == digest {
			return at.sendFile(w, r, file.Path)
		}
	}
	return notFound(noEntry, "no file has the digest %+.100q", digest)
}

// smallBlobs returns, by digest, those of all the model's manifests that are no large files. With an error it returns some.
func (h *handler) smallBlobs(r *http.Request, at served, files ollamaFiles) (map[string][]byte, error) {
	blobs := map[string][]byte{}
	if from, isMirrored := at.(mirrored); isMirrored {
		images, err := h.mirror.Images(from.commit)
		if err != nil {
			return nil, err
		}
		for _, image := range images {
			maps.Copy(blobs, image.Blobs)
		}
	}
	for _, file := range files.models {
		config := configFor(file)
		blobs[upstream.Digest(config)] = config
	}
	_, err := settingsOf(r.Context(), at, blobs)
	return blobs, err
}
