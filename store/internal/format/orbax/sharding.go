package orbax

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/pyjson"
)

// shardings is a _sharding file. Its keys are the names of arrays, in base64 or
// in old files plain, and its values are JSON within a string.
type shardings map[string]string

// parseShardings returns nil for JSON of another shape.
func parseShardings(path string, text []byte) (shardings, error) {
	if !pyjson.Valid(text) {
		return nil, badJSON(path)
	}
	var all shardings
	if pyjson.Unmarshal(text, &all) != nil {
		return nil, nil
	}
	if len(all) > format.MaxTensors {
		return nil, format.PastLimit(path, "tensors", uint64(len(all)), format.MaxTensors)
	}
	return all, nil
}

func (c *checkpoint) readShardings() (shardings, error) {
	text, err := c.text(shardingFile)
	if text == nil || err != nil {
		return nil, err
	}
	return parseShardings(c.beside(shardingFile), text)
}

func (s shardings) of(name string) sharding {
	return parseSharding(cmp.Or(s[base64.URLEncoding.EncodeToString([]byte(name))], s[name]))
}

// names decodes the keys only if all are base64 of text, as a plain "bias" is base64 too.
func (s shardings) names() []string {
	var names []string
	for key := range s {
		name, err := base64.URLEncoding.Strict().DecodeString(key)
		if err != nil || !utf8.Valid(name) || strings.ContainsFunc(string(name), isBinary) {
			return slices.Sorted(maps.Keys(s))
		}
		names = append(names, string(name))
	}
	slices.Sort(names)
	return names
}

func isBinary(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }

type sharding struct {
	Type   string `json:"sharding_type"`
	Device string `json:"device_str"`
	Shape  []int64
	Axes   []string `json:"axis_names"`
	// Spec holds for each dimension null, an axis or a list of axes.
	Spec []any `json:"partition_spec"`
}

func parseSharding(text string) sharding {
	var s sharding
	if json.Unmarshal([]byte(text), &s) != nil {
		return sharding{Type: s.Type}
	}
	return s
}

// placement reads "cpu:0", or "mesh(data=2, model=4) P(data, None)".
func (s sharding) placement() (text string, pinned bool) {
	if s.Device != "" {
		return s.Device, true
	}
	if s.Axes == nil || len(s.Axes) != len(s.Shape) {
		return s.Type, false
	}
	axes := make([]string, len(s.Axes))
	for i, axis := range s.Axes {
		axes[i] = fmt.Sprintf("%s=%d", axis, s.Shape[i])
	}
	return fmt.Sprintf("mesh(%s) P%s", strings.Join(axes, ", "), formatSpec(s.Spec, 2)), false
}

// formatSpec writes a partition spec, whose lists nest depth deep, much as JAX does.
func formatSpec(spec any, depth int) string {
	switch spec := spec.(type) {
	case nil:
		return "None"
	case string:
		return spec
	case []any:
		if depth > 0 {
			items := make([]string, len(spec))
			for i, item := range spec {
				items[i] = formatSpec(item, depth-1)
			}
			return "(" + strings.Join(items, ", ") + ")"
		}
	}
	return "?"
}

var shardingStart = regexp.MustCompile(`^\x{feff}?\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*"\{[^}]*\\"(?:sharding_type|axis_names)\\"`)

// describe reads a _sharding file under any name.
func describe(path string, f format.File) ([]format.Part, error) {
	head, err := format.ReadHead(f, 4096)
	if err != nil || !shardingStart.Match(head) {
		return nil, err
	}
	text, err := format.ReadText(path, f)
	if err != nil {
		return nil, err
	}
	all, err := parseShardings(path, text)
	if all == nil {
		return nil, err
	}
	part := format.Part{Path: path}
	for _, name := range all.names() {
		t := format.Tensor{Name: name, Encoding: format.Absent, Note: "is only named in a _sharding file"}
		t.Placement, t.Pinned = all.of(name).placement()
		part.Tensors = append(part.Tensors, t)
	}
	return []format.Part{part}, nil
}
