package quant

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
)

var blockTypes = map[string]*Block{
	"Q4_0": Q40, "Q4_1": Q41, "Q5_0": Q50, "Q5_1": Q51, "Q8_0": Q80,
	"Q2_K": Q2K, "Q3_K": Q3K, "Q4_K": Q4K, "Q5_K": Q5K, "Q6_K": Q6K,
	"IQ4_NL": IQ4NL, "IQ4_XS": IQ4XS, "MXFP4": MXFP4,
}

var scalarTypes = map[string]*Scalar{"int8": Int8, "e4m3": E4M3, "e5m2": E5M2}

func noise(seed byte, n int) []byte {
	b := make([]byte, n)
	rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func floats(values ...float32) (raw []byte) {
	for _, value := range values {
		raw = le.AppendUint32(raw, math.Float32bits(value))
	}
	return raw
}

// weights are made of integers, and so are the same on every platform.
func weights(seed uint64, n int, unit float32) (raw []byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range n {
		raw = append(raw, floats(float32(random.IntN(1<<16)+random.IntN(1<<16)-1<<16)*unit)...)
	}
	return raw
}

// inBothForms fails unless the vector kernels and the plain loops agree.
func inBothForms(t *testing.T, name string, compute func() []byte) []byte {
	t.Helper()
	available := useVectors
	defer func() { useVectors = available }()
	vector := compute()
	useVectors = false
	if !bytes.Equal(vector, compute()) {
		t.Errorf("%s: the vector form differs from the plain loop", name)
	}
	return vector
}

func TestFieldsAndCodesMakeUpABlock(t *testing.T) {
	for name, b := range blockTypes {
		blocks := noise(1, 5*b.Bytes)
		rebuilt := inBothForms(t, name, func() []byte {
			codes, rebuilt := noise(2, 5*b.Values), make([]byte, len(blocks))
			b.Unpack(codes, blocks)
			b.Pack(rebuilt, codes)
			for at := 0; at < len(blocks); at += b.Bytes {
				for _, field := range b.Fields {
					for i := at + field.Offset; i < at+field.Offset+field.Size; i++ {
						rebuilt[i] ^= blocks[i]
					}
				}
			}
			return rebuilt
		})
		if !bytes.Equal(rebuilt, blocks) {
			t.Errorf("%s: a bit is in no field and no code, or in both", name)
		}
	}
}

// Stored bytes depend on these, also for infinities, NaNs and scales of zero. Never change one.
func TestPredictionsNeverChange(t *testing.T) {
	want := map[string]string{
		"IQ4_NL": "dac6010b395fd3df",
		"IQ4_XS": "f3edafe8560731e3",
		"MXFP4":  "2f67d3e8655beedc",
		"Q2_K":   "6d54a78c796d434a",
		"Q3_K":   "efdc17f06a3d695a",
		"Q4_0":   "1efabe3fb7ce5805",
		"Q4_1":   "af275974f0e050fc",
		"Q4_K":   "7be3f30d0c8d323a",
		"Q5_0":   "3d699d0ac941c7a5",
		"Q5_1":   "07eca02033ee639f",
		"Q5_K":   "8c5c74498f25fb09",
		"Q6_K":   "947138553495731e",
		"Q8_0":   "e397983a79dcbb11",
		"e4m3":   "4b99cb4403f1c26c",
		"e5m2":   "a622f99616f17afd",
		"int8":   "4b2c92775ae085af",
	}
	got := map[string][]byte{}
	odd := append(floats(0, float32(math.Copysign(0, -1)), 1e-42, float32(math.Inf(1)), float32(math.Inf(-1))), noise(3, 4*(Batch-5))...)
	for name, b := range blockTypes {
		got[name] = inBothForms(t, name, func() (all []byte) {
			blocks, relative := noise(1, Batch/b.Values*b.Bytes), make([]byte, 4*Batch)
			clear(blocks[:b.Bytes])
			similar := bytes.Clone(blocks)
			for i, bit := range noise(2, len(blocks)) {
				similar[i] ^= bit & 0x11
			}
			b.Dequantize(relative, similar)
			for _, values := range [][]byte{relative, odd, weights(1, Batch, 1.0/4096), weights(2, Batch, 1)} {
				codes := make([]byte, Batch)
				b.Predict(codes, values, blocks)
				all = append(all, codes...)
			}
			return all
		})
	}
	for name, s := range scalarTypes {
		got[name] = inBothForms(t, name, func() (all []byte) {
			relative := make([]byte, 4*Batch)
			s.Dequantize(relative, noise(1, Batch))
			for _, scale := range []float32{0, 1, 0.0137, -3, 300, float32(math.NaN())} {
				for _, values := range [][]byte{relative, odd, weights(1, Batch, 1.0/4096)} {
					codes := make([]byte, Batch-3)
					s.Predict(codes, values, scale)
					all = append(all, codes...)
				}
			}
			return all
		})
	}
	for name, codes := range got {
		if sum := fmt.Sprintf("%.8x", sha256.Sum256(codes)); sum != want[name] {
			t.Errorf("%s gives %s, want %s", name, sum, want[name])
		}
	}
}

func TestABlockPredictsItsOwnCodes(t *testing.T) {
	for name, b := range blockTypes {
		blocks, values := noise(1, Batch/b.Values*b.Bytes), make([]byte, 4*Batch)
		for at := 0; at < len(blocks); at += b.Bytes {
			for _, field := range b.Fields {
				copy(blocks[at+field.Offset:], bytes.Repeat([]byte{0x35}, field.Size))
			}
		}
		codes, predicted := make([]byte, Batch), make([]byte, Batch)
		b.Unpack(codes, blocks)
		b.Dequantize(values, blocks)
		b.Predict(predicted, values, blocks)
		for i, code := range codes {
			if b.grid.levels[code] != b.grid.levels[predicted[i]] {
				t.Fatalf("%s: code %d is predicted as %d", name, code, predicted[i])
			}
		}
	}
}

func TestFP8RoundsTiesToEven(t *testing.T) {
	got := make([]byte, 8)
	E4M3.Predict(got, floats(1, 1.0625, 1.0626, 1.1875, -1.1875, 1000, -1e-9, 1.0/512), 1)
	if want := []byte{0x38, 0x38, 0x39, 0x3a, 0xba, 0x7e, 0x80, 0x01}; !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestFitFindsAScaleThatGivesEveryCode(t *testing.T) {
	for name, s := range scalarTypes {
		for seed := range uint64(20) {
			values, codes, again := weights(seed, 500, 1.0/(1<<20)), make([]byte, 500), make([]byte, 500)
			s.Predict(codes, values, 0.0005+float32(seed)/1e5)
			fit := s.NewFit()
			fit.Add(codes, values)
			if s.Predict(again, values, fit.Scale(1)); !bytes.Equal(again, codes) {
				t.Errorf("%s, seed %d: the scale %g gives other codes", name, seed, fit.Scale(1))
			}
		}
	}
}

func TestSubtractUndoesAdd(t *testing.T) {
	a, b := noise(1, 100), noise(2, 100)
	sum := inBothForms(t, "Add", func() []byte { sum := bytes.Clone(a); Add(sum, b); return sum })
	if sum[0] != a[0]+b[0] {
		t.Errorf("%d and %d make %d", a[0], b[0], sum[0])
	}
	if Subtract(sum, b); !bytes.Equal(sum, a) {
		t.Error("the codes have changed")
	}
}
