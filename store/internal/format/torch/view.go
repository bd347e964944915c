package torch

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
)

// ownWidths has the sizes of the dtypes that only PyTorch has.
var ownWidths = map[format.DType]int64{
	"complex32": 4, "bcomplex32": 4, "float4_e2m1fn_x2": 1,
	"bits1x8": 1, "bits2x4": 1, "bits4x2": 1, "bits8": 1, "bits16": 2,
}

// view is a tensor as a pickle describes it.
type view struct {
	name    string
	storage *reference // nil for a tensor without one
	// values are those of an array whose bytes lie within the pickle.
	values *pickle.Bytes
	dtype  format.DType
	// offset and strides count elements.
	offset         int64
	shape, strides []int64
	// note is set when the bytes alone do not give the values.
	note string
}

// parseView reads a call that would rebuild a tensor.
func parseView(function string, args []any) (v view, ok bool) {
	var flags any
	switch function {
	case "_rebuild_tensor", "_rebuild_tensor_v2":
		flags = pickle.Item(args, 6)
	case "_rebuild_tensor_v3":
		v.dtype, flags = format.DType(baseName(pickle.Item(args, 6))), pickle.Item(args, 7)
	case "_rebuild_qtensor":
	case "_rebuild_meta_tensor_no_storage":
		v.dtype, v.note = format.DType(baseName(pickle.Item(args, 0))), "is a meta tensor, which has no values"
		v.shape, ok = integers(pickle.Item(args, 1))
		return v, ok
	case "_rebuild_device_tensor_from_numpy":
		return view{dtype: format.DType(baseName(pickle.Item(args, 1))), note: "is pickled as a NumPy array"}, true
	default:
		return v, false
	}
	ref, hasStorage := parseReference(pickle.Item(args, 0))
	offset, hasOffset := pickle.Item(args, 1).(int64)
	shape, hasShape := integers(pickle.Item(args, 2))
	strides, hasStrides := integers(pickle.Item(args, 3))
	v.storage, v.dtype, v.offset, v.shape, v.strides = &ref, cmp.Or(v.dtype, ref.dtype), offset, shape, strides
	switch {
	case function == "_rebuild_qtensor":
		v.note = fmt.Sprintf("is quantized (%s)", v.dtype)
	case len(pickle.Pairs(flags)) > 0:
		v.note = "is a conjugated or negated view"
	}
	return v, hasStorage && hasOffset && hasShape && hasStrides && len(shape) == len(strides)
}

// integers reads a tuple or torch.Size of at most MaxRank numbers.
func integers(v any) ([]int64, bool) {
	if size, ok := v.(*pickle.Object); ok {
		v = pickle.Item(pickle.Items(size.Args), 0)
	}
	list, ok := v.(*pickle.List)
	if !ok || len(list.Items) > format.MaxRank {
		return nil, false
	}
	numbers := make([]int64, len(list.Items))
	for i := 0; ok && i < len(numbers); i++ {
		numbers[i], ok = list.Items[i].(int64)
		ok = ok && numbers[i] >= 0
	}
	return numbers, ok
}

// width is the size of an element, or 0 where that is unknown.
func (v view) width() int64 { return max(v.dtype.Width(), ownWidths[v.dtype]) }

// extent gives the range of its storage that the view reads, in bytes. It is not ok on overflow.
func (v view) extent() (start, size int64, ok bool) {
	if slices.Contains(v.shape, 0) {
		return 0, 0, true
	}
	elements := int64(1)
	for i, dim := range v.shape {
		reach, ok := format.ByteSize([]int64{dim - 1}, v.strides[i])
		if !ok || reach > math.MaxInt64-elements {
			return 0, 0, false
		}
		elements += reach
	}
	start, startOK := format.ByteSize([]int64{v.offset + v.storage.skip}, v.width())
	size, sizeOK := format.ByteSize([]int64{elements}, v.width())
	return start, size, startOK && sizeOK
}

func (v view) contiguous() bool {
	expected := int64(1)
	for i, dim := range slices.Backward(v.shape) {
		if dim != 1 && v.strides[i] != expected {
			return slices.Contains(v.shape, 0)
		}
		expected *= dim
	}
	return true
}

// place finds the view's bytes in its storage, which is nil if that was not found.
func (v view) place(path string, in *storage, bigEndian bool) (format.Tensor, error) {
	tensor := format.Tensor{Name: v.name, DType: v.dtype, Shape: v.shape, Note: v.note}
	if v.storage != nil && v.storage.device != "cpu" {
		tensor.Placement = v.storage.device
	}
	if v.values != nil {
		tensor.Offset, tensor.Size = v.values.Offset, v.values.Size
		return irregularIfNoted(tensor), nil
	} else if in == nil {
		return absent(tensor, "lies behind a storage of an unknown type"), nil
	}
	start, size, ok := int64(0), in.Size, true
	if v.width() != 0 {
		start, size, ok = v.extent()
	}
	if v.dtype.Width() == 0 && tensor.Note == "" {
		tensor.Note = fmt.Sprintf("has a dtype that only PyTorch has (%s)", v.dtype)
	}
	if in.Size == 0 && size > 0 {
		return absent(tensor, "was saved after its storage was freed"), nil
	} else if !ok || size > in.Size-start {
		return tensor, format.Damaged(path, "has a tensor, %q, that runs past the end of its storage", v.name)
	}
	if len(in.views) == 0 {
		in.DType = v.dtype // newer dtypes lie in untyped storages
	}
	in.views = append(in.views, format.Region{Offset: in.Offset + start, Size: size, DType: v.dtype})
	if in.unlocated != "" {
		return absent(tensor, in.unlocated), nil
	}
	tensor.Offset, tensor.Size = in.Offset+start, size
	if !v.contiguous() {
		tensor.Note = cmp.Or(tensor.Note, fmt.Sprintf("is a strided view (strides %v)", v.strides))
	} else if bigEndian && v.dtype.Width() > 1 {
		tensor.Note = cmp.Or(tensor.Note, "is big-endian")
	}
	return irregularIfNoted(tensor), nil
}

func irregularIfNoted(tensor format.Tensor) format.Tensor {
	if tensor.Note != "" {
		tensor.Encoding = format.Irregular
	}
	return tensor
}

func absent(tensor format.Tensor, note string) format.Tensor {
	tensor.Size, _ = format.ByteSize(tensor.Shape, tensor.DType.Width())
	tensor.Encoding, tensor.Note = format.Absent, cmp.Or(tensor.Note, note)
	return tensor
}
