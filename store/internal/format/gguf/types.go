package gguf

import (
	"encoding/binary"

	"tensorfs/store/internal/format"
)

// tensorType is one of ggml's element types: blocks of values that take bytes each.
type tensorType struct {
	name          format.DType
	values, bytes int64
}

// The gaps are types that ggml has withdrawn and that its forks reuse.
var tensorTypes = map[uint32]tensorType{
	0:  {format.Float32, 1, 4},
	1:  {format.Float16, 1, 2},
	2:  {"Q4_0", 32, 18},
	3:  {"Q4_1", 32, 20},
	6:  {"Q5_0", 32, 22},
	7:  {"Q5_1", 32, 24},
	8:  {"Q8_0", 32, 34},
	9:  {"Q8_1", 32, 36},
	10: {"Q2_K", 256, 84},
	11: {"Q3_K", 256, 110},
	12: {"Q4_K", 256, 144},
	13: {"Q5_K", 256, 176},
	14: {"Q6_K", 256, 210},
	15: {"Q8_K", 256, 292},
	16: {"IQ2_XXS", 256, 66},
	17: {"IQ2_XS", 256, 74},
	18: {"IQ3_XXS", 256, 98},
	19: {"IQ1_S", 256, 50},
	20: {"IQ4_NL", 32, 18},
	21: {"IQ3_S", 256, 110},
	22: {"IQ2_S", 256, 82},
	23: {"IQ4_XS", 256, 136},
	24: {format.Int8, 1, 1},
	25: {format.Int16, 1, 2},
	26: {format.Int32, 1, 4},
	27: {format.Int64, 1, 8},
	28: {format.Float64, 1, 8},
	29: {"IQ1_M", 256, 56},
	30: {format.BFloat16, 1, 2},
	34: {"TQ1_0", 256, 54},
	35: {"TQ2_0", 256, 66},
	39: {"MXFP4", 32, 17},
	40: {"NVFP4", 64, 36},
	41: {"Q1_0", 128, 18},
	42: {"Q2_0", 64, 18},
}

// The types of metadata values that need more than skipping.
const (
	uint32Value = 4
	stringValue = 8
	arrayValue  = 9

	// A type up to this may be one that GGUF has gained; any higher is garbage.
	lastPlausibleValue = 63
)

var valueWidths = map[uint32]uint64{0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}

// SetType gives a little-endian tensor the dtype, size and encoding of one of ggml's types.
// It is not ok for an unknown type, or one that the tensor's shape does not suit.
func SetType(tensor *format.Tensor, typeID uint32) (ok bool) {
	return applyType(tensor, typeID, binary.LittleEndian) && tensor.Size != unknownSize
}
