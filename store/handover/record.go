package handover

import "encoding/binary"

// Record is a row of numbers and texts. Its methods append one.
type Record []byte

// Uint appends a number.
func (r Record) Uint(n uint64) Record { return binary.AppendUvarint(r, n) }

// Bool appends a flag.
func (r Record) Bool(flag bool) Record {
	if flag {
		return r.Uint(1)
	}
	return r.Uint(0)
}

// Text appends any bytes.
func (r Record) Text(text string) Record { return append(r.Uint(uint64(len(text))), text...) }

// Fields reads a Record in the order in which it was written. Past its end all fields are zero.
type Fields struct{ rest []byte }

// Fields starts to read r.
func (r Record) Fields() *Fields { return &Fields{r} }

// Uint reads a number.
func (f *Fields) Uint() uint64 {
	n, size := binary.Uvarint(f.rest)
	f.rest = f.rest[max(size, 0):]
	return n
}

// Bool reads a flag.
func (f *Fields) Bool() bool { return f.Uint() != 0 }

// Text reads a text.
func (f *Fields) Text() string { return string(f.Record()) }

// Record reads a text without copying it.
func (f *Fields) Record() Record {
	size := f.Uint()
	size = min(size, uint64(len(f.rest)))
	text := f.rest[:size:size]
	f.rest = f.rest[size:]
	return text
}
