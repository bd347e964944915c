package diff

import (
	"io"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/codec"
)

func countOf(t tensor.Tensor) int64 {
	count, _ := format.ByteSize(t.Shape, 1)
	return count
}

// storedType is the type of the bytes that tensor.Write gives.
func storedType(t tensor.Tensor) format.DType {
	if t.Encoding == tensor.Halved {
		return format.BFloat16
	}
	return format.DType(t.DType)
}

// isRegular reports whether those bytes are the elements, in order.
func isRegular(t tensor.Tensor) bool {
	return t.Encoding != tensor.Irregular && t.Encoding != tensor.Absent
}

// describe fails unless a range of the tensor's file has all that its values take. int8 and fp8 have their scales elsewhere.
func describe(t tensor.Tensor) (relative.Tensor, bool) {
	described := relative.Describe(format.Tensor{DType: storedType(t), Shape: t.Shape, Size: t.Bytes})
	hint, count := described.Hint, countOf(t)
	// Forks of ggml give some types other sizes, and a complex number is two floats.
	fits := count > 0 && hint.SizeOf(count) == t.Bytes && hint.CountIn(t.Bytes) == count
	return described, fits && t.Encoding.InFile() && (hint.IsBlocks() || hint.IsFloat() && isRegular(t))
}

// withReader takes a tensor that describe accepts.
func (s side) withReader(t tensor.Tensor, use func(relative.Reader) error) error {
	file, err := s.dir.Open(t.File)
	if err != nil {
		return err
	}
	defer file.Close()
	described, _ := describe(t)
	return use(relative.Reader{Tensor: described, Data: io.NewSectionReader(file, t.Offset, t.Bytes)})
}

// decoderOf fails for a tensor that has no floats.
func decoderOf(t tensor.Tensor) (decoder, bool) {
	if described, ok := describe(t); ok {
		return hintDecoder(described.Hint, codec.Derivation{}), true
	}
	d, ok := floatDecoder(storedType(t))
	return d, ok && isRegular(t)
}

var orders = map[codec.Order]string{codec.Interleaved: "interleaved", codec.Deinterleaved: "deinterleaved"}

// changed tells how a tensor differs from its counterpart.
func changed(a, b side, was, is named) (TensorChange, error) {
	change := TensorChange{Change: ChangeChanged, Name: is.name, File: is.File, Bytes: is.Bytes}
	if was.name != is.name {
		change.From = was.name
	}
	if was.DType != is.DType {
		change.FromDType, change.DType = was.DType, is.DType
	}
	decoderA, okA := decoderOf(was.Tensor)
	decoderB, okB := decoderOf(is.Tensor)
	count := countOf(is.Tensor)
	if !okA || !okB || count == 0 || !slices.Equal(was.Shape, is.Shape) {
		return change, nil
	}
	step := int64(1 << 16)
	// Under one name and type, the same program reads both, and rows that have moved are a change of values.
	if change.From != "" || change.DType != "" {
		how, err := orderOf(a, b, was.Tensor, is.Tensor)
		if err != nil {
			return change, err
		}
		if !how.IsZero() {
			change.Rows, decoderA, step = orders[how.Order], hintDecoder(how.From, how), int64(how.Rows)*int64(how.Columns)
		}
	}
	readerA, readerB := a.open(was.Tensor), b.open(is.Tensor)
	defer readerA.Close()
	defer readerB.Close()
	d, err := compareFloats(readerA, readerB, decoderA, decoderB, count, step)
	change.Floats = &FloatChange{float64(d.Changed) / float64(count), d.Largest, d.Relative, d.NotFinite}
	return change, err
}

func orderOf(a, b side, was, is tensor.Tensor) (how codec.Derivation, err error) {
	_, okA := describe(was)
	if _, okB := describe(is); !okA || !okB {
		return how, nil
	}
	err = a.withReader(was, func(source relative.Reader) error {
		return b.withReader(is, func(r relative.Reader) (err error) {
			how, err = r.OrderFrom(source)
			return err
		})
	})
	return how, err
}
