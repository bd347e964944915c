package pack

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/sys/disk"
)

// OutlineDir is where a store keeps the outlines of the packs that have been evicted.
const OutlineDir = "outlines"

// NextOutline is the name of one while it is written, which keeps gc away.
const NextOutline = OutlineDir + "/next"

// OutlinePath is the place of the pack's outline. That stays when the pack comes
// back, so whoever misses the pack and then its outline knows that it has been deleted.
func (n Name) OutlinePath() string { return OutlineDir + "/" + n.String() }

// ErrBadOutline means that nothing of a pack can be read without the backup.
var ErrBadOutline = errors.New("is damaged: run `tensorfs verify --repair`")

// Outline is what stays of an evicted pack: its headers, and the objects that listings need.
type Outline struct {
	// Size is that of the pack.
	Size    int64
	extents []extent
}

type extent struct {
	offset int64
	data   []byte
}

func (e extent) end() int64 { return e.offset + int64(len(e.data)) }

const outlineMagic = "\x89TFO"

// EncodeOutline returns the outline of a pack with the objects that keep chooses. It
// returns nil for a pack that has a damaged header, or would not shrink to half.
func EncodeOutline(name Name, r io.ReaderAt, size int64, keep func(Entry) bool) ([]byte, error) {
	contents, err := Scan(name, r, size)
	if err != nil || contents.Stray > 0 {
		return nil, err
	}
	var ranges [][2]int64
	var start, kept int64
	for _, entry := range contents.Entries {
		end := entry.Location.Offset
		if keep(entry) {
			end += entry.Location.Length
		}
		if last := len(ranges) - 1; last >= 0 && ranges[last][1] == start {
			ranges[last][1] = end
		} else {
			ranges = append(ranges, [2]int64{start, end})
		}
		kept, start = kept+end-start, entry.Location.Offset+entry.Location.Length
	}
	if kept > size/2 {
		return nil, nil
	}
	data := le.AppendUint32(le.AppendUint32([]byte(outlineMagic), uint32(size)), uint32(len(ranges)))
	for _, at := range ranges {
		data = le.AppendUint32(le.AppendUint32(data, uint32(at[0])), uint32(at[1]-at[0]))
	}
	data = slices.Grow(le.AppendUint32(data, outlineSum(name, data)), int(kept))
	for _, at := range ranges {
		part := data[len(data):][:at[1]-at[0]]
		if _, err := r.ReadAt(part, at[0]); err != nil {
			return nil, err
		}
		data = data[:len(data)+len(part)]
	}
	return data, nil
}

func outlineSum(name Name, table []byte) uint32 {
	return crc32.Update(crc32.Checksum(name[:], castagnoli), castagnoli, table)
}

// DecodeOutline checks only the table of extents, as headers and objects have checks of their own.
func DecodeOutline(name Name, data []byte) (*Outline, error) {
	const start = len(outlineMagic) + 8
	damaged := fmt.Errorf("%s %w", name.OutlinePath(), ErrBadOutline)
	if len(data) < start {
		return nil, damaged
	}
	end := start + 8*int(le.Uint32(data[start-4:]))
	if len(data) < end+4 || le.Uint32(data[end:]) != outlineSum(name, data[:end]) {
		return nil, damaged
	}
	outline, rest := &Outline{Size: int64(le.Uint32(data[start-8:]))}, data[end+4:]
	for row := range slices.Chunk(data[start:end], 8) {
		length := int(le.Uint32(row[4:]))
		if length > len(rest) {
			return nil, damaged
		}
		outline.extents, rest = append(outline.extents, extent{int64(le.Uint32(row)), rest[:length]}), rest[length:]
	}
	return outline, nil
}

// outlineFile tells an outline from the one that has replaced it.
type outlineFile struct {
	path           string
	size, modified int64
}

var recentOutlines, _ = lru.New[outlineFile, *Outline](16) // it fails only for a size below 1

// ReadOutline fails with fs.ErrNotExist for a pack that has never been evicted.
func ReadOutline(d *disk.Disk, name Name) (*Outline, error) {
	info, err := d.Stat(name.OutlinePath())
	if err != nil {
		return nil, err
	}
	file := outlineFile{d.Path(name.OutlinePath()), info.Size(), info.ModTime().UnixNano()}
	if outline, found := recentOutlines.Get(file); found {
		return outline, nil
	}
	data, err := d.ReadFile(name.OutlinePath())
	if err != nil {
		return nil, err
	}
	outline, err := DecodeOutline(name, data)
	if err == nil {
		recentOutlines.Add(file, outline)
	}
	return outline, err
}

// from returns the extents that end after offset.
func (o *Outline) from(offset int64) []extent {
	i, _ := slices.BinarySearchFunc(o.extents, offset+1, func(e extent, at int64) int { return cmp.Compare(e.end(), at) })
	return o.extents[i:]
}

// Has reports whether the outline has an object's bytes.
func (o *Outline) Has(at Location) bool {
	extents := o.from(at.Offset)
	return len(extents) > 0 && extents[0].offset <= at.Offset && at.Offset+at.Length <= extents[0].end()
}

// ReadAt reads the pack, with zeros for what the outline lacks.
func (o *Outline) ReadAt(p []byte, offset int64) (int, error) {
	n := int(min(int64(len(p)), max(o.Size-offset, 0)))
	clear(p[:n])
	for _, e := range o.from(offset) {
		if e.offset >= offset+int64(n) {
			break
		}
		copy(p[max(e.offset-offset, 0):n], e.data[max(offset-e.offset, 0):])
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Exists reports whether a store has a pack, evicted or not.
func Exists(d *disk.Disk, name Name) (bool, error) {
	if exists, err := d.Exists(name.Path()); exists || err != nil {
		return exists, err
	}
	return d.Exists(name.OutlinePath())
}

// IsEvicted reports whether a store has only the outline of a pack.
func IsEvicted(d *disk.Disk, name Name) (bool, error) {
	if exists, err := d.Exists(name.Path()); exists || err != nil {
		return false, err
	}
	return d.Exists(name.OutlinePath())
}

// SizeOf returns the size of a pack, evicted or not. It fails with fs.ErrNotExist if there is none.
func SizeOf(d *disk.Disk, name Name) (int64, error) {
	info, err := d.Stat(name.Path())
	if err == nil {
		return info.Size(), nil
	}
	outline, err := orOutline(d, name, err)
	if err != nil {
		return 0, err
	}
	return outline.Size, nil
}

// orOutline follows a failure to open a pack. It returns that unless the pack is evicted.
func orOutline(d *disk.Disk, name Name, failure error) (*Outline, error) {
	if !errors.Is(failure, fs.ErrNotExist) {
		return nil, failure
	}
	outline, err := ReadOutline(d, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, failure
	}
	return outline, err
}
