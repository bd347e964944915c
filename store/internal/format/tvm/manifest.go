package tvm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf16"
	"unicode/utf8"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/pyjson"
)

const shardCap = 32 << 20

// Pack lays tensors out in shards as TVM's writer does.
func Pack(tensors []format.Tensor) ([]Shard, error) {
	var shards []Shard
	add := func(shard *Shard, t format.Tensor) {
		shard.Records = append(shard.Records, Record{t.Name, append([]int64{}, t.Shape...), string(t.DType), "raw", t.Size, shard.Size})
		shard.Size += t.Size
	}
	finish := func(shard Shard) {
		shard.Path, shard.Format = fmt.Sprintf("params_shard_%d.bin", len(shards)), "raw-shard"
		shards = append(shards, shard)
	}
	var open Shard
	for _, t := range tensors {
		switch {
		case t.DType.Width() == 0 || t.DType == format.Complex64 || t.DType == format.Complex128:
			return nil, fmt.Errorf("tensor %q has the type %q, which TVM lacks", t.Name, t.DType)
		case !utf8.ValidString(t.Name):
			return nil, fmt.Errorf("a manifest cannot hold the name %q", t.Name)
		case open.Size+t.Size < shardCap:
			add(&open, t)
		case 2*t.Size >= shardCap:
			var alone Shard
			add(&alone, t)
			finish(alone)
		default:
			finish(open)
			open = Shard{}
			add(&open, t)
		}
	}
	if len(open.Records) > 0 {
		finish(open)
	}
	return shards, nil
}

// Manifest returns the manifest of shards.
func Manifest(shards []Shard) ([]byte, error) {
	var tensors, size int64
	for _, shard := range shards {
		tensors, size = tensors+int64(len(shard.Records)), size+shard.Size
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(manifest{fmt.Appendf(nil, `{"ParamSize":%d,"ParamBytes":%d.0}`, tensors, size), shards}); err != nil {
		return nil, err
	}
	return Canonical(text.Bytes())
}

// Canonical returns a manifest as TVM's writer would have saved it. Keys,
// their order and numbers stay as they are.
func Canonical(text []byte) ([]byte, error) {
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	var keys struct{ Metadata json.RawMessage }
	if err := pyjson.Unmarshal(text, &keys); err != nil {
		return nil, err
	}
	if keys.Metadata == nil { // the Python reader needs it
		text = slices.Concat([]byte(`{"metadata":{},`), text[1:])
	}
	indented, err := pyjson.Indent(text, "    ")
	if err != nil {
		return nil, err
	}
	ascii := make([]byte, 0, len(indented))
	for _, r := range string(indented) {
		if r < 0x7f {
			ascii = append(ascii, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return ascii, nil
}
