package flax

import (
	"reflect"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
)

// {"step": -300, "p": {"w": a float32 array of shape (2, 1)}}
const (
	start  = "\x82\xa4step\xd1\xfe\xd4\xa1p\x81\xa1w\xc7\x16\x01\x93\x92\x02\x01\xa7float32\xc4\x08"
	sample = start + "12345678"
)

func examine(t testing.TB, data string) *format.Report {
	return formattest.Examine(t, formattest.Dir{"blob": []byte(data)}, Format)
}

func TestArraysAreNamedByTheirKeys(t *testing.T) {
	want := []format.Tensor{{Name: "p.w", DType: format.Float32, Shape: []int64{2, 1}, Offset: int64(len(start)), Size: 8}}
	if got := examine(t, sample).Parts["blob"].Tensors; !reflect.DeepEqual(got, want) {
		t.Errorf("%+v", got)
	}
}

func TestOnlyAFileWithAnArrayIsDamaged(t *testing.T) {
	for size := range len(sample) {
		report := examine(t, sample[:size])
		if damaged := len(report.Damage) > 0; damaged != (size >= len(start)) || len(report.Parts) > 0 {
			t.Errorf("%d bytes: %+v", size, report)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data string) { examine(t, data) })
}
