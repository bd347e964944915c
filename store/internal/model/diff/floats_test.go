package diff

import (
	"math"
	"testing"

	"tensorfs/store/internal/format"
)

func TestKnownValues(t *testing.T) {
	for _, c := range []struct {
		dtype format.DType
		bits  string
		want  float64
	}{
		{format.Float16, "\x00\x3c", 1}, {format.Float16, "\xff\xfb", -65504}, {format.Float16, "\x01\x00", 0x1p-24},
		{format.Float16, "\x00\xfc", math.Inf(-1)}, {format.Float16, "\x01\x7c", math.NaN()},
		{format.BFloat16, "\x20\x41", 10},
		{format.Float8E4M3, "\x7e", 448}, {format.Float8E4M3, "\x81", -0x1p-9}, {format.Float8E4M3, "\xff", math.NaN()},
		{format.Float8E5M2, "\x7b", 57344}, {format.Float8E4M3FNUZ, "\x7f", 240}, {format.Float8E5M2FNUZ, "\x7f", 57344},
		{format.Float8E8M0, "\x80", 2},
	} {
		d, _ := floatDecoder(c.dtype)
		values := make([]float64, 1)
		d.decode(values, []byte(c.bits))
		if got := values[0]; got != c.want && (!math.IsNaN(got) || !math.IsNaN(c.want)) {
			t.Errorf("%s %x is %v, not %v", c.dtype, c.bits, got, c.want)
		}
	}
}

func TestEveryFloat16(t *testing.T) {
	var raw []byte
	for bits := range 1 << 16 {
		raw = le.AppendUint16(raw, uint16(bits))
	}
	d, _ := floatDecoder(format.Float16)
	values := make([]float64, 1<<16)
	d.decode(values, raw)
	for bits, got := range values {
		if want := half(uint16(bits)); got != want && (!math.IsNaN(got) || !math.IsNaN(want)) {
			t.Fatalf("%x is %v, not %v", bits, got, want)
		}
	}
}
