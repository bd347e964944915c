package faulttest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/testutil/modeltest"
)

// Files holds a tree's contents by path.
type Files map[string][]byte

// Weights is just large enough to find a base by its sketch.
func Weights(seed uint64) []byte {
	random, data := rand.New(rand.NewPCG(seed, 0)), []byte{}
	for range 8 << 10 {
		// Integers keep these bytes the same on every platform.
		value := float32(random.IntN(1<<12)+random.IntN(1<<12)-1<<12) / (1 << 16)
		data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(value)>>16))
	}
	return data
}

// Tuned changes the last bit of about half the values.
func Tuned(seed uint64, tensor []byte) []byte {
	random, data := rand.New(rand.NewPCG(seed, 1)), bytes.Clone(tensor)
	for i := 0; i < len(data); i += 2 {
		data[i] ^= byte(random.IntN(2))
	}
	return data
}

// drifted takes a tensor some random steps, so that each is closest to the one before.
func drifted(steps int, tensor []byte) []byte {
	random, data := rand.New(rand.NewPCG(1, 2)), bytes.Clone(tensor)
	for range steps {
		for value := range slices.Chunk(data, 2) {
			binary.LittleEndian.PutUint16(value, binary.LittleEndian.Uint16(value)+uint16(random.IntN(3)))
		}
	}
	return data
}

// widened returns a model of one bf16 tensor as f32.
func widened(tensor []byte) Files {
	w := modeltest.Tensor{Name: "w", Shape: []int64{int64(len(tensor) / 2)}, Data: tensor}
	return Files{"model.safetensors": modeltest.Safetensors(w.Cast(codec.WidenBF16))}
}

// matrix is just large enough to be found by tensors of other types.
var matrix = slices.Concat(Weights(4), Weights(5), Weights(6), Weights(7))

// quantized returns a model of one bf16 tensor as Q8_0.
func quantized(tensor []byte) Files {
	w := modeltest.Tensor{Name: "w", Shape: []int64{1, int64(len(tensor) / 2)}, Data: tensor}
	return Files{"model.gguf": modeltest.GGUF(w.Cast(codec.WidenBF16).Quantized("Q8_0", 32))}
}

// ModelOf returns a config and a safetensors file.
func ModelOf(config string, tensors ...[]byte) Files {
	var fields []string
	var data []byte
	for i, tensor := range tensors {
		fields = append(fields, fmt.Sprintf(`"w%d":{"dtype":"BF16","shape":[%d],"data_offsets":[%d,%d]}`, i, len(tensor)/2, len(data), len(data)+len(tensor)))
		data = append(data, tensor...)
	}
	header := "{" + strings.Join(fields, ",") + "}"
	return Files{
		"config.json":       []byte(config),
		"model.safetensors": slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data),
	}
}

// Trees are all that these tests store. "tuned" is a delta against
// "base", "half" shares one tensor with it, and "other" none. "next" and "last"
// make a chain that starts at "other", and "wide" is a cast of "last". "codes" is "matrix", quantized.
var Trees = map[string]Files{
	"base":   ModelOf(`{"step":0}`, Weights(1), Weights(2)),
	"tuned":  ModelOf(`{"step":1}`, Tuned(1, Weights(1)), Weights(2)),
	"half":   ModelOf(`{"step":0}`, Weights(2)),
	"other":  ModelOf(`{"step":2}`, Weights(3)),
	"next":   ModelOf(`{"step":3}`, drifted(1, Weights(3))),
	"last":   ModelOf(`{"step":4}`, drifted(2, Weights(3))),
	"wide":   widened(drifted(2, Weights(3))),
	"matrix": ModelOf(`{"step":5}`, matrix),
	"codes":  quantized(matrix),
	"cache":  {"graph/compiled.bin": bytes.Repeat([]byte("kernel"), 50), "empty": {}},
}

// Write makes the files under dir, and returns dir.
func (f Files) Write(t testing.TB, dir string) string {
	t.Helper()
	for name, data := range f {
		path := filepath.Join(dir, name)
		NoError(t, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
	}
	return dir
}

// ChunkOf is the key of a tree's first tensor.
func ChunkOf(label string) object.Key {
	file := Trees[label]["model.safetensors"]
	data := file[8+binary.LittleEndian.Uint64(file):]
	if label == "wide" {
		return object.KeyOf(object.KindChunk, data)
	}
	return object.KeyOf(object.KindChunk, data[:len(Weights(1))])
}

// Mixed has versions, a delta whose base has no name, an item, and work for gc.
var Mixed = []string{"add base gone", "add half a", "add tuned a", "item cache k", "add other dead", "rm gone", "rm dead"}

// MixedContents is what Mixed leaves.
const MixedContents = "a=half,tuned @k=cache"
