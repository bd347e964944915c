package upstream

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// ManifestType is the media type of a Manifest.
const ManifestType = "application/vnd.docker.distribution.manifest.v2+json"

// Manifest is what `ollama pull` asks for first.
type Manifest struct {
	SchemaVersion int     `json:"schemaVersion"`
	MediaType     string  `json:"mediaType"`
	Config        Layer   `json:"config"`
	Layers        []Layer `json:"layers"`
}

// Layer names a blob of a manifest.
type Layer struct {
	MediaType string `json:"mediaType"`
	Digest    string `json:"digest"`
	Size      int64  `json:"size"`
}

// Image is a manifest and, by their digests, those of its blobs that are no files of the model. Its JSON is part of the store format.
type Image struct {
	Manifest Manifest          `json:"manifest"`
	Blobs    map[string][]byte `json:"blobs"`
}

// DigestPrefix starts the digest of a blob.
const DigestPrefix = "sha256:"

// MaxBlob bounds a blob that is no file.
const MaxBlob = 1 << 20

// Digest returns the name of a blob.
func Digest(blob []byte) string { return fmt.Sprintf("%s%x", DigestPrefix, sha256.Sum256(blob)) }

// TagForm matches the tags that Ollama takes.
var TagForm = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// Image returns the upstream's manifest for a tag. The Hub's has a chat template, which it makes from that of the GGUF file.
func (c *Client) Image(ctx context.Context, commit *Commit, tag string) (Image, error) {
	const mostLayers = 16
	image := Image{Blobs: map[string][]byte{}}
	text, _, err := c.read(ctx, c.address("v2/"+commit.Name, "manifests", tag), http.Header{"Accept": {ManifestType}}, false)
	if err != nil {
		return image, err
	}
	if json.Unmarshal(text, &image.Manifest) != nil || len(image.Manifest.Layers) == 0 || len(image.Manifest.Layers) > mostLayers {
		return image, malformed("has no manifest for Ollama")
	}
	for _, layer := range append(image.Manifest.Layers, image.Manifest.Config) {
		sum := strings.TrimPrefix(layer.Digest, DigestPrefix)
		if slices.ContainsFunc(commit.Entries, func(e Entry) bool { return e.LFS != nil && e.LFS.SHA256 == sum }) {
			continue
		} else if layer.Size > MaxBlob || !longHash.MatchString(sum) {
			return image, malformed("has a manifest for another commit than %s", commit.ID)
		}
		blob, _, err := c.read(ctx, c.address("v2/"+commit.Name, "blobs", layer.Digest), nil, true)
		if err != nil {
			return image, err
		} else if Digest(blob) != layer.Digest || int64(len(blob)) != layer.Size {
			return image, ErrWrongBytes
		}
		image.Blobs[layer.Digest] = blob
	}
	return image, nil
}
