package chunks

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// withPack lets read see the pack that holds an object, and turns its failure into damage.
func (r Reader) withPack(key object.Key, at Place, read func(io.ReaderAt) error) error {
	if r.isSuspect(at.Pack) {
		if err := r.fromBackup(key, at, read); !IsLost(err) {
			return err
		}
	}
	err := r.withLocalPack(at, read)
	if errors.Is(err, fs.ErrNotExist) {
		return r.withEvicted(key, at, err, read)
	}
	return readFailure(key, at, err)
}

func (r Reader) withLocalPack(at Place, read func(io.ReaderAt) error) error {
	if r.Scrubber != nil && at.Path == at.Pack.Path() {
		return read(r.Scrubber.ReaderOf(at.Pack))
	}
	open := r.Disk.Open
	if r.Files != nil {
		open = r.Files.Open
	}
	file, err := open(at.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	return read(file)
}

func (r Reader) noteUse(key object.Key, at Place) {
	if r.OnUse != nil && key.Kind == object.KindChunk {
		r.OnUse(at.Pack)
	}
}

// readStored fills p from an object's encoding, unchecked.
func (r Reader) readStored(key object.Key, at Place, p []byte, offset int) error {
	r.noteUse(key, at)
	if r.stretches != nil && r.Scrubber == nil && r.stretches.copyTo(p, at.Location, offset) {
		return nil
	}
	return r.withPack(key, at, func(file io.ReaderAt) error {
		_, err := file.ReadAt(p, at.Offset+int64(offset))
		return err
	})
}

// readRange returns a range of an object's encoding, somewhere in space. With once, a large one passes by the page cache.
func (r Reader) readRange(key object.Key, at Place, space []byte, from, to int, once bool) ([]byte, error) {
	if !once || to-from <= SmallRead || r.Scrubber != nil {
		return space[:to-from], r.readStored(key, at, space[:to-from], from)
	}
	file, err := r.Disk.Open(at.Path)
	if errors.Is(err, fs.ErrNotExist) { // it may be evicted
		return space[:to-from], r.readStored(key, at, space[:to-from], from)
	} else if err != nil {
		return nil, readFailure(key, at, err)
	}
	defer file.Close()
	r.noteUse(key, at)
	encoded, err := file.ReadOnce(space, at.Offset+int64(from), to-from)
	return encoded, readFailure(key, at, err)
}

func (r Reader) header(key object.Key, at Place) (entry pack.Entry, err error) {
	err = r.withPack(key, at, func(file io.ReaderAt) error {
		entry, err = pack.EntryAt(file, at.Location)
		if err == nil && entry.Key != key {
			return pack.ErrBadHeader
		}
		return err
	})
	return entry, err
}

func readFailure(key object.Key, at Place, err error) error {
	pathErr, _ := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil || errors.Is(err, ErrUnreachable):
		return err
	case errors.Is(err, fs.ErrNotExist):
		return Damaged(key, fmt.Errorf("%s is missing", at.Path))
	case errors.Is(err, io.EOF):
		return Damaged(key, fmt.Errorf("%s is cut short", at.Path))
	case errors.Is(err, pack.ErrBadHeader):
		return Damaged(key, fmt.Errorf("its header in %s %w", at.Path, err))
	case pathErr != nil && pathErr.Op == "open":
		return err // a lack of permission or of descriptors is no damage
	}
	return Damaged(key, err)
}
