package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"tensorfs/store/internal/format"
)

// Header returns the start of a file whose data is the tensors' values, in order.
func Header(tensors []format.Tensor) ([]byte, error) {
	names := map[format.DType]string{}
	for name, dtype := range dtypes {
		names[dtype] = name
	}
	// transformers refuses a file that does not name its framework.
	header := append(make([]byte, lengthSize), `{"`+metadataKey+`":{"format":"pt"}`...)
	var offset int64
	for _, t := range tensors {
		if names[t.DType] == "" {
			return nil, fmt.Errorf("tensor %q has the type %q, which safetensors lacks", t.Name, t.DType)
		} else if t.Name == metadataKey || !utf8.ValidString(t.Name) {
			return nil, fmt.Errorf("safetensors cannot hold the name %q", t.Name)
		}
		member, err := json.Marshal(map[string]entry{t.Name: {names[t.DType], append([]int64{}, t.Shape...), []int64{offset, offset + t.Size}}})
		if err != nil {
			return nil, err
		}
		header, offset = append(append(header, ','), member[1:len(member)-1]...), offset+t.Size
	}
	header = append(header, '}')
	header = append(header, bytes.Repeat([]byte(" "), -len(header)&7)...)
	if len(header)-lengthSize > format.MaxHeader {
		return nil, fmt.Errorf("%d tensors do not fit in one safetensors header", len(tensors))
	}
	binary.LittleEndian.PutUint64(header, uint64(len(header)-lengthSize))
	return header, nil
}
