package models

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"

	"tensorfs/store/internal/folder/history"
)

// ollamaCache has manifests/HOST/NAMESPACE/NAME/TAG, which name files in blobs/.
type ollamaCache struct {
	*search
	dir string
}

func (o ollamaCache) claims(subdirectory string) bool {
	name := path.Base(subdirectory)
	return name == "manifests" || name == "blobs"
}

func (o ollamaCache) models() (models []*found) {
	manifests := path.Join(o.dir, "manifests")
	seen := 0
	for e := range o.under(manifests) {
		if seen++; seen > 16*mostEntries {
			return nil
		}
		place := strings.TrimPrefix(e.Path, manifests+"/")
		if !e.IsDir() && strings.Count(place, "/") == 3 && utf8.ValidString(place) && path.Base(place)[0] != '.' {
			models = append(models, o.model(e, ollamaName(place)))
		}
	}
	return models
}

// ollamaName leaves out what `ollama list` does.
func ollamaName(place string) string {
	name := path.Dir(place) + ":" + path.Base(place)
	if rest, isDefault := strings.CutPrefix(name, "registry.ollama.ai/"); isDefault {
		return strings.TrimPrefix(rest, "library/")
	}
	return name
}

type layer struct{ MediaType, Digest, Name string }

var digestForm = regexp.MustCompile(`^sha256[:-][0-9a-f]{64}$`)

func (o ollamaCache) model(e *history.Entry, name string) *found {
	const largestManifest = 4 << 20
	model := o.newModel(o.dir, e.Path, path.Dir(e.Path))
	model.name = name
	var manifest struct {
		Config layer
		Layers []layer
	}
	file := model.resolve(e.Path)
	if json.Unmarshal(o.text(file, largestManifest), &manifest) != nil || len(manifest.Layers) == 0 || len(manifest.Layers) > mostEntries {
		return model
	}
	model.addAs("manifest.json", file)
	if manifest.Config.Digest != "" {
		manifest.Layers = append(manifest.Layers, layer{Digest: manifest.Config.Digest, Name: "ollama-config.json"})
	}
	for _, l := range manifest.Layers {
		var blob *history.Entry
		if digestForm.MatchString(l.Digest) {
			blob = model.resolve(path.Join(o.dir, "blobs", strings.Replace(l.Digest, ":", "-", 1)))
		}
		if blob == nil || !blob.IsFile() {
			model.lacks = true
			break
		}
		model.addAs(freeName(model, l.fileName()), blob)
	}
	return model
}

var layerFiles = map[string]string{
	"model": "model.gguf", "projector": "mmproj.gguf", "adapter": "adapter.gguf",
	"params": "params.json", "messages": "messages.json", "license": "LICENSE",
}

var oddInName = regexp.MustCompile(`[^\w.-]+`)

// fileName is one element of a path, whatever the manifest says.
func (l layer) fileName() string {
	const longest = 200
	_, role, _ := strings.Cut(l.MediaType, "application/vnd.ollama.image.")
	name := cmp.Or(l.Name, layerFiles[role], role)
	if role == "tensor" {
		name += ".safetensors"
	}
	name = oddInName.ReplaceAllString(name, "_")
	return cmp.Or(strings.TrimLeft(name[max(0, len(name)-longest):], "."), "layer")
}

func freeName(model *found, name string) string {
	free, extension := name, path.Ext(name)
	for n := 2; model.parts[free].Path != ""; n++ {
		free = fmt.Sprintf("%s-%d%s", strings.TrimSuffix(name, extension), n, extension)
	}
	return free
}
