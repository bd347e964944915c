package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/hub/internal/upstream"
)

const (
	configType = "application/vnd.docker.container.image.v1+json"
	layerType  = "application/vnd.ollama.image."
	// usualQuant is what the Hub gives Ollama when no tag is named.
	usualQuant = "Q4_K_M"
)

var (
	splitName = regexp.MustCompile(`(?i)-\d{5}-of-\d{5}\.gguf$`)
	quantName = regexp.MustCompile(`(?i)(?:^|[-_.])((?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*)|B?F16|F32|MXFP4)(?:[-.]|$)`)
)

// ollamaFiles are those of a model, with its GGUF files apart.
type ollamaFiles struct{ all, models, projectors []entry }

func listForOllama(at served) (files ollamaFiles, err error) {
	files.all, err = at.list("", true)
	for _, file := range files.all {
		switch name := strings.ToLower(path.Base(file.Path)); {
		case file.Type != upstream.File || path.Ext(name) != ".gguf" || name[0] == '.' || name == "imatrix.gguf" || strings.HasSuffix(name, ".imatrix.gguf"):
		case strings.Contains(name, "mmproj"):
			files.projectors = append(files.projectors, file)
		default:
			files.models = append(files.models, file)
		}
	}
	return files, err
}

// quantOf returns the quantization that a file's name states, or "".
func quantOf(file entry) string {
	matches := quantName.FindAllStringSubmatch(strings.ReplaceAll(path.Base(file.Path), "-", "--"), -1) // so that neighbours share no dash
	if len(matches) == 0 {
		return ""
	}
	return strings.ToUpper(matches[len(matches)-1][1])
}

// choose finds the GGUF file that a tag means: the one of that name or quantization, or whose name ends so.
func (f ollamaFiles) choose(tag string) (entry, error) {
	var tags []string
	for _, file := range f.models {
		tags = append(tags, cmp.Or(quantOf(file), path.Base(file.Path)))
	}
	isSplit := func(file entry) bool { return splitName.MatchString(file.Path) }
	ending := regexp.MustCompile(`(?i)(^|[-./])` + regexp.QuoteMeta(tag) + `(\.gguf)?$`)
	tests := []func(entry) bool{
		func(file entry) bool { return strings.EqualFold(path.Base(file.Path), tag) },
		func(file entry) bool { return strings.EqualFold(quantOf(file), tag) && !isSplit(file) },
		func(file entry) bool { return ending.MatchString(file.Path) || strings.EqualFold(quantOf(file), tag) },
	}
	if tag == "latest" {
		tests = []func(entry) bool{
			func(file entry) bool { return quantOf(file) == usualQuant && !isSplit(file) },
			func(file entry) bool { return !isSplit(file) },
			isSplit,
		}
	}
	// Ollama shows the message of a 400, but not of a 404.
	for _, test := range tests {
		if i := slices.IndexFunc(f.models, test); i >= 0 && isSplit(f.models[i]) {
			return entry{}, refuse(http.StatusBadRequest, "", "%+q is a part of a split model, which Ollama cannot load: join the parts with llama-gguf-split", f.models[i].Path)
		} else if i >= 0 {
			return f.models[i], nil
		}
	}
	if len(tags) == 0 {
		return entry{}, refuse(http.StatusBadRequest, "", "this model has no GGUF file, and Ollama pulls nothing else")
	}
	return entry{}, refuse(http.StatusBadRequest, "", "this model has no GGUF file for the tag %+q: it has %+q", tag, slices.Compact(tags))
}

// makeImage makes the manifest for a tag.
func (h *handler) makeImage(ctx context.Context, at served, tag string) (image upstream.Image, err error) {
	files, err := listForOllama(at)
	if err != nil {
		return image, err
	}
	file, err := files.choose(tag)
	if err != nil {
		return image, err
	}
	model, err := h.fileLayer(ctx, at, file, layerType+"model")
	if err != nil {
		return image, err
	}
	image.Blobs = map[string][]byte{}
	settings, err := settingsOf(ctx, at, image.Blobs)
	image.Manifest = upstream.Manifest{
		SchemaVersion: 2, MediaType: upstream.ManifestType, Config: blobLayer(configFor(file), configType), Layers: append([]upstream.Layer{model}, settings...),
	}
	if err == nil && len(files.projectors) > 0 {
		var projector upstream.Layer
		projector, err = h.fileLayer(ctx, at, files.projectors[0], layerType+"projector")
		image.Manifest.Layers = append(image.Manifest.Layers, projector)
	}
	return image, err
}

func blobLayer(blob []byte, mediaType string) upstream.Layer {
	return upstream.Layer{MediaType: mediaType, Digest: upstream.Digest(blob), Size: int64(len(blob))}
}

// configFor has what `ollama list` shows. The rest Ollama reads from the file.
func configFor(file entry) []byte {
	text, _ := json.Marshal(map[string]string{"model_format": "gguf", "file_type": cmp.Or(quantOf(file), "unknown")}) // strings cannot fail
	return text
}

// settingsOf returns the layers of the files by which a model instructs Ollama, and puts their bytes into blobs.
func settingsOf(ctx context.Context, at served, blobs map[string][]byte) (layers []upstream.Layer, err error) {
	for _, name := range []string{"template", "system", "params"} {
		if file, err := at.stat(name); err != nil && !isMissing(err) {
			return nil, err
		} else if err != nil || file.Size == 0 || file.Size > upstream.MaxBlob {
			continue
		}
		blob, err := at.readStart(ctx, name, upstream.MaxBlob)
		if err != nil {
			return nil, err
		}
		layers, blobs[upstream.Digest(blob)] = append(layers, blobLayer(blob, layerType+name)), blob
	}
	return layers, nil
}

// knownSum returns a file's SHA-256 if that takes no reading, or else "".
func (h *handler) knownSum(file entry) (sum string) {
	if file.LFS != nil {
		return file.LFS.SHA256
	} else if file.file != nil {
		sum, _ = h.checksums.known.Get(file.file.Fingerprint())
	}
	return sum
}

func (h *handler) fileLayer(ctx context.Context, at served, file entry, mediaType string) (_ upstream.Layer, err error) {
	const largestInGit = 16 << 20
	sum := h.knownSum(file)
	switch {
	case sum != "":
	case file.file != nil:
		sum, err = h.checksums.of(file.file)
	case file.Size <= largestInGit:
		blob, err := at.readStart(ctx, file.Path, file.Size)
		return blobLayer(blob, mediaType), err
	default:
		err = refuse(http.StatusBadGateway, "", "the upstream lists no SHA-256 for %+q, which Ollama needs", file.Path)
	}
	return upstream.Layer{MediaType: mediaType, Digest: upstream.DigestPrefix + sum, Size: file.Size}, err
}
