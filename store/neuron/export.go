package neuron

import (
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/format/pyjson"
)

// An export has no marker, and optimum-neuron copies its files in no fixed order.
// What it has so far must tell what is still to come.
const (
	tracedFile   = "model.neuron"
	configFile   = "config.json"
	pipelineFile = "model_index.json"
)

// compiledAs has the directories that the models of a diffusers pipeline are exported to.
var compiledAs = map[string][]string{
	"text_encoder": {"text_encoder"}, "text_encoder_2": {"text_encoder_2"}, "image_encoder": {"image_encoder"},
	"unet": {"unet"}, "transformer": {"transformer"}, "vae": {"vae_encoder", "vae_decoder"},
}

// exportGap says what shows that an export is unfinished, or is empty.
func (l listing) exportGap() (string, error) {
	if !slices.ContainsFunc(l.paths, isCompiled) {
		return "it has no .neff, .neuron or .pt file", nil
	}
	for _, name := range l.paths {
		if config := path.Join(path.Dir(name), configFile); path.Base(name) == tracedFile && !l.has(config) {
			return "it has no " + config, nil
		}
	}
	for half, other := range map[string]string{"encoder/": "decoder/", "decoder/": "encoder/"} {
		if l.has(half+tracedFile) && !l.has(other+tracedFile) {
			return "it has no " + other + tracedFile, nil
		}
	}
	return l.unmetManifest()
}

// unmetManifest finds a JSON file that is cut short, or that describes something absent.
func (l listing) unmetManifest() (string, error) {
	for _, name := range l.paths {
		if path.Ext(name) != ".json" || path.Base(name)[0] == '.' {
			continue
		}
		_, text, err := l.start(name, maxRecord+1)
		if err != nil {
			return "", err
		} else if len(text) > maxRecord {
			continue
		} else if !pyjson.Valid(text) {
			return name + " is cut short", nil
		}
		var keys map[string]any
		_ = pyjson.Unmarshal(text, &keys) // other JSON describes nothing
		if absent := l.absentPart(name, keys); absent != "" {
			return "it lacks " + absent + ", which " + name + " needs", nil
		}
	}
	return "", nil
}

func (l listing) absentPart(name string, keys map[string]any) string {
	dir, base := path.Split(name)
	if base == configFile && keys["neuron"] != nil && !l.hasUnder(dir, isCompiled) {
		return dir + tracedFile
	}
	if base != pipelineFile {
		return ""
	}
	for _, component := range slices.Sorted(maps.Keys(keys)) {
		// A component is [library, class], or [null, null] if the pipeline does without it.
		class, _ := keys[component].([]any)
		if len(class) != 2 || class[1] == nil {
			continue
		}
		for _, compiled := range compiledAs[component] {
			if !l.hasUnder(dir+compiled+"/", isCompiled) {
				return dir + compiled + "/" + tracedFile
			}
		}
		copied := component == "scheduler" || strings.HasPrefix(component, "tokenizer")
		if copied && !l.hasUnder(dir+component+"/", func(string) bool { return true }) {
			return dir + component + "/"
		}
	}
	return ""
}

func (l listing) hasUnder(prefix string, wanted func(name string) bool) bool {
	return slices.ContainsFunc(l.paths, func(name string) bool { return strings.HasPrefix(name, prefix) && wanted(name) })
}
