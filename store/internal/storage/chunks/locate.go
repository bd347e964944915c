// Package chunks finds, decodes and checks stored objects.
//
// It is the only package that knows which chunks may be the base of a delta.
// base.go has the rule.
package chunks

import (
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// Place is a location and the file that holds it, which is elsewhere while a pack is staged.
// In a dry run there is no file.
type Place struct {
	pack.Location
	Path string
}

func (at Place) isUnwritten() bool { return at.Path == "" }

// PlaceOf returns the place of a location in a published pack.
func PlaceOf(location pack.Location) Place { return Place{location, location.Pack.Path()} }

// Locator finds an object, or fails with ErrDamaged and ErrAbsent.
type Locator func(object.Key) (Place, error)

// LocatorOf finds objects in an index.
func LocatorOf(index tables.Reader) Locator {
	return func(key object.Key) (Place, error) {
		found, err := index.Locate(key)
		if err != nil {
			return Place{}, err
		}
		if found[0].IsZero() {
			return Place{}, Damaged(key, ErrAbsent)
		}
		return PlaceOf(found[0]), nil
	}
}

// Preferring finds entry at its own location, and all else as locate does.
func (locate Locator) Preferring(entry pack.Entry) Locator {
	return func(key object.Key) (Place, error) {
		if key == entry.Key {
			return PlaceOf(entry.Location), nil
		}
		return locate(key)
	}
}

// Indexed returns, for each of entries, the location of the copy that index names.
func Indexed(index tables.Reader, entries []pack.Entry) ([]pack.Location, error) {
	keys := make([]object.Key, len(entries))
	for i, entry := range entries {
		keys[i] = entry.Key
	}
	return index.Locate(keys...)
}
