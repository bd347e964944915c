package journal

import (
	"bytes"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"tensorfs/store/internal/sys/disk"
)

const copySuffix = ".copy"

// CopyPath is the place of a rollup's second copy. No other record has one.
func CopyPath(number uint64) string { return Path(number) + copySuffix }

// Read returns a record of a store, and its encoding. Either copy of a rollup will do.
func Read(d *disk.Disk, number uint64) (*Record, []byte, error) {
	record, data, err := ReadFile(d, Path(number), number)
	if NeedsMending(err) {
		if record, data, err := ReadFile(d, CopyPath(number), number); !IsLost(err) {
			return record, data, err
		}
	}
	return record, data, err
}

// ReadFile is Read for one file.
func ReadFile(d *disk.Disk, path string, number uint64) (*Record, []byte, error) {
	data, err := d.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	record, err := Decode(number, data)
	return record, data, err
}

// IsLost reports whether an error of Read says that the record is damaged or missing.
func IsLost(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) }

// NeedsMending is IsLost, but counts a sector that cannot be read too.
func NeedsMending(err error) bool { return IsLost(err) || errors.Is(err, syscall.EIO) }

// Write commits an encoded record. The caller holds the commit lock.
func Write(d *disk.Disk, number uint64, data []byte) error { return writeFile(d, Path(number), data) }

func writeFile(d *disk.Disk, path string, data []byte) error {
	const temp = Dir + "/next"
	if err := d.Remove(temp); err != nil {
		return err
	}
	return d.WriteFile(path, temp, data)
}

// KeepTwice makes both copies of a rollup sound and durable. It returns the files that it had to write.
func KeepTwice(d *disk.Disk, number uint64) (written []string, err error) {
	_, data, err := Read(d, number)
	if err != nil {
		return nil, err
	}
	for _, path := range []string{Path(number), CopyPath(number)} {
		// A copy must not outlast a power cut that takes back the record, whose number would be used again.
		if err := d.Sync(Dir); err != nil {
			return written, err
		}
		found, err := d.ReadFile(path)
		if bytes.Equal(found, data) {
			continue
		} else if err != nil && !NeedsMending(err) {
			return written, err
		}
		if err := writeFile(d, path, data); err != nil {
			return written, err
		}
		written = append(written, path)
	}
	return written, nil
}

// Listing has numbers in ascending order.
type Listing struct {
	// Records have a file. Copied, which are rollups, have that of a second copy.
	Records, Copied []uint64
}

// List looks at the names of a journal's files.
func List(d *disk.Disk) (l Listing, err error) {
	entries, err := d.List(Dir)
	for _, entry := range entries {
		name, isCopy := strings.CutSuffix(entry.Name(), copySuffix)
		number, err := strconv.ParseUint(name, 10, 64)
		if err != nil || Path(number) != Dir+"/"+name {
			continue
		}
		if l.Records = append(l.Records, number); isCopy {
			l.Copied = append(l.Copied, number)
		}
	}
	l.Records = slices.Compact(l.Records)
	return l, err
}

// Last returns the highest number, or 0.
func (l Listing) Last() uint64 {
	if len(l.Records) == 0 {
		return 0
	}
	return l.Records[len(l.Records)-1]
}

// Start returns the number of the newest copied rollup that is sound, or else 1.
func (l Listing) Start(d *disk.Disk) (uint64, error) {
	for _, number := range slices.Backward(l.Copied) {
		if _, _, err := Read(d, number); !IsLost(err) {
			return number, err
		}
	}
	return 1, nil
}

// Between yields the numbers from first to last. Of a run without files, which
// after the loss of a rollup may be millions long, it yields only the first.
func (l Listing) Between(first, last uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for number := first; number <= last && yield(number); {
			switch next, found := slices.BinarySearch(l.Records, number); {
			case found:
				number++
			case next < len(l.Records):
				number = l.Records[next]
			default:
				return
			}
		}
	}
}

// RemoveBefore deletes the records before a rollup. It goes upwards, so
// while a record is still there, the lack of the next one means that it is the last.
func (l Listing) RemoveBefore(d *disk.Disk, rollup uint64) error {
	for _, number := range l.Records {
		if number >= rollup {
			break
		}
		if slices.Contains(l.Copied, number) {
			if err := d.Remove(CopyPath(number)); err != nil {
				return err
			}
		}
		if err := d.Remove(Path(number)); err != nil {
			return err
		}
	}
	return d.Sync(Dir)
}
