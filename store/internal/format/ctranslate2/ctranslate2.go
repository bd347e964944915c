// Package ctranslate2 finds the variables in the model.bin of CTranslate2 and faster-whisper.
package ctranslate2

import (
	"regexp"
	"strings"

	"tensorfs/store/internal/format"
)

// Format is CTranslate2's binary format, versions 2 to 6.
var Format = format.Format{
	Name:     "ctranslate2",
	Optional: true,
	Match:    func(_ string, head []byte) bool { return start.Match(head) },
	Parse:    parse,
}

// start stands in for a magic number: the version, then the length and name of the model's class, such as WhisperSpec.
var start = regexp.MustCompile(`^[\x02-\x06]\x00{3}[\x02-\x7f]\x00\w+\x00`)

// The versions that brought a change.
const (
	withAliases = 3
	withTypeIDs = 4
)

var (
	typesByID = map[int64]format.DType{
		0: format.Float32, 1: format.Int8, 2: format.Int16, 3: format.Int32, 4: format.Float16, 5: format.BFloat16,
	}
	typesByWidth = map[int64]format.DType{1: format.Int8, 2: format.Int16, 4: format.Float32}
)

type reader struct {
	*format.Cursor
	version int64
	tensors []format.Tensor
}

func parse(_ format.Dir, path string, f format.File) ([]format.Part, error) {
	r := reader{Cursor: format.NewCursor(f, f.Size())}
	r.version = r.Uint(4)
	r.text()  // the class
	r.Skip(4) // its revision
	for n := r.count(); n > 0 && r.Err == nil; n-- {
		r.variable()
	}
	if r.version >= withAliases {
		r.aliases()
	}
	return r.Conclude(path, r.tensors, len(r.tensors) > 0)
}

func (r *reader) count() int64 {
	n := r.Uint(4)
	if n > format.MaxTensors {
		r.Fail(format.ErrBeyond)
	}
	return n
}

func (r *reader) text() string { return strings.TrimSuffix(string(r.Bytes(r.Uint(2))), "\x00") }

func (r *reader) variable() {
	t := format.Tensor{Name: r.text(), Shape: []int64{}}
	for range r.Uint(1) {
		t.Shape = append(t.Shape, r.Uint(4))
	}
	if kind, length := r.Uint(1), r.Uint(4); r.version >= withTypeIDs {
		t.DType, t.Size = typesByID[kind], length
	} else {
		t.DType, t.Size = typesByWidth[kind], length*kind
	}
	t.Offset = r.Position
	if t.DType == "" || format.CheckShape("", t, t.DType.Width()) != nil {
		r.Fail(format.ErrBeyond)
	}
	if r.Err == nil {
		r.tensors = append(r.tensors, t)
		r.Skip(t.Size)
	}
}

// aliases adds the other names of the variables that are tied.
func (r *reader) aliases() {
	byName := map[string]format.Tensor{}
	for _, t := range r.tensors {
		byName[t.Name] = t
	}
	for n := r.count(); n > 0 && r.Err == nil; n-- {
		alias := r.text()
		if t, found := byName[r.text()]; found {
			t.Name = alias
			r.tensors = append(r.tensors, t)
		}
	}
}
