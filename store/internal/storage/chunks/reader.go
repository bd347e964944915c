package chunks

import (
	"bytes"
	"errors"
	"slices"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/disk"
)

// Reader decodes objects from packs.
//
// Its methods that check, rather than read, fail on any damage. The others turn
// to parity when they meet some, so reads of sound objects pay nothing for it.
type Reader struct {
	Disk   *disk.Disk
	Locate Locator
	// Files, if set, keeps packs open between reads.
	Files *disk.OpenFiles
	// Scrubber, if set, is what all reads of published packs go through.
	Scrubber *pack.Scrubber
	// Unwritten loads the objects that a dry run has put nowhere.
	Unwritten BaseLoader
	// Backup, if set, gives evicted objects. Without it they fail with ErrEvicted.
	Backup Backup
	// OnlyWholePacks has even the objects that an outline keeps count as evicted.
	OnlyWholePacks bool
	// OnUse, if set, is told of each pack that is read.
	OnUse func(pack.Name)
	// suspects, if set, decides which packs are read from the backup although they are not evicted.
	suspects map[pack.Name]pack.Health
	// stretches, if set, may have an object's bytes already.
	stretches *stretches
	// transposed, if set, may have a source already.
	transposed *transposedSources
}

// NewReader reads the copies that index names.
func NewReader(d *disk.Disk, index tables.Reader) Reader {
	return Reader{Disk: d, Locate: LocatorOf(index)}
}

// Correcting returns a Reader whose every read is corrected by parity.
func (r Reader) Correcting() Reader {
	r.Scrubber = pack.NewScrubber(r.Disk)
	return r
}

// orCorrected runs read, and again with parity if it meets damage.
func (r Reader) orCorrected(read func(Reader) error) error {
	err := read(r)
	if !errors.Is(err, ErrDamaged) || errors.Is(err, ErrEvicted) || r.Scrubber != nil {
		return err
	}
	r = r.Correcting()
	defer r.Scrubber.LogCorrections()
	return read(r)
}

// Preferring reads entry from its own location, whatever copy r would choose.
func (r Reader) Preferring(entry pack.Entry) Reader {
	r.Locate = r.Locate.Preferring(entry)
	return r
}

// Load is a Loader.
func (r Reader) Load(key object.Key) ([]byte, error) { return r.LoadInto(nil, key) }

// LoadInto appends an object's bytes to dst, checked against its ID.
func (r Reader) LoadInto(dst []byte, key object.Key) (raw []byte, err error) {
	at, err := r.Locate(key)
	if err != nil {
		return nil, err
	}
	err = r.orCorrected(func(r Reader) error {
		raw, err = r.loadFrom(dst, key, at)
		return err
	})
	return raw, err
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
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	_, err := r.LoadChecked(*space, key)
	return err
}

// CheckBytes is LoadInto for a caller that needs no bytes.
func (r Reader) CheckBytes(key object.Key) error {
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	_, err := r.LoadInto(*space, key)
	return err
}

// Compare is Check for a caller that has the right bytes, which spares a hash.
func (r Reader) Compare(key object.Key, at Place, raw []byte) error {
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	held, err := r.decode(*space, key, at)
	if err != nil {
		return err
	}
	if !bytes.Equal(held, raw) {
		return mismatch(key, at)
	}
	return r.checkHeaders(key, at)
}

// below reads only the copies whose depth is less than the given one.
func (r Reader) below(depth uint8) Reader {
	r.Locate = r.Locate.Below(depth)
	return r
}

// loadUnchecked is a BaseLoader. The hash of the delta's result checks the base too.
func (r Reader) loadUnchecked(dst []byte, key object.Key) ([]byte, error) {
	at, err := r.Locate(key)
	if err != nil {
		return nil, err
	}
	return r.decode(dst, key, at)
}

// Decode appends to dst the bytes of an encoding that came from elsewhere, checked against its ID.
func (r Reader) Decode(dst []byte, entry pack.Entry, encoded []byte) (raw []byte, err error) {
	err = r.orCorrected(func(r Reader) error {
		raw, err = Decode(dst, entry.Key, PlaceOf(entry.Location), encoded, r.below(entry.Depth).loadUnchecked)
		return err
	})
	return raw, err
}

// Encoded fills dst with an object as it is stored, after checking that it
// decodes to its ID. The header has the sketch, unless that is damaged.
func (r Reader) Encoded(dst *[]byte, key object.Key) (pack.Header, error) {
	at, err := r.Locate(key)
	if err != nil {
		return pack.Header{}, err
	}
	header := pack.NewEntry(key, at.Location).Header
	if key.Kind == object.KindSpan {
		described, _ := r.header(key, at)
		header.Sketch = described.Sketch
	}
	*dst = slices.Grow((*dst)[:0], int(at.Length))[:at.Length]
	raw := bufpool.Borrow(0)
	defer bufpool.Return(raw)
	return header, r.orCorrected(func(r Reader) error {
		if err := r.readStored(key, at, *dst, 0); err != nil {
			return err
		}
		_, err := Decode(*raw, key, at, *dst, r.below(at.Depth).loadUnchecked)
		return err
	})
}

// IsOnlySoundCopy reports whether spare is sound while the copy that r finds is not.
//
// A store holds an object twice after a healing add, after adds that raced and
// after an interrupted gc. The copy that the index does not name is a spare.
// An evicted copy counts as sound, as it was when it left.
func (r Reader) IsOnlySoundCopy(spare pack.Entry) (bool, error) {
	check := func(r Reader) error {
		if err := r.Check(spare.Key); !errors.Is(err, ErrEvicted) {
			return err
		}
		return nil
	}
	if err := r.orCorrected(check); !IsLost(err) {
		return false, err
	}
	err := r.Preferring(spare).orCorrected(check)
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
	return r.decodeWith(dst, key, at, r.below(at.Depth).loadUnchecked)
}

func (r Reader) decodeWith(dst []byte, key object.Key, at Place, loadBase BaseLoader) ([]byte, error) {
	if at.isUnwritten() {
		return r.Unwritten(dst, key)
	}
	encoded := bufpool.Borrow(int(at.Length))
	defer bufpool.Return(encoded)
	if err := r.readStored(key, at, *encoded, 0); err != nil {
		return nil, err
	}
	return decode(dst, key, at, *encoded, loadBase)
}

func (r Reader) checkHeaders(key object.Key, at Place) error {
	if at.isUnwritten() {
		return nil
	}
	if _, err := r.header(key, at); err != nil {
		return err
	}
	for _, base := range BasesOf(at.Delta) {
		baseAt, err := r.Locate.Below(at.Depth)(base)
		if err != nil {
			return err
		}
		if err := r.checkHeaders(base, baseAt); err != nil {
			return err
		}
	}
	return nil
}
