// Package flax finds the arrays in the MessagePack that flax.serialization writes:
// nested maps, in which an array is an extension that holds its shape, dtype and bytes.
package flax

import (
	"strconv"
	"strings"

	"tensorfs/store/internal/format"
)

// Format is flax_model.msgpack, and the checkpoints of flax.training.
var Format = format.Format{Name: "flax", Optional: true, Match: match, Parse: parse}

const (
	arrayExtension  = 1
	scalarExtension = 3
	// chunkedKey marks a map that stands for an array of over 1 GiB, and has its pieces.
	chunkedKey = "__msgpack_chunked_array__"
)

// match looks for a map whose first key is text.
func match(_ string, head []byte) bool {
	r := reader{format.NewCursor(strings.NewReader(string(head)), int64(len(head)))}
	top := r.next()
	return top.kind == mapping && top.size > 0 && r.next().kind == text && r.Err == nil
}

type parser struct {
	reader
	tensors []format.Tensor
	// certain is set once an array's description has been read.
	certain bool
}

func parse(_ format.Dir, path string, f format.File) ([]format.Part, error) {
	p := parser{reader: reader{format.NewCursor(f, f.Size())}}
	p.value("", false, 0)
	return p.Conclude(path, p.tensors, p.certain)
}

func (p *parser) value(name string, chunked bool, depth int) {
	if depth > format.MaxNesting || len(p.tensors) > format.MaxTensors {
		p.Fail(format.ErrBeyond)
	}
	p.Spend(len(name))
	switch token := p.next(); token.kind {
	case mapping:
		for i := int64(0); i < token.size && p.Err == nil; i++ {
			key := p.key()
			chunked = chunked || key == chunkedKey
			p.value(join(name, key), chunked, depth+1)
		}
	case list:
		for i := int64(0); i < token.size && p.Err == nil; i++ {
			p.value(join(name, strconv.FormatInt(i, 10)), chunked, depth+1)
		}
	case extension:
		if token.tag == arrayExtension || token.tag == scalarExtension {
			p.array(name, chunked, token.size)
		} else {
			p.Skip(token.size)
		}
	case text, blob:
		p.Skip(token.size)
	case integer, other:
	}
}

func join(name, key string) string {
	if name == "" {
		return key
	}
	return name + "." + key
}

func (p *parser) key() string {
	token := p.next()
	if token.kind == integer {
		return strconv.FormatInt(token.size, 10)
	}
	return p.text(token)
}

// array reads the size bytes of an extension: [shape, dtype, values].
func (p *parser) array(name string, chunked bool, size int64) {
	end := p.Position + size
	t := format.Tensor{Name: name, Shape: []int64{}}
	fields := p.expect(list)
	rank := p.expect(list)
	if fields != 3 || rank > format.MaxRank {
		p.Fail(format.ErrBeyond)
		return
	}
	for range rank {
		t.Shape = append(t.Shape, p.expect(integer))
	}
	t.DType = format.DType(p.text(p.next()))
	t.Size = p.expect(blob)
	t.Offset = p.Position
	if t.Offset+t.Size != end || t.DType == format.Packed || format.CheckShape("", t, t.DType.Width()) != nil {
		p.Fail(format.ErrBeyond)
	}
	p.certain = p.certain || p.Err == nil
	if chunked {
		t.Encoding, t.Note = format.Irregular, "is one piece of a larger array"
	} else if t.DType.Width() == 0 {
		t.Encoding, t.Note = format.Irregular, "has a dtype that only NumPy can lay out"
	}
	p.Skip(t.Size)
	p.tensors = append(p.tensors, t)
}
