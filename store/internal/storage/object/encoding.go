package object

import "encoding/binary"

type encoder []byte

func (e *encoder) number(n int64) { *e = binary.AppendUvarint(*e, uint64(n)) }
func (e *encoder) id(id ID)       { *e = append(*e, id[:]...) }
func (e *encoder) text(s string)  { e.number(int64(len(s))); *e = append(*e, s...) }
func (e *encoder) flag(set bool) {
	if set {
		e.number(1)
	} else {
		e.number(0)
	}
}

// decoder returns zeros after its first failure, so callers check once, at the end.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) number() int64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || int64(n) < 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return int64(n)
}

// count reads how many items follow, each of at least itemSize bytes.
func (d *decoder) count(itemSize int) int {
	n := d.number()
	if n > int64(len(d.rest)/itemSize) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) id() (id ID) {
	if copy(id[:], d.rest) < len(id) {
		d.fail()
		return ID{}
	}
	d.rest = d.rest[len(id):]
	return id
}

func (d *decoder) text() string {
	n := d.count(1)
	text := string(d.rest[:n])
	d.rest = d.rest[n:]
	return text
}

func (d *decoder) finish() error {
	if d.failed || len(d.rest) > 0 {
		return ErrMalformed
	}
	return nil
}
