package onnx

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/protobuf"
)

// The numbers of fields in TensorProto.
const (
	tensorDims     = 1
	tensorType     = 2
	tensorSegment  = 3
	tensorFloats   = 4
	tensorInt32s   = 5
	tensorStrings  = 6
	tensorInt64s   = 7
	tensorName     = 8
	tensorRaw      = 9
	tensorDoubles  = 10
	tensorUint64s  = 11
	tensorExternal = 13
	tensorLocation = 14
)

var dataTypes = map[uint64]format.DType{
	1: format.Float32, 2: format.Uint8, 3: format.Int8, 4: format.Uint16, 5: format.Int16,
	6: format.Int32, 7: format.Int64, 8: "string", 9: format.Bool, 10: format.Float16,
	11: format.Float64, 12: format.Uint32, 13: format.Uint64, 14: format.Complex64,
	15: format.Complex128, 16: format.BFloat16, 17: format.Float8E4M3, 18: format.Float8E4M3FNUZ,
	19: format.Float8E5M2, 20: format.Float8E5M2FNUZ, 21: "uint4", 22: "int4",
	23: "float4_e2m1fn", 24: format.Float8E8M0, 25: "uint2", 26: "int2",
	27: "float6_e2m3fn", 28: "float6_e3m2fn",
}

// packedBits has the types of less than a byte.
var packedBits = map[format.DType]int64{
	"uint2": 2, "int2": 2, "uint4": 4, "int4": 4, "float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6,
}

// tensorProto is what a TensorProto says, less its values.
type tensorProto struct {
	name     string
	shape    []int64
	dataType uint64
	raw      protobuf.Field
	// typed is the last of typedCount fields that list values by type.
	typed      protobuf.Field
	typedCount int
	external   bool
	place      place
	// note is set when the values are not the whole of a dense tensor.
	note string
}

func (m *model) tensor(in protobuf.Field) (t tensorProto) {
	t.shape = []int64{}
	for f := range m.Fields(in) {
		switch {
		case f.IsVarint(tensorDims):
			m.addDimension(&t, f.Value)
		case f.Is(tensorDims):
			for offset := f.Start; offset < f.End && m.Err == nil; {
				var dim uint64
				dim, offset = m.Varint(offset)
				m.addDimension(&t, dim)
			}
		case f.IsVarint(tensorType):
			t.dataType = f.Value
		case f.Is(tensorSegment):
			t.note = "is one segment of a tensor"
		case f.Is(tensorName):
			t.name = m.Text(f)
		case f.Is(tensorRaw):
			t.raw = f
		case f.Is(tensorExternal):
			m.readPlace(f, &t.place)
		case f.IsVarint(tensorLocation):
			t.external = f.Value == 1
		case f.Number >= tensorFloats && f.Number <= tensorInt64s, f.Number == tensorDoubles, f.Number == tensorUint64s:
			t.typed = f
			t.typedCount++
		}
	}
	return t
}

func (m *model) addDimension(t *tensorProto, dim uint64) {
	if t.shape = append(t.shape, int64(dim)); len(t.shape) > format.MaxRank {
		m.Fail(format.PastLimit(m.Path, "dimensions in a tensor", uint64(len(t.shape)), format.MaxRank))
	}
}

func (m *model) add(t tensorProto, name string) {
	m.Spend(len(name) + 8*len(t.shape))
	if count := len(m.inline) + len(m.external) + 1; count > format.MaxTensors {
		m.Fail(format.PastLimit(m.Path, "tensors", uint64(count), format.MaxTensors))
	}
	dtype, known := dataTypes[t.dataType]
	if !known {
		dtype = format.DType(fmt.Sprintf("onnx_type_%d", t.dataType))
	}
	size, ok := format.ByteSize(t.shape, dtype.Width())
	if bits, packed := packedBits[dtype]; packed {
		size, ok = format.PackedSize(t.shape, bits)
	}
	if !ok || t.dataType == 0 {
		m.Fail(format.Damaged(m.Path, "gives tensor %q no type or an impossible shape (%v)", name, t.shape))
	}
	tensor := format.Tensor{Name: name, DType: dtype, Shape: t.shape, Size: size, Note: t.note}
	if dtype.Width() == 0 {
		tensor.Note = fmt.Sprintf("has a dtype that only ONNX can lay out (%s)", dtype)
	}
	if tensor.Note != "" {
		tensor.Encoding = format.Irregular
	}
	if t.external {
		m.certain = m.certain || t.place.location != ""
		m.external = append(m.external, externalTensor{tensor, t.place})
		return
	}
	m.locate(&tensor, t)
	m.inline = append(m.inline, tensor)
}

// locate finds the bytes of an inline tensor, whose Size is so far that of its values.
func (m *model) locate(tensor *format.Tensor, t tensorProto) {
	data := t.raw
	switch packed := t.typedCount == 1 && t.typed.Kind == protowire.BytesType; {
	case t.raw.End > t.raw.Start:
	case tensor.Size == 0 && tensor.Encoding == format.Plain:
		return
	case t.typedCount == 0:
		tensor.Encoding, tensor.Note = format.Absent, "has no values"
		return
	case !packed:
		tensor.Encoding, tensor.Note = format.Absent, cmp.Or(tensor.Note, "is stored value by value")
		return
	case t.typed.Number == tensorFloats && (tensor.DType == format.Float32 || tensor.DType == format.Complex64),
		t.typed.Number == tensorDoubles && (tensor.DType == format.Float64 || tensor.DType == format.Complex128):
		data = t.typed
	default:
		data = t.typed
		tensor.Encoding, tensor.Note = format.Irregular, cmp.Or(tensor.Note, "is stored as varints")
	}
	if err := setRange(m.Path, tensor, data.Start, data.End-data.Start); err != nil {
		m.Fail(err)
	} else if m.Err == nil && tensor.Encoding == format.Plain && t.name != "" && len(t.shape) > 0 {
		m.certain = true
	}
}

// setRange gives tensor its bytes. A Plain one must get just as many as its values take.
func setRange(path string, tensor *format.Tensor, offset, size int64) error {
	if tensor.Encoding == format.Plain && size != tensor.Size {
		return format.Damaged(path, "has %d bytes for tensor %q (its shape takes %d)", size, tensor.Name, tensor.Size)
	}
	tensor.Offset, tensor.Size = offset, size
	return nil
}
