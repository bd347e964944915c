// Package modeltest makes small models for tests.
package modeltest

import (
	"bytes"
	"crypto/md5"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/format/safetensors"
	"tensorfs/store/internal/format/tvm"
	"tensorfs/store/internal/storage/codec"
)

// Tensor is a named array with its values.
type Tensor struct {
	Name  string
	DType format.DType
	Shape []int64
	Data  []byte
}

// Weights returns a one-dimensional float32 tensor near N(0, 0.02).
func Weights(name string, seed uint64, elements int) Tensor {
	random := rand.New(rand.NewPCG(seed, 0))
	values := make([]float32, elements)
	for i := range values {
		values[i] = float32(random.NormFloat64() * 0.02)
	}
	return Floats(name, values...)
}

// Floats returns a one-dimensional float32 tensor.
func Floats(name string, values ...float32) Tensor {
	data := []byte{}
	for _, value := range values {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value))
	}
	return Tensor{name, format.Float32, []int64{int64(len(values))}, data}
}

// Named returns t under another name.
func (t Tensor) Named(name string) Tensor {
	t.Name = name
	return t
}

// Tuned returns a float32 tensor with the lowest bits of each value changed.
func (t Tensor) Tuned(seed uint64) Tensor {
	random := rand.New(rand.NewPCG(seed, 1))
	t.Data = bytes.Clone(t.Data)
	for i := 0; i < len(t.Data); i += 4 {
		t.Data[i] ^= byte(random.IntN(16))
	}
	return t
}

// Stepped returns a float32 tensor in which each value has moved a little, as in a step of training.
func (t Tensor) Stepped(seed uint64) Tensor {
	random := rand.New(rand.NewPCG(seed, 2))
	t.Data = bytes.Clone(t.Data)
	for value := range slices.Chunk(t.Data, 4) {
		moved := math.Float32frombits(binary.LittleEndian.Uint32(value)) + float32(random.NormFloat64()*1e-4)
		binary.LittleEndian.PutUint32(value, math.Float32bits(moved))
	}
	return t
}

// Cast returns t in the type that cast gives.
func (t Tensor) Cast(cast codec.Cast) Tensor {
	size := len(t.Data) / 2
	switch {
	case cast.Widens():
		t.DType, size = format.Float32, len(t.Data)*2
	case cast == codec.RoundToBF16 || cast == codec.TruncateToBF16:
		t.DType = format.BFloat16
	default:
		t.DType = format.Float16
	}
	source := t.Data
	t.Data = make([]byte, size)
	cast.Apply(t.Data, source)
	return t
}

func described(tensors []Tensor) (all []format.Tensor) {
	for _, t := range tensors {
		all = append(all, format.Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape, Size: int64(len(t.Data))})
	}
	return all
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Safetensors returns a safetensors file.
func Safetensors(tensors ...Tensor) []byte {
	file := must(safetensors.Header(described(tensors)))
	for _, t := range tensors {
		file = append(file, t.Data...)
	}
	return file
}

// NPY returns a NumPy file of a float32 tensor.
func NPY(t Tensor) []byte {
	header := fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%d,), }", t.Shape[0])
	header += strings.Repeat(" ", 117-len(header)) + "\n"
	return append([]byte("\x93NUMPY\x01\x00\x76\x00"+header), t.Data...)
}

// TVM returns a manifest and its shards.
func TVM(tensors ...Tensor) Files {
	files, data := Files{}, map[string][]byte{}
	for _, t := range tensors {
		data[t.Name] = t.Data
	}
	shards := must(tvm.Pack(described(tensors)))
	for i, shard := range shards {
		for _, record := range shard.Records {
			files[shard.Path] = append(files[shard.Path], data[record.Name]...)
		}
		sum := md5.Sum(files[shard.Path])
		shards[i].MD5 = hex.EncodeToString(sum[:])
	}
	files[tvm.ManifestNames[0]] = must(tvm.Manifest(shards))
	return files
}

// ONNX returns a graph of one-dimensional float32 tensors, and the external data that holds the first.
func ONNX(external Tensor, inline ...Tensor) Files {
	const graph, initializer, dims, dataType, name, raw, externalData, location = 7, 5, 1, 2, 8, 9, 13, 14
	message, varint := formattest.Message, formattest.Varint
	vector := func(t Tensor, values string) string {
		return message(initializer, varint(dims, t.Shape[0]), varint(dataType, 1), message(name, t.Name), values)
	}
	tensors := vector(external, varint(location, 1)+message(externalData, message(1, "location"), message(2, "model.onnx_data")))
	for _, t := range inline {
		tensors += vector(t, message(raw, string(t.Data)))
	}
	return Files{"model.onnx": []byte(varint(1, 10) + message(graph, tensors)), "model.onnx_data": external.Data}
}

// Files holds contents by slash-separated path.
type Files map[string][]byte

// Write saves the files in a new directory called "model", and returns it.
func (f Files) Write(t testing.TB) string {
	t.Helper()
	return f.WriteTo(t, filepath.Join(t.TempDir(), "model"))
}

// WriteTo saves the files under dir, and returns dir.
func (f Files) WriteTo(t testing.TB, dir string) string {
	t.Helper()
	err := os.MkdirAll(dir, 0o755)
	for name, data := range f {
		path := filepath.Join(dir, name)
		if err == nil {
			err = os.MkdirAll(filepath.Dir(path), 0o755)
		}
		if err == nil {
			err = os.WriteFile(path, data, 0o644)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
