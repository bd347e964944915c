package modeltest

import (
	"encoding/binary"
	"math"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/codec"
)

var le = binary.LittleEndian

// Matrix is Weights with two dimensions, and with only the bits that bf16 has.
func Matrix(name string, seed uint64, rows, columns int) Tensor {
	t := Weights(name, seed, rows*columns).Cast(codec.RoundToBF16).Cast(codec.WidenBF16)
	t.Shape = []int64{int64(rows), int64(columns)}
	return t
}

// Transposed returns the transpose of a float32 matrix.
func (t Tensor) Transposed() Tensor {
	rows, columns, source := t.Shape[0], t.Shape[1], t.Data
	t.Shape, t.Data = []int64{columns, rows}, nil
	for column := range columns {
		for row := range rows {
			t.Data = append(t.Data, source[4*(row*columns+column):][:4]...)
		}
	}
	return t
}

// Interleaved returns a matrix with its rows as llama.cpp orders those of q and k.
func (t Tensor) Interleaved(head int) Tensor {
	rows := slices.Collect(slices.Chunk(t.Data, len(t.Data)/int(t.Shape[0])))
	t.Data = nil
	for rows := range slices.Chunk(rows, head) {
		for i := range head / 2 {
			t.Data = append(append(t.Data, rows[i]...), rows[head/2+i]...)
		}
	}
	return t
}

// Quantized returns a float32 matrix as Q8_0 or Q4_0, or as int8 with a scale, which is left out, for every group values of a row.
func (t Tensor) Quantized(dtype format.DType, group int) Tensor {
	values := codec.F32.Values(t.Data)
	t.DType, t.Data = dtype, nil
	for row := range slices.Chunk(values, int(t.Shape[1])) {
		for block := range slices.Chunk(row, group) {
			t.Data = appendBlock(t.Data, dtype, block)
		}
	}
	return t
}

func appendBlock(dst []byte, dtype format.DType, block []float32) []byte {
	peak := slices.Max(block)
	if low := slices.Min(block); -low > peak {
		peak = low
	}
	scale := max(peak, -peak) / 127
	if dtype == "Q4_0" {
		scale = peak / -8
	}
	if dtype != format.Int8 {
		dst = append(dst, Floats("", scale).Cast(codec.RoundToF16).Data...)
	}
	level := func(x float32) int { return int(math.Round(float64(x / scale))) }
	if dtype == "Q4_0" {
		for i := range 16 {
			dst = append(dst, byte(min(level(block[i])+8, 15)|min(level(block[i+16])+8, 15)<<4))
		}
		return dst
	}
	for _, x := range block {
		dst = append(dst, byte(level(x)))
	}
	return dst
}

var ggmlTypes = map[format.DType]uint32{format.Float32: 0, format.Float16: 1, "Q4_0": 2, "Q8_0": 8, format.BFloat16: 30}

// GGUF returns a GGUF file without metadata.
func GGUF(tensors ...Tensor) []byte {
	pad := func(b []byte) []byte { return append(b, make([]byte, -len(b)&31)...) }
	header := le.AppendUint64(le.AppendUint64([]byte("GGUF\x03\x00\x00\x00"), uint64(len(tensors))), 0)
	var data []byte
	for _, t := range tensors {
		header = le.AppendUint32(append(le.AppendUint64(header, uint64(len(t.Name))), t.Name...), uint32(len(t.Shape)))
		for _, size := range slices.Backward(t.Shape) {
			header = le.AppendUint64(header, uint64(size))
		}
		header = le.AppendUint64(le.AppendUint32(header, ggmlTypes[t.DType]), uint64(len(data)))
		data = pad(append(data, t.Data...))
	}
	return append(pad(header), data...)
}

// Copies returns a bf16 model, as "source", and what people make of it. Its matrix is w, which has rows for heads of 64.
func Copies(w Tensor) map[string]Files {
	asGGUF := func(t Tensor) Files { return Files{"model.gguf": GGUF(t)} }
	asSafetensors := func(t Tensor) Files { return Files{"model.safetensors": Safetensors(t)} }
	return map[string]Files{
		"source":      asSafetensors(w.Cast(codec.RoundToBF16)),
		"f16":         asGGUF(w.Interleaved(64).Cast(codec.RoundToF16)),
		"bf16":        asGGUF(w.Interleaved(64).Cast(codec.RoundToBF16)),
		"transposed":  asSafetensors(w.Transposed().Cast(codec.RoundToF16)),
		"q8":          asGGUF(w.Interleaved(64).Quantized("Q8_0", 32)),
		"q4":          asGGUF(w.Interleaved(64).Quantized("Q4_0", 32)),
		"int8-rows":   asSafetensors(w.Quantized(format.Int8, int(w.Shape[1]))),
		"int8-groups": asSafetensors(w.Quantized(format.Int8, 128)),
	}
}
