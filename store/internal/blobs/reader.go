package blobs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"tensorfs/store/internal/buffer"
	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/tables"
)

// Reader decodes objects from packs. It caches nothing.
type Reader struct {
	Disk   *disk.Disk
	Locate Locator
}

// NewReader reads the copies that index names.
func NewReader(d *disk.Disk, index tables.Reader) Reader { return Reader{d, LocatorOf(index)} }

// Bases reads only the copies that can be a base.
func (r Reader) Bases() Reader {
	r.Locate = r.Locate.Bases()
	return r
}

// Preferring reads entry from its own location, whatever copy r would choose.
func (r Reader) Preferring(entry pack.Entry) Reader {
	r.Locate = r.Locate.Preferring(entry)
	return r
}

// Load is a Loader.
func (r Reader) Load(key object.Key) ([]byte, error) { return r.LoadInto(nil, key) }

// LoadInto appends an object's bytes to dst, checked against its ID.
func (r Reader) LoadInto(dst []byte, key object.Key) ([]byte, error) {
	at, err := r.Locate(key)
	if err != nil {
		return nil, err
	}
	return r.loadFrom(dst, key, at)
}

// LoadChecked is LoadInto, and also fails if a new index would miss the object or its base.
func (r Reader) LoadChecked(dst []byte, key object.Key) ([]byte, error) {
	at, err := r.Locate(key)
	if err != nil {
		return nil, err
	}
	if err := r.checkHeaders(key, at); err != nil {
		return nil, err
	}
	return r.loadFrom(dst, key, at)
}

// Check is LoadChecked for a caller that needs no bytes.
func (r Reader) Check(key object.Key) error {
	space := buffer.Borrow(0)
	defer buffer.Return(space)
	_, err := r.LoadChecked(*space, key)
	return err
}

// CheckBytes is LoadInto for a caller that needs no bytes.
func (r Reader) CheckBytes(key object.Key) error {
	space := buffer.Borrow(0)
	defer buffer.Return(space)
	_, err := r.LoadInto(*space, key)
	return err
}

// Compare is Check for a caller that has the right bytes, which spares a hash.
func (r Reader) Compare(key object.Key, at Place, raw []byte) error {
	space := buffer.Borrow(0)
	defer buffer.Return(space)
	held, err := r.decode(*space, key, at)
	if err != nil {
		return err
	}
	if !bytes.Equal(held, raw) {
		return mismatch(key, at)
	}
	return r.checkHeaders(key, at)
}

// LoadBase is a BaseLoader. The hash of the delta's result checks the base too.
func (r Reader) LoadBase(dst []byte, key object.Key) ([]byte, error) {
	at, err := r.Locate.Bases()(key)
	if err != nil {
		return nil, err
	}
	return r.decode(dst, key, at)
}

// Encoded fills dst with an object as it is stored, after checking that it
// decodes to its ID. The header has the sketch, unless that is damaged.
func (r Reader) Encoded(dst *[]byte, key object.Key) (pack.Header, error) {
	at, err := r.Locate(key)
	if err != nil {
		return pack.Header{}, err
	}
	header := pack.NewEntry(key, at.Location).Header
	*dst = slices.Grow((*dst)[:0], int(at.Length))[:at.Length]
	if err := r.ReadStored(key, at, *dst, 0); err != nil {
		return header, err
	}
	if key.Kind == object.KindSpan {
		file, err := r.open(key, at)
		if err != nil {
			return header, err
		}
		defer file.Close()
		described, _ := pack.EntryAt(file, at.Location)
		header.Sketch = described.Sketch
	}
	raw := buffer.Borrow(0)
	defer buffer.Return(raw)
	_, err = Decode(*raw, key, at, *dst, r.LoadBase)
	return header, err
}

// IsOnlySoundCopy reports whether spare is sound while the copy that r finds is not.
//
// A store holds an object twice after a healing add, after adds that raced and
// after an interrupted gc. The copy that the index does not name is a spare.
func (r Reader) IsOnlySoundCopy(spare pack.Entry) (bool, error) {
	if err := r.Check(spare.Key); !IsLost(err) {
		return false, err
	}
	err := r.Preferring(spare).Check(spare.Key)
	if IsLost(err) {
		return false, nil
	}
	return err == nil, err
}

func (r Reader) loadFrom(dst []byte, key object.Key, at Place) ([]byte, error) {
	dst, err := r.decode(dst, key, at)
	if err == nil && object.KeyOf(key.Kind, dst) != key {
		return nil, mismatch(key, at)
	}
	return dst, err
}

func (r Reader) decode(dst []byte, key object.Key, at Place) ([]byte, error) {
	encoded := buffer.Borrow(int(at.Length))
	defer buffer.Return(encoded)
	if err := r.ReadStored(key, at, *encoded, 0); err != nil {
		return nil, err
	}
	return decode(dst, key, at, *encoded, r.LoadBase)
}

func (r Reader) checkHeaders(key object.Key, at Place) error {
	file, err := r.open(key, at)
	if err != nil {
		return err
	}
	defer file.Close()
	if !pack.Describes(file, key, at.Location) {
		return Damaged(key, fmt.Errorf("its header in %s is unreadable", at.Path))
	}
	base, isDelta := BaseOf(at.Location)
	if !isDelta {
		return nil
	}
	baseAt, err := r.Locate.Bases()(base)
	if err != nil {
		return err
	}
	return r.checkHeaders(base, baseAt)
}

func (r Reader) open(key object.Key, at Place) (*disk.File, error) {
	file, err := r.Disk.Open(at.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Damaged(key, fmt.Errorf("%s is missing", at.Path))
	}
	return file, err
}

// ReadStored fills p from an object's encoding, unchecked.
func (r Reader) ReadStored(key object.Key, at Place, p []byte, offset int) error {
	file, err := r.open(key, at)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(p, at.Offset+int64(offset))
	return readFailure(key, at, err)
}

func readFailure(key object.Key, at Place, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return Damaged(key, fmt.Errorf("%s is cut short", at.Path))
	case err != nil:
		return Damaged(key, err)
	}
	return nil
}
