package object

import (
	"math"

	"tensorfs/store/internal/format"
)

// Layout says how a snapshot was cut.
type Layout struct {
	Snapshot ID
	// Files has one element for each file of the snapshot, in its order.
	Files []FileLayout
	// Private marks a tree of an adopted folder, which nobody may reach by its ID alone.
	Private bool
	// Keeps are further spans and layouts that live as long as this one. Only a Private layout has any.
	Keeps []Key
}

// Children lists the objects that the layout keeps alive.
func (l *Layout) Children() []Key {
	var children []Key
	for _, file := range l.Files {
		for _, span := range file.Spans {
			children = append(children, SpanKey(span.ID))
		}
	}
	return append(append(children, SnapshotKey(l.Snapshot)), l.Keeps...)
}

// FileLayout says how one file was cut.
type FileLayout struct {
	// Spans cover the file from its first byte to its last.
	Spans   []Piece
	Format  string
	Tensors []format.Tensor
}

// Encode returns the layout's encoding.
func (l *Layout) Encode() []byte {
	var e encoder
	e.id(l.Snapshot)
	e.number(int64(len(l.Files)))
	for _, file := range l.Files {
		e.pieces(file.Spans)
		e.text(file.Format)
		e.number(int64(len(file.Tensors)))
		for _, tensor := range file.Tensors {
			e.tensor(tensor)
		}
	}
	if l.Private {
		e.number(int64(len(l.Keeps)))
		for _, key := range l.Keeps {
			e.number(int64(key.Kind))
			e.id(key.ID)
		}
	}
	return e
}

// DecodeLayout reverses Encode.
func DecodeLayout(encoding []byte) (*Layout, error) {
	d := decoder{rest: encoding}
	layout := &Layout{Snapshot: d.id()}
	layout.Files = make([]FileLayout, d.count(3))
	for i := range layout.Files {
		file := FileLayout{Spans: d.pieces(math.MaxInt64), Format: d.text()}
		file.Tensors = make([]format.Tensor, d.count(9))
		size := Starts(file.Spans)[len(file.Spans)]
		for j := range file.Tensors {
			tensor := d.tensor()
			if tensor.InFile() && tensor.Size > size-tensor.Offset {
				d.fail()
			}
			file.Tensors[j] = tensor
		}
		layout.Files[i] = file
	}
	if layout.Private = len(d.rest) > 0; layout.Private {
		layout.Keeps = d.keeps()
	}
	return layout, d.finish()
}

func (d *decoder) keeps() (keys []Key) {
	for range d.count(1 + len(ID{})) {
		kind := d.number()
		if kind != int64(KindSpan) && kind != int64(KindLayout) {
			d.fail()
		}
		keys = append(keys, Key{Kind(kind), d.id()})
	}
	return keys
}

func (e *encoder) tensor(t format.Tensor) {
	e.text(t.Name)
	e.text(string(t.DType))
	e.number(int64(len(t.Shape)))
	for _, dim := range t.Shape {
		e.number(dim)
	}
	e.number(t.Offset)
	e.number(t.Size)
	e.number(int64(t.Encoding))
	e.text(t.Note)
	e.text(t.Placement)
	e.flag(t.Pinned)
}

func (d *decoder) tensor() format.Tensor {
	t := format.Tensor{Name: d.text(), DType: format.DType(d.text())}
	t.Shape = make([]int64, d.count(1))
	for i := range t.Shape {
		t.Shape[i] = d.number()
	}
	t.Offset, t.Size, t.Encoding = d.number(), d.number(), format.Encoding(d.number())
	t.Note, t.Placement, t.Pinned = d.text(), d.text(), d.number() != 0
	return t
}

// SnapshotOf reads no more of an encoded layout than its snapshot's ID.
func SnapshotOf(encoding []byte) ID {
	d := decoder{rest: encoding}
	return d.id()
}
