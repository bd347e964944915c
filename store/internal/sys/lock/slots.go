package lock

import (
	"errors"
	"io/fs"
	"os"
	"slices"
)

// Slots is a set of locks that outlasts the removal of its file: whatever is
// held in File is also marked in Dir, which nobody removes. A directory takes
// only shared locks, so a mark excludes others only because they look for it.
// Either path may be missing.
type Slots struct{ File, Dir string }

// Holder is one holder of Slots.
type Holder struct{ file, dir *File }

// Open returns a holder that holds nothing yet.
func (s Slots) Open() (*Holder, error) { return s.open(Shared) }

func (s Slots) open(mode Mode) (h *Holder, err error) {
	h = &Holder{}
	if h.file, err = openIfPresent(s.File, mode); err != nil {
		return nil, err
	}
	if h.dir, err = openIfPresent(s.Dir, Shared); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func openIfPresent(path string, mode Mode) (*File, error) {
	f, err := Open(path, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return f, err
}

// files has the directory first, so that whoever gets a slot of the file finds its mark gone.
func (h *Holder) files() []*File {
	return slices.DeleteFunc([]*File{h.dir, h.file}, func(f *File) bool { return f == nil })
}

// Share takes a slot that nobody ever takes exclusively, and so does not wait.
func (h *Holder) Share(slot int64) error {
	for _, f := range h.files() {
		if err := f.Lock(slot, Shared); err != nil {
			return err
		}
	}
	return nil
}

// Unshare undoes Share.
func (h *Holder) Unshare(slot int64) (err error) {
	for _, f := range h.files() {
		err = errors.Join(err, f.Unlock(slot))
	}
	return err
}

// Held lists the slots in [from, to) that other holders share.
func (h *Holder) Held(from, to int64) (slots []int64, err error) {
	for _, f := range h.files() {
		held, err := f.Held(from, to)
		if err != nil {
			return nil, err
		}
		slots = append(slots, held...)
	}
	slices.Sort(slots)
	return slices.Compact(slots), nil
}

// HasFile reports whether the holder's locks are in the file that now has the
// name. If not, a program that knows nothing of marks does not see them.
func (h *Holder) HasFile() bool {
	if h.file == nil {
		return false
	}
	held, err := h.file.file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(h.file.file.Name())
	return err == nil && os.SameFile(held, named)
}

// Descriptors returns the holder's open files. Its slots stay held as long as any process has those, or until Close.
func (h *Holder) Descriptors() (fds []int) {
	for _, f := range h.files() {
		fds = append(fds, int(f.file.Fd()))
	}
	return fds
}

// Close gives up all slots.
func (h *Holder) Close() {
	for _, f := range h.files() {
		f.Close()
	}
}
