package chunks

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

var (
	// ErrEvicted comes with ErrDamaged when a Reader without a Backup meets an evicted object.
	// So whatever can do without a damaged copy, such as an add or gc, does without the backup.
	ErrEvicted = errors.New("only the backup has it")
	// ErrUnreachable occurs when the backup gives no answer. That is no damage.
	ErrUnreachable = errors.New("cannot be reached")
)

// Backup has the packs that a store has evicted.
type Backup interface {
	// ReaderOf reads the backup's copy of a pack, which then comes back to the store.
	// With asCure it does so in the place of a local one.
	// It fails with ErrUnreachable, or with fs.ErrNotExist if there is none.
	ReaderOf(name pack.Name, asCure bool) io.ReaderAt
	// Expect says that a pack will be read soon. If it is evicted, it starts to come back.
	Expect(pack.Name)
	// NoteUse makes a pack the last to be evicted.
	NoteUse(pack.Name)
	// Evicts reports whether the store has evicted packs, or may come to.
	Evicts() bool
	// Reach fails with ErrUnreachable unless the backup has just answered.
	Reach() error
}

// withEvicted is withPack for a pack whose file is not there. It returns absent unless the pack has an outline.
func (r Reader) withEvicted(key object.Key, at Place, absent error, read func(io.ReaderAt) error) error {
	outline, err := pack.ReadOutline(r.Disk, at.Pack)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return readFailure(key, at, absent)
	case err != nil:
		return readFailure(key, at, err)
	case outline.Has(at.Location) && !r.OnlyWholePacks:
		return readFailure(key, at, read(outline))
	case r.Backup == nil:
		return Damaged(key, ErrEvicted)
	}
	return r.fromBackup(key, at, read)
}

func (r Reader) fromBackup(key object.Key, at Place, read func(io.ReaderAt) error) error {
	err := read(r.Backup.ReaderOf(at.Pack, r.suspects != nil))
	if errors.Is(err, fs.ErrNotExist) {
		return Damaged(key, fmt.Errorf("the backup's %s is missing or cut short", at.Path))
	}
	return readFailure(key, at, err)
}

// IsLocal reports whether an object can be read without the backup, damage aside.
func (r Reader) IsLocal(at pack.Location) (bool, error) {
	if isEvicted, err := pack.IsEvicted(r.Disk, at.Pack); !isEvicted {
		return err == nil, err
	}
	outline, err := pack.ReadOutline(r.Disk, at.Pack)
	if errors.Is(err, pack.ErrBadOutline) {
		return false, nil
	}
	return err == nil && outline.Has(at), err
}

// cured follows damage that parity cannot cure. It tries again with the backup's
// copy of each pack that is not known to be sound, which then takes that one's place.
func (r Reader) cured(damage error, attempt func(Reader) error) error {
	r = r.Correcting()
	if err := attempt(r); !errors.Is(err, ErrDamaged) {
		return err
	}
	r.suspects = r.Scrubber.Found()
	if attempt(r) != nil {
		return damage
	}
	slog.Warn(damage.Error() + ", and is being put back from the backup")
	return nil
}

// isSuspect holds for any pack but one that the attempt before has found sound.
func (r Reader) isSuspect(name pack.Name) bool {
	health, isKnown := r.suspects[name]
	return r.suspects != nil && (!isKnown || health.Unprotected > 0)
}
