package gguf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/testutil/testenv"
)

// file is a GGUF file to build. Values are strings or numbers of a fixed size.
type file struct {
	order     binary.ByteOrder
	alignment int
	keys      [][]any
	tensors   [][]any
	dataSize  int
}

func entry(name string, typeID uint32, offset uint64, dims ...uint64) []any {
	return []any{name, uint32(len(dims)), dims, typeID, offset}
}

func (f file) bytes() []byte {
	if f.order == nil {
		f.order = binary.LittleEndian
	}
	data := []byte("GGUF")
	counts := []any{uint32(3), uint64(len(f.tensors)), uint64(len(f.keys))}
	for _, value := range slices.Concat(counts, slices.Concat(f.keys...), slices.Concat(f.tensors...)) {
		if text, ok := value.(string); ok {
			data, _ = binary.Append(data, f.order, uint64(len(text)))
			value = []byte(text)
		}
		data, _ = binary.Append(data, f.order, value)
	}
	for f.dataSize > 0 && len(data)%max(f.alignment, defaultAlignment) != 0 {
		data = append(data, 0)
	}
	return append(data, make([]byte, f.dataSize)...)
}

var mixed = file{
	alignment: 512,
	keys: [][]any{
		{"tokens", uint32(arrayValue), uint32(stringValue), uint64(2), "a", "bc"},
		{"nested", uint32(arrayValue), uint32(arrayValue), uint64(1), uint32(2), uint64(2), []uint16{1, 2}},
		{"general.alignment", uint32(uint32Value), uint32(512)},
	},
	tensors: [][]any{
		entry("new", 99, 1024, 7), entry("w", 30, 0, 3, 2), entry("q", 12, 512, 256, 2),
		entry("empty", 0, 1536, 0), entry("scalar", 26, 1536),
	},
	dataSize: 1540,
}

func examine(t testing.TB, data []byte) *format.Report {
	return formattest.Examine(t, formattest.Dir{"blob": data}, Format)
}

func TestTensors(t *testing.T) {
	want := []format.Tensor{
		{Name: "new", DType: "ggml_type_99", Shape: []int64{7}, Offset: 1536, Size: 512, Encoding: format.Irregular, Note: "has an unknown ggml type (99)"},
		{Name: "w", DType: format.BFloat16, Shape: []int64{2, 3}, Offset: 512, Size: 12},
		{Name: "q", DType: "Q4_K", Shape: []int64{2, 256}, Offset: 1024, Size: 288, Encoding: format.Irregular, Note: "is quantized (Q4_K)"},
		{Name: "empty", DType: format.Float32, Shape: []int64{0}, Offset: 2048},
		{Name: "scalar", DType: format.Int32, Shape: []int64{}, Offset: 2048, Size: 4},
	}
	if got := examine(t, mixed.bytes()).Parts["blob"].Tensors; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestValidOddities(t *testing.T) {
	for want, f := range map[string]file{
		"w 8 is big-endian;":                  {order: binary.BigEndian, tensors: [][]any{entry("w", 0, 0, 2)}, dataSize: 8},
		"w 50 has an unknown ggml type (31);": {tensors: [][]any{entry("w", 31, 0, 32)}, dataSize: 50},
		"fork 32 is quantized (Q8_0);w 4 ;":   {tensors: [][]any{entry("fork", 8, 0, 32), entry("w", 0, 32)}, dataSize: 36},
		"tied 4 ;w 4 ;":                       {tensors: [][]any{entry("tied", 0, 0), entry("w", 0, 0)}, dataSize: 4},
		"w 4 ;": {
			keys:    [][]any{{"scores", uint32(arrayValue), uint32(6), uint64(1 << 18), make([]byte, 1<<20)}},
			tensors: [][]any{entry("w", 0, 0)}, dataSize: 4,
		},
		"": {keys: [][]any{{"vocabulary only", uint32(7), true}}},
	} {
		report, got := examine(t, f.bytes()), ""
		for _, tensor := range report.Parts["blob"].Tensors {
			got += fmt.Sprintf("%s %d %s;", tensor.Name, tensor.Size, tensor.Note)
		}
		if got != want || len(report.Parts) != 1 {
			t.Errorf("got %q and %v, want %q", got, report.Damage, want)
		}
	}
}

func TestLeftWhole(t *testing.T) {
	for _, data := range [][]byte{
		[]byte("GGUF is a file format"), []byte("GGUF"), []byte("GGUF\x04\x00\x00\x00 of the future"),
		file{keys: [][]any{{"key", uint32(13), uint64(0)}}}.bytes(),
	} {
		if report := examine(t, data); len(report.Parts)+len(report.Damage) != 0 {
			t.Errorf("%q gave %+v", data, report)
		}
	}
}

func TestDamage(t *testing.T) {
	nested := slices.Repeat([]any{uint32(arrayValue), uint64(1)}, 200)
	for cause, data := range map[string][]byte{
		"tensors (the limit": []byte("GGUF\x03\x00\x00\x00" + strings.Repeat("\xff", 16)),
		"is truncated":       file{keys: [][]any{{"k", uint32(arrayValue), uint32(stringValue), uint64(1 << 62)}}}.bytes(),
		"levels of arrays":   file{keys: [][]any{append([]any{"k", uint32(arrayValue)}, nested...)}}.bytes(),
		"invalid type":       file{keys: [][]any{{"k", uint32(1 << 20), uint8(0)}}}.bytes(),
		"general.alignment":  file{keys: [][]any{{"general.alignment", uint32(uint32Value), uint32(0)}}}.bytes(),
		"bytes in a name":    file{tensors: [][]any{{uint64(1 << 40)}}, dataSize: 32}.bytes(),
		"dimensions":         file{tensors: [][]any{entry("w", 0, 0, make([]uint64, 65)...)}}.bytes(),
		"impossible offset":  file{tensors: [][]any{entry("w", 0, 1<<63)}}.bytes(),
		"shape for float32":  file{tensors: [][]any{entry("w", 0, 0, 1<<31, 1<<31)}}.bytes(),
		"shape for Q4_0":     file{tensors: [][]any{entry("w", 2, 0, 33)}, dataSize: 64}.bytes(),
		"two tensors named":  file{tensors: [][]any{entry("w", 0, 0), entry("w", 0, 32)}, dataSize: 64}.bytes(),
		"overlaps":           file{tensors: [][]any{entry("a", 0, 0, 9), entry("b", 0, 32)}, dataSize: 64}.bytes(),
	} {
		if damage := examine(t, data).Damage; !strings.Contains(fmt.Sprint(damage), cause) {
			t.Errorf("got %v, want %q", damage, cause)
		}
	}
}

func TestEveryCutIsTruncation(t *testing.T) {
	data := mixed.bytes()
	for size := signatureSize; size < len(data); size++ {
		if damage := examine(t, data[:size]).Damage; !strings.Contains(fmt.Sprint(damage), "is truncated") {
			t.Fatalf("%d of %d bytes gave %v", size, len(data), damage)
		}
	}
}

func TestSample(t *testing.T) {
	dir := formattest.Load(t, testenv.Sample(t, "containers"))
	report := formattest.Examine(t, dir, Format)
	w := report.Parts["m.gguf"].Tensors[0]
	if len(report.Parts) != 1 || w.Name != "w" || !slices.Equal(w.Shape, []int64{48, 64}) ||
		!bytes.Equal(dir["m.gguf"][w.Offset:][:w.Size], dir["ext.onnx.data"]) {
		t.Errorf("got %+v", report)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(mixed.bytes())
	f.Add(file{order: binary.BigEndian, tensors: [][]any{entry("w", 0, 0, 2), entry("x", 50, 32, 1)}, dataSize: 40}.bytes())
	f.Fuzz(func(t *testing.T, data []byte) { examine(t, data) })
}
