package compat

import (
	"encoding/binary"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"tensorfs/integration/internal/harness"
)

// asInt8 returns a safetensors file with bf16 weights quantized by one scale.
func asInt8(weights []byte) []byte {
	count := len(weights) / 2
	header := fmt.Sprintf(`{"w":{"dtype":"I8","shape":[%d],"data_offsets":[0,%d]}}`, count, count)
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for half := range slices.Chunk(weights, 2) {
		value := float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(half)) << 16))
		file = append(file, byte(int8(max(-127, min(127, math.Round(value*1500))))))
	}
	return file
}

func TestTheFirstGCShrinksAReleasesQuantizedCopy(t *testing.T) {
	forEachRelease(t, func(t *testing.T, commit string) {
		weights, s := harness.Weights(1, 3<<20), harness.NewStore(t)
		quantized := harness.Files{"model.safetensors": asInt8(weights)}
		release := s.Using(harness.ReleaseBinary(t, commit))
		release.Run("add", harness.Files{"model.safetensors": harness.Safetensors(map[string][]byte{"w": weights})}.Write(t, t.TempDir()), "full")
		release.Run("add", quantized.Write(t, t.TempDir()), "int8")

		var collected struct{ Freed int }
		if s.JSON(&collected, "gc"); collected.Freed < len(weights)/2*6/10 {
			t.Errorf("gc freed %d bytes of a copy of %d", collected.Freed, len(weights)/2)
		}
		s.Run("verify")
		out := filepath.Join(t.TempDir(), "out")
		s.Run("export", "int8", out)
		quantized.Check(t, out)
	})
}
