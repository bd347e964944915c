package tvm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/format/pyjson"
	"tensorfs/store/internal/testutil/testenv"
)

func TestLlamaFollowsFromThePackingRule(t *testing.T) {
	text, err := os.ReadFile(testenv.Sample(t, "tvm/llama-2-7b-q4f16_1.ndarray-cache.json"))
	var want manifest
	if err != nil || pyjson.Unmarshal(text, &want) != nil {
		t.Fatal("unreadable sample", err)
	}
	tensors := make([]format.Tensor, 327)
	for _, shard := range want.Shards {
		for _, r := range shard.Records {
			var i int
			if _, err := fmt.Sscanf(r.Name, "param_%d", &i); err != nil {
				t.Fatal(err)
			}
			tensors[i] = format.Tensor{Name: r.Name, DType: format.DType(r.DType), Shape: r.Shape, Size: r.Size}
		}
	}
	got, err := Pack(tensors)
	if err != nil || !slices.EqualFunc(got, want.Shards, func(a, b Shard) bool {
		return a.Path == b.Path && a.Size == b.Size && slices.EqualFunc(a.Records, b.Records, func(a, b Record) bool { return a.Name == b.Name && a.Offset == b.Offset })
	}) {
		t.Errorf("%d shards, %v", len(got), err)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		t.Fatal(err)
	}
	if canonical, err := Canonical(compact.Bytes()); !bytes.Equal(canonical, text) {
		t.Error("the sample is not canonical", err)
	}
}

func TestCanonicalEscapesAsPythonDoes(t *testing.T) {
	got, err := Canonical([]byte(`{"records":[],"n":"<é😀>","x":1.0}`))
	want := "{\n    \"metadata\": {},\n    \"records\": [],\n    \"n\": \"<\\u00e9\\ud83d\\ude00>\",\n    \"x\": 1.0\n}"
	if string(got) != want {
		t.Errorf("%s, %v", got, err)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"records":[{"dataPath":"s","nbytes":8,"records":[{"name":"w","shape":[4],"dtype":"float32","format":"f32-to-bf16","nbytes":8,"byteOffset":0}]}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		report := formattest.Examine(t, formattest.Dir{ManifestNames[0]: text, "s": make([]byte, 8)}, Format)
		if len(report.Parts) == 0 {
			return
		}
		if canonical, err := Canonical(text); err != nil || !pyjson.Valid(canonical) {
			t.Fatalf("an accepted manifest cannot be shown: %v", err)
		}
	})
}
