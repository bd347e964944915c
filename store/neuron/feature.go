package neuron

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"tensorfs/store"
)

// Feature is one compilation of a model. Version and NeuronHash identify it.
type Feature struct {
	Version string `json:"compiler_version"`
	// Model is "null" for a model without a name.
	Model      string  `json:"model_name_or_path"`
	ModelHash  string  `json:"model_hash"`
	Shapes     []Shape `json:"input_shapes"`
	Precision  string  `json:"precision"`
	Cores      int     `json:"num_neuron_cores"`
	NeuronHash string  `json:"neuron_hash"`
	// Held says whether the store has the feature's files, and Path where they
	// lie beside the registry. The catalogue fills in both.
	Held bool   `json:"held"`
	Path string `json:"path,omitempty"`
}

const nameless = "null"

func (f Feature) key() string { return f.Version + "/" + f.NeuronHash }

// checkSegment accepts what is safe as the name of a directory.
func checkSegment(what, name string) error {
	if name == "" || name == "." || name == ".." || len(name) > 255 || !utf8.ValidString(name) ||
		strings.ContainsAny(name, `/\`) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("the %s %.80q cannot name a directory: it must be 1 to 255 bytes of text without a slash", what, name)
	}
	return nil
}

// checkVersion also keeps a version from taking the name of the registry or the cache.
func checkVersion(version string) error {
	if version == "" || version[0] < '0' || version[0] > '9' {
		return fmt.Errorf("%.80q is not a compiler version, such as 2.14.227.0+2d4f85be", version)
	}
	return checkSegment("compiler version", version)
}

func (f Feature) check() error {
	texts := []string{f.Model, f.Precision}
	for _, shape := range f.Shapes {
		texts = append(texts, shape.Name)
	}
	for _, text := range texts {
		// This finds bytes that are not UTF-8, and what a decoder put in their place.
		if strings.ContainsRune(text, utf8.RuneError) {
			return fmt.Errorf("%.80q is not valid Unicode text", text)
		}
	}
	if f.Cores < 0 {
		return fmt.Errorf("%d is not a number of cores", f.Cores)
	}
	if err := checkVersion(f.Version); err != nil {
		return err
	}
	if err := checkSegment("model hash", f.ModelHash); err != nil {
		return err
	}
	return checkSegment("neuron hash", f.NeuronHash)
}

// row is the value of a feature's item: four lines of JSON, as the registry
// spells them, so that writing a registry decodes nothing.
type row struct{ modelKey, model, modelHash, feature []byte }

func (f Feature) item(modelKey string) store.Item {
	shapes := make([][]byte, len(f.Shapes))
	for i, shape := range f.Shapes {
		shapes[i], _ = shape.MarshalJSON() // it cannot fail
	}
	return store.Item{Kind: featureKind, Key: f.key(), Value: fmt.Appendf(nil,
		"%s\n%s\n%s\n"+`{"input_shapes": [%s], "precision": %s, "num_neuron_cores": %d, "neuron_hash": %s}`,
		quote(modelKey), quote(f.Model), quote(f.ModelHash), bytes.Join(shapes, []byte(", ")), quote(f.Precision), f.Cores, quote(f.NeuronHash))}
}

func rowOf(item store.Item) (r row) {
	newline := []byte("\n")
	r.modelKey, r.feature, _ = bytes.Cut(item.Value, newline)
	r.model, r.feature, _ = bytes.Cut(r.feature, newline)
	r.modelHash, r.feature, _ = bytes.Cut(r.feature, newline)
	return r
}

func featureOf(item store.Item) (f Feature, err error) {
	r := rowOf(item)
	err = json.Unmarshal(r.feature, &f)
	if err == nil {
		err = json.Unmarshal(r.model, &f.Model)
	}
	if err == nil {
		err = json.Unmarshal(r.modelHash, &f.ModelHash)
	}
	if err != nil {
		return f, fmt.Errorf("the feature %s is %w (%w)", item.Key, store.ErrDamaged, err)
	}
	f.Version, _, _ = strings.Cut(item.Key, "/")
	return f, nil
}

var shortEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

// quote spells a string as Python's json module does.
func quote(text string) []byte {
	quoted := append(make([]byte, 0, len(text)+2), '"')
	for _, r := range text {
		if r >= ' ' && r <= '~' && r != '"' && r != '\\' {
			quoted = append(quoted, byte(r))
		} else if escape, short := shortEscapes[r]; short {
			quoted = append(quoted, escape...)
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				quoted = fmt.Appendf(quoted, `\u%04x`, unit)
			}
		}
	}
	return append(quoted, '"')
}

// Features lists the features that filter selects, in the registry's order.
func (c *Catalogue) Features(filter Filter) ([]Feature, error) {
	items, err := c.featureItems(filter)
	if err != nil {
		return nil, err
	}
	trees, err := c.entries(filesKind, filter.prefix(""))
	if err != nil {
		return nil, err
	}
	paths := map[string]string{}
	for _, tree := range trees {
		paths[tree.key] = tree.Path
	}
	features := make([]Feature, 0, len(items))
	for _, item := range slices.Concat(slices.Concat(arrange(items)...)...) {
		feature, err := featureOf(*item)
		if err != nil {
			return nil, err
		}
		feature.Path, feature.Held = paths[item.Key]
		features = append(features, feature)
	}
	return features, nil
}

func (c *Catalogue) featureItems(filter Filter) ([]store.Item, error) {
	items, err := c.items(featureKind, filter.prefix(""))
	if err != nil || filter.onlyVersion() {
		return items, err
	}
	items = slices.DeleteFunc(items, func(item store.Item) bool {
		feature, damage := featureOf(item)
		err = cmp.Or(err, damage)
		return !filter.matches(feature)
	})
	return items, err
}
