package orbax

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/numpy"
)

// storedWidth also knows the types that zarr gives a byte each, but whose
// values we do not hand out because other containers pack them or lack them.
func storedWidth(dtype format.DType) int64 {
	switch dtype {
	case "int2", "uint2", "int4", "uint4", "float4_e2m1fn":
		return 1
	}
	return dtype.Width()
}

// typeName returns the name of a type, which for records and extensions is not a string.
func typeName(dtype json.RawMessage) string {
	var name string
	if json.Unmarshal(dtype, &name) != nil || name == string(format.Packed) {
		return "structured"
	}
	return name
}

// zarr2DType reads a NumPy type string. The types that NumPy lacks go by their own names.
func zarr2DType(name string) (dtype format.DType, bigEndian bool) {
	if dtype, ok := numpy.NumericTypes[strings.TrimLeft(name, "<>|")]; ok {
		return dtype, name[0] == '>' && dtype.Width() > 1
	}
	return format.DType(name), false
}

// fillValue returns the element that stands for absent chunks, or nil if we cannot tell it exactly.
func fillValue(fill json.RawMessage, dtype format.DType) []byte {
	text, width := strings.Trim(string(fill), `"`), int(dtype.Width())
	if text == "null" || text == "" {
		return make([]byte, width)
	}
	if dtype == format.Complex64 || dtype == format.Complex128 {
		var halves []json.RawMessage
		if json.Unmarshal(fill, &halves) != nil || len(halves) != 2 {
			return nil
		}
		half := numpy.NumericTypes["f"+strconv.Itoa(width/2)]
		if both := append(fillValue(halves[0], half), fillValue(halves[1], half)...); len(both) == width {
			return both
		}
		return nil
	}
	bits, ok := elementBits(text, dtype)
	if !ok {
		return nil
	}
	return binary.LittleEndian.AppendUint64(nil, bits)[:width]
}

func elementBits(text string, dtype format.DType) (bits uint64, ok bool) {
	switch {
	case dtype == format.Bool:
		truth, err := strconv.ParseBool(text)
		if truth {
			bits = 1
		}
		return bits, err == nil
	case strings.HasPrefix(text, "0x"), strings.HasPrefix(string(dtype), "uint"):
		bits, err := strconv.ParseUint(text, 0, 64)
		return bits, err == nil
	case strings.HasPrefix(string(dtype), "int"):
		number, err := strconv.ParseInt(text, 10, 64)
		return uint64(number), err == nil
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, false
	}
	return floatBits(number, dtype)
}

// floatBits does not round to the types narrower than float32: writers state their values exactly.
func floatBits(number float64, dtype format.DType) (bits uint64, ok bool) {
	if math.IsNaN(number) {
		number = math.Float64frombits(0x7ff8 << 48) // Go's own NaN has a payload
	}
	single := uint64(math.Float32bits(float32(number)))
	switch dtype {
	case format.Float64:
		return math.Float64bits(number), true
	case format.Float32:
		return single, true
	case format.BFloat16:
		return single >> 16, single&0xffff == 0
	case format.Float16:
		sign, exponent, fraction := single>>31<<15, single>>23&0xff, single&(1<<23-1)
		switch {
		case exponent == 0xff:
			exponent = 0x1f
		case exponent > 112 && exponent < 143:
			exponent -= 112
		case number != 0:
			return 0, false
		}
		return sign | exponent<<10 | fraction>>13, fraction&(1<<13-1) == 0
	}
	return 0, single == 0 && dtype != format.Float8E8M0
}
