// Package tvm reads and writes the manifest that TVM, MLC and WebLLM keep
// beside their parameter shards.
package tvm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/pyjson"
)

// Format recognises a manifest by name, and with it its shards.
var Format = format.Format{Name: "tvm", Match: match, Parse: parse, Describe: describe}

// ManifestNames are the two names of one content. TVM 0.22 changed from the first to the second.
var ManifestNames = []string{"ndarray-cache.json", "tensor-cache.json"}

type manifest struct {
	Metadata json.RawMessage `json:"metadata"`
	Shards   []Shard         `json:"records"`
}

// Shard is a manifest's description of one file.
type Shard struct {
	Path    string   `json:"dataPath"`
	Format  string   `json:"format"`
	Size    int64    `json:"nbytes"`
	Records []Record `json:"records"`
	MD5     string   `json:"md5sum"`
}

// Record places a tensor in its shard.
type Record struct {
	Name   string  `json:"name"`
	Shape  []int64 `json:"shape"`
	DType  string  `json:"dtype"`
	Format string  `json:"format"`
	Size   int64   `json:"nbytes"`
	Offset int64   `json:"byteOffset"`
}

var olderDTypes = map[string]format.DType{"e4m3_float8": format.Float8E4M3, "e5m2_float8": format.Float8E5M2}

func match(name string, _ []byte) bool { return slices.Contains(ManifestNames, path.Base(name)) }

func parse(dir format.Dir, name string, f format.File) ([]format.Part, error) {
	text, err := format.ReadText(name, f)
	if err != nil {
		return nil, err
	}
	parts, sizes, err := read(name, text)
	if err != nil || parts == nil {
		return nil, err
	}
	for i, part := range parts {
		size, err := format.ListedSize(dir, part.Path, name)
		if err != nil {
			return nil, err
		}
		if size < sizes[i] {
			return nil, format.Truncated(part.Path, size, sizes[i])
		} else if size > sizes[i] {
			return nil, format.Damaged(part.Path, "has the wrong size (%s bytes; %s expects %s)", humanize.Comma(size), name, humanize.Comma(sizes[i]))
		}
	}
	return append(parts, format.Part{Path: name}), nil
}

func describe(name string, f format.File) ([]format.Part, error) {
	start, err := format.ReadHead(f, 64<<10)
	if err != nil || !match(name, nil) && !bytes.Contains(start, []byte(`"dataPath"`)) {
		return nil, err
	}
	text, err := format.ReadText(name, f)
	if err != nil {
		return nil, err
	}
	parts, _, err := read(name, text)
	return parts, err
}

// read returns a part and a size for each shard, or nil for JSON of another kind.
func read(name string, text []byte) (parts []format.Part, sizes []int64, err error) {
	if n := bytes.Count(text, []byte("{")); n > 3*format.MaxTensors {
		return nil, nil, format.PastLimit(name, "records", uint64(n), format.MaxTensors)
	}
	var m manifest
	if err := pyjson.Unmarshal(text, &m); err != nil && !pyjson.Valid(text) {
		return nil, nil, format.Damaged(name, "is truncated or is not JSON (%v)", err)
	} else if err != nil && bytes.Contains(text, []byte(`"dataPath"`)) {
		return nil, nil, format.Damaged(name, "is malformed (%v)", err)
	} else if err != nil || !slices.ContainsFunc(m.Shards, func(s Shard) bool { return s.Path != "" }) {
		return nil, nil, nil
	}
	seen := map[string]bool{}
	for _, shard := range m.Shards {
		part := format.Part{MD5: strings.ToLower(shard.MD5)}
		if part.Path, err = format.Sibling(name, shard.Path); err != nil {
			return nil, nil, err
		}
		if seen[part.Path] || shard.Size < 0 {
			return nil, nil, format.Damaged(name, "lists %.200q twice or with a negative size", shard.Path)
		}
		seen[part.Path] = true
		for _, record := range shard.Records {
			tensor, err := record.tensor(name, shard)
			if err != nil {
				return nil, nil, err
			}
			part.Tensors = append(part.Tensors, tensor)
		}
		parts, sizes = append(parts, part), append(sizes, shard.Size)
	}
	return parts, sizes, nil
}

func (r Record) tensor(manifest string, shard Shard) (format.Tensor, error) {
	t := format.Tensor{Name: r.Name, DType: cmp.Or(olderDTypes[r.DType], format.DType(r.DType)), Shape: r.Shape, Offset: r.Offset, Size: r.Size}
	if r.Offset < 0 || r.Size < 0 || r.Size > shard.Size-r.Offset {
		return t, format.Damaged(manifest, "gives tensor %.200q offsets out of range (%d bytes at %d, and %.200q has %d)", r.Name, r.Size, r.Offset, shard.Path, shard.Size)
	}
	width := t.DType.Width()
	switch {
	case r.Format == "f32-to-bf16" && t.DType == format.Float32:
		t.Encoding, width = format.Halved, 2
	case r.Format != "f32-to-bf16" && r.Format != "raw" && r.Format != "":
		t.Encoding, t.Note, width = format.Irregular, "is encoded as "+r.Format, 0
	}
	return t, format.CheckShape(manifest, t, width)
}
