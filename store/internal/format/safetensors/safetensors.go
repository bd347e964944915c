// Package safetensors reads and writes the header of a safetensors file: a
// length, then JSON that places each tensor in the data that follows.
package safetensors

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
)

// Format recognises safetensors files.
var Format = format.Format{Name: "safetensors", Match: match, Parse: parse, Surplus: format.HasTail}

const (
	// Extension ends the name of most safetensors files, but of no Hugging Face blob.
	Extension = ".safetensors"

	lengthSize  = 8
	metadataKey = "__metadata__"
)

var dtypes = map[string]format.DType{
	"BOOL": format.Bool, "C64": format.Complex64,
	"I8": format.Int8, "I16": format.Int16, "I32": format.Int32, "I64": format.Int64,
	"U8": format.Uint8, "U16": format.Uint16, "U32": format.Uint32, "U64": format.Uint64,
	"F16": format.Float16, "BF16": format.BFloat16, "F32": format.Float32, "F64": format.Float64,
	"F8_E4M3": format.Float8E4M3, "F8_E4M3FNUZ": format.Float8E4M3FNUZ, "F8_E8M0": format.Float8E8M0,
	"F8_E5M2": format.Float8E5M2, "F8_E5M2FNUZ": format.Float8E5M2FNUZ,
}

// packedBits has the types of less than a byte, which keep their own names.
var packedBits = map[string]int64{"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}

type entry struct {
	DType   string  `json:"dtype"`
	Shape   []int64 `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

func match(path string, head []byte) bool {
	named := strings.HasSuffix(path, Extension)
	if len(head) <= lengthSize {
		return named
	}
	// Neither text nor noise starts with a number so small.
	hasLength, hasObject := binary.LittleEndian.Uint64(head) < 1<<40, head[lengthSize] == '{'
	return hasLength && hasObject || named && (hasLength || string(head[lengthSize:min(len(head), lengthSize+2)]) == `{"`)
}

func parse(_ format.Dir, path string, f format.File) ([]format.Part, error) {
	tensors, err := readTensors(path, f)
	if _, damaged := errors.AsType[*format.Damage](err); damaged && !strings.HasSuffix(path, Extension) {
		// Other formats put JSON behind a length too.
		start, err := format.ReadHead(f, 4096)
		if err != nil || !strings.Contains(string(start), `"data_offsets"`) {
			return nil, err
		}
	}
	if err != nil {
		return nil, err
	}
	return []format.Part{{Path: path, Tensors: tensors}}, nil
}

func readTensors(path string, f format.File) ([]format.Tensor, error) {
	if f.Size() <= lengthSize {
		return nil, format.Damaged(path, "is truncated (%d bytes, with no header)", f.Size())
	}
	prefix, err := format.ReadAt(f, 0, lengthSize)
	if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(prefix)
	if length > format.MaxHeader {
		return nil, format.PastLimit(path, "bytes of header", length, format.MaxHeader)
	}
	data := lengthSize + int64(length)
	if data > f.Size() {
		return nil, format.Truncated(path, f.Size(), data)
	}
	listed, err := readHeader(path, io.NewSectionReader(f, lengthSize, int64(length)), data)
	if err != nil {
		return nil, err
	}
	end := data
	for _, tensor := range listed {
		end = max(end, tensor.Offset+tensor.Size)
	}
	if end > f.Size() {
		return nil, format.Damaged(path, "is truncated, or its offsets are out of range (%d bytes; its header expects %d)", f.Size(), end)
	}
	// Pointers are sorted, as moving whole tensors would take longer than parsing them.
	slices.SortStableFunc(listed, func(a, b *format.Tensor) int { return cmp.Compare(a.Offset, b.Offset) })
	var tensors []format.Tensor
	tensors = slices.Grow(tensors, len(listed))
	for _, tensor := range listed {
		tensors = append(tensors, *tensor)
	}
	return tensors, nil
}

// readHeader streams, so that it sees duplicate names and stops at the limit.
func readHeader(path string, r io.Reader, data int64) ([]*format.Tensor, error) {
	malformed := func(err error) error {
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			return err
		}
		return format.Damaged(path, "has a malformed header (%v)", err)
	}
	decoder := json.NewDecoder(bufio.NewReader(r))
	if token, err := decoder.Token(); token != json.Delim('{') {
		return nil, malformed(cmp.Or(err, errors.New("it is not a JSON object")))
	}
	var tensors []*format.Tensor
	seen := map[string]bool{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, malformed(err)
		}
		name, _ := token.(string)
		if seen[name] {
			return nil, format.Damaged(path, "names tensor %.200q twice", name)
		} else if seen[name] = true; len(tensors) == format.MaxTensors {
			return nil, format.PastLimit(path, "or more tensors", format.MaxTensors+1, format.MaxTensors)
		}
		if name == metadataKey {
			if err := decoder.Decode(new(struct{})); err != nil {
				return nil, malformed(err)
			}
			continue
		}
		var r entry
		if err := decoder.Decode(&r); err != nil {
			return nil, malformed(err)
		}
		tensor, err := r.tensor(path, name, data)
		if err != nil {
			return nil, err
		}
		tensors = append(tensors, &tensor)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, malformed(err)
	}
	return tensors, nil
}

func (r entry) tensor(path, name string, data int64) (format.Tensor, error) {
	if len(r.Offsets) != 2 || r.Offsets[0] < 0 || r.Offsets[1] < r.Offsets[0] || r.Offsets[1] > math.MaxInt64-data {
		return format.Tensor{}, format.Damaged(path, "gives tensor %.200q offsets out of range", name)
	}
	tensor := format.Tensor{
		Name: name, DType: cmp.Or(dtypes[r.DType], format.DType(r.DType)), Shape: r.Shape,
		Offset: data + r.Offsets[0], Size: r.Offsets[1] - r.Offsets[0],
	}
	if bits, packed := packedBits[r.DType]; packed {
		if size, ok := format.PackedSize(r.Shape, bits); !ok || size != tensor.Size {
			return tensor, format.WrongSize(path, tensor)
		}
	}
	return tensor, format.CheckShape(path, tensor, tensor.DType.Width())
}
