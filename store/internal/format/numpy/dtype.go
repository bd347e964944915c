package numpy

import (
	"fmt"
	"regexp"
	"strconv"

	"tensorfs/store/internal/format"
)

// NumericTypes has the codes of plain numbers, less their byte order. Zarr uses them too.
var NumericTypes = map[string]format.DType{
	"b1": format.Bool,
	"i1": format.Int8, "i2": format.Int16, "i4": format.Int32, "i8": format.Int64,
	"u1": format.Uint8, "u2": format.Uint16, "u4": format.Uint32, "u8": format.Uint64,
	"f2": format.Float16, "f4": format.Float32, "f8": format.Float64,
	"c8": format.Complex64, "c16": format.Complex128,
}

// Array describes an array by the descr of its type, such as "<f4". It is not sized if that does not tell how many bytes it takes.
func Array(descr string, shape []int64, fortran bool) (array format.Tensor, sized bool) {
	element := describe(descr)
	array = element.array(shape, fortran)
	if element.width != unknownWidth {
		array.Size, sized = format.ByteSize(shape, element.width)
	}
	return array, sized
}

// typeString is a byte order, a kind, a count and, for times, a unit.
var typeString = regexp.MustCompile(`^([<>|=]?)([biufcmMSUVO])(\d{0,9})(?:\[\w+\])?$`)

// unknownWidth is the width of pickled objects, and of types that tensorfs does not know.
const unknownWidth = -1

// element is what a header's descr says of each value.
type element struct {
	dtype format.DType
	width int64
	// note is empty for little-endian numbers.
	note string
}

// array leaves out the offset and the size.
func (e element) array(shape []int64, fortran bool) format.Tensor {
	tensor := format.Tensor{DType: e.dtype, Shape: shape, Note: e.note}
	if tensor.Note == "" && fortran && orderMatters(shape) {
		tensor.Note = "is in Fortran order"
	}
	if tensor.Note != "" {
		tensor.Encoding = format.Irregular
	}
	return tensor
}

func describe(descr any) element {
	if fields, ok := descr.([]any); ok {
		return element{"record", recordWidth(fields), "is a structured array"}
	}
	text, _ := descr.(string)
	match := typeString.FindStringSubmatch(text)
	if match == nil {
		return element{"unknown", unknownWidth, fmt.Sprintf("has an unknown dtype (%.40q)", text)}
	}
	order, kind, count := match[1], match[2], match[3]
	if dtype, ok := NumericTypes[kind+count]; ok {
		if order == ">" && dtype.Width() > 1 {
			return element{dtype, dtype.Width(), "is big-endian"}
		}
		return element{dtype, dtype.Width(), ""}
	}
	width, err := strconv.ParseInt(count, 10, 64)
	switch {
	case kind == "O":
		return element{"object", unknownWidth, "holds pickled objects"}
	case err != nil:
		width = unknownWidth
	case kind == "U":
		width *= 4
	}
	return element{format.DType(text), width, fmt.Sprintf("has a dtype that only NumPy has (%s)", text)}
}

// recordWidth adds up fields of (name, descr) or (name, descr, shape). Padding is a field too.
func recordWidth(fields []any) (total int64) {
	for _, field := range fields {
		parts, _ := field.([]any)
		if len(parts) < 2 {
			return unknownWidth
		}
		width, ok := describe(parts[1]).width, true
		if len(parts) > 2 && width != unknownWidth {
			var shape []int64
			if shape, ok = dimensions(parts[2]); ok {
				width, ok = format.ByteSize(shape, width)
			}
		}
		if total += width; !ok || width == unknownWidth || total < 0 {
			return unknownWidth
		}
	}
	return total
}

func dimensions(tuple any) ([]int64, bool) {
	items, ok := tuple.([]any)
	shape := make([]int64, len(items))
	for i := 0; ok && i < len(items); i++ {
		shape[i], ok = items[i].(int64)
	}
	return shape, ok
}
