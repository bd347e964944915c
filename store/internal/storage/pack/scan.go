package pack

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
)

// Contents is what a scan of one pack found.
type Contents struct {
	Entries []Entry
	Size    int64
	// Stray counts the bytes that belong to no whole entry: damage.
	Stray int64
	// IsEvicted says that the scan was of the outline.
	IsEvicted bool
}

// Read scans a pack of a store, with the help of its parity if a header is damaged.
func Read(d *disk.Disk, name Name) (Contents, error) {
	contents, err := readAsItIs(d, name)
	if !isBadSector(err) && (err != nil || contents.Stray == 0 || contents.IsEvicted) {
		return contents, err
	}
	scrubber := NewScrubber(d)
	defer scrubber.LogCorrections()
	size, err := scrubber.Size(name)
	if err != nil {
		return Contents{}, err
	}
	return Scan(name, scrubber.ReaderOf(name), size)
}

func readAsItIs(d *disk.Disk, name Name) (Contents, error) {
	file, err := d.Open(name.Path())
	if err != nil {
		outline, err := orOutline(d, name, err)
		if err != nil {
			return Contents{}, err
		}
		contents, err := Scan(name, outline, outline.Size)
		contents.IsEvicted = true
		return contents, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return Contents{}, err
	}
	return Scan(name, file, size)
}

// Scan reads the headers of a pack, and after damage searches for the next sound one.
func Scan(name Name, r io.ReaderAt, size int64) (Contents, error) {
	contents := Contents{Size: size}
	buffer := make([]byte, 64<<10)
	var read []byte // the bytes before readEnd
	var readEnd int64
	for offset, want := int64(0), headerSize; offset < size; {
		if readEnd < min(offset+MaxHeader, size) {
			read = buffer[:min(int64(want), size-offset)]
			if _, err := io.ReadFull(io.NewSectionReader(r, offset, size), read); err != nil {
				return Contents{}, err
			}
			readEnd = offset + int64(len(read))
		}
		data := read[int64(len(read))-(readEnd-offset):]
		entry, ok := decodeEntry(name, offset, data)
		if end := entry.Location.Offset + entry.Location.Length; ok && end <= size {
			contents.Entries = append(contents.Entries, entry)
			// Small objects come in runs, whose headers can share a system call.
			if offset, want = end, headerSize; entry.Location.Length < MaxHeader {
				want = max(headerSize, parity.SectorSize-int(offset%parity.SectorSize))
			}
			continue
		}
		skip := bytes.IndexByte(data[1:], magic[0]) + 1
		if want = headerSize; skip == 0 {
			skip, want = len(data), len(buffer)
		}
		contents.Stray += int64(skip)
		offset += int64(skip)
	}
	return contents, nil
}

// List returns the packs of a store in order, the evicted ones too. It ignores other files in their directory.
func List(d *disk.Disk) ([]Name, error) {
	local, err := namesIn(d, Dir)
	if err != nil {
		return nil, err
	}
	outlined, err := Outlined(d)
	names := append(local, outlined...)
	slices.SortFunc(names, func(a, b Name) int { return bytes.Compare(a[:], b[:]) })
	return slices.Compact(names), err
}

// Outlined returns the packs that are evicted, or have been.
func Outlined(d *disk.Disk) ([]Name, error) { return namesIn(d, OutlineDir) }

func namesIn(d *disk.Disk, dir string) ([]Name, error) {
	entries, err := d.List(dir)
	var names []Name
	for _, entry := range entries {
		var name Name
		if name.UnmarshalText([]byte(entry.Name())) == nil && name.String() == entry.Name() {
			names = append(names, name)
		}
	}
	return names, err
}

// ErrBadHeader means that an object still reads, but a new index would not find it.
var ErrBadHeader = errors.New("is unreadable")

// EntryAt reads the header of the object at location.
func EntryAt(r io.ReaderAt, location Location) (Entry, error) {
	start := max(0, location.Offset-MaxHeader)
	data := make([]byte, location.Offset-start)
	if _, err := r.ReadAt(data, start); err != nil {
		return Entry{}, err
	}
	for i := len(data) - fixedSize; i >= 0; i-- {
		if entry, ok := decodeEntry(location.Pack, start+int64(i), data[i:]); ok && entry.Location == location {
			return entry, nil
		}
	}
	return Entry{}, ErrBadHeader
}
