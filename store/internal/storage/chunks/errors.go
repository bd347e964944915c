package chunks

import (
	"errors"
	"fmt"
	"io/fs"

	"tensorfs/store/internal/storage/object"
)

var (
	// ErrNotFound occurs when no name, version or object matches. It is an fs.ErrNotExist.
	ErrNotFound error = notFound{}
	// ErrDamaged occurs when stored bytes are missing or fail their check.
	ErrDamaged = errors.New("damaged in the store")
	// ErrAbsent comes with ErrDamaged for an object that the index does not know.
	ErrAbsent = errors.New("it is missing")
)

type notFound struct{}

func (notFound) Error() string        { return "not in the store" }
func (notFound) Is(target error) bool { return target == fs.ErrNotExist }

// Damaged returns an ErrDamaged that names an object and the cause.
func Damaged(key object.Key, cause error) error {
	return fmt.Errorf("%v is %w (%w)", key, ErrDamaged, cause)
}

// Collected returns the ErrNotFound for an object that gc has taken.
func Collected(key object.Key) error { return fmt.Errorf("%v is %w any more", key, ErrNotFound) }

// IsLost tells damage that will stay from a read that may work next time.
func IsLost(err error) bool {
	_, unreadable := errors.AsType[*fs.PathError](err)
	return errors.Is(err, ErrDamaged) && !unreadable
}

func mismatch(key object.Key, at Place) error {
	return Damaged(key, fmt.Errorf("checksum mismatch in %s", at.Path))
}
