// Package zipdir locates the members of the zip archives that PyTorch and NumPy write.
package zipdir

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"tensorfs/store/internal/format"
)

// maxDirectory is the largest central directory that is read, in bytes.
const maxDirectory = 16 << 20

var (
	// ErrBroken is the error for an archive that is cut or whose directory is wrong.
	ErrBroken = errors.New("broken zip archive")
	// ErrTooLarge is the error for a directory that is too large to read.
	ErrTooLarge = errors.New("zip directory too large")
)

// Match reports whether head is the start of a zip archive.
func Match(head []byte) bool { return bytes.HasPrefix(head, []byte("PK\x03\x04")) }

// Broken is the damage of a file for which Members gave ErrBroken.
func Broken(path string) *format.Damage {
	return format.Damaged(path, "is truncated or corrupt (its zip directory is missing or wrong)")
}

// Member is one file of an archive.
type Member struct {
	Name  string
	Extra []byte
	// Offset and Size give its bytes in the archive, and Length is its size once extracted.
	Offset, Size, Length int64
	Method               uint16
	CRC32                uint32
}

// Stored reports whether the member's content lies in the archive as it is.
func (m Member) Stored() bool { return m.Method == zip.Store }

// Readable reports whether Open knows the member's method.
func (m Member) Readable() bool { return m.Stored() || m.Method == zip.Deflate }

// Open returns the content of a Readable member. It checks no CRC, because
// PyTorch can be told to write none.
func (m Member) Open(f io.ReaderAt) io.Reader {
	raw := io.NewSectionReader(f, m.Offset, m.Size)
	if m.Stored() {
		return raw
	}
	return flate.NewReader(raw)
}

// Malformed reports whether err, from reading a member, is the archive's fault and not the disk's.
func Malformed(err error) bool {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	return corrupt || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// First reads the header of the first member, which even a cut file has. That
// header may state no size, so the member runs to the end of f. It is the zero
// Member if f ends within the header.
func First(f format.File) (Member, error) {
	const fixedSize = 30
	if f.Size() < fixedSize {
		return Member{}, nil
	}
	fixed, err := format.ReadAt(f, 0, fixedSize)
	if err != nil {
		return Member{}, err
	}
	nameSize := int64(binary.LittleEndian.Uint16(fixed[26:]))
	offset := fixedSize + nameSize + int64(binary.LittleEndian.Uint16(fixed[28:]))
	if offset > f.Size() {
		return Member{}, nil
	}
	rest, err := format.ReadAt(f, fixedSize, offset-fixedSize)
	return Member{
		Name: string(rest[:nameSize]), Extra: rest[nameSize:],
		Offset: offset, Size: f.Size() - offset,
		Method: binary.LittleEndian.Uint16(fixed[8:]),
	}, err
}

// Members lists the files of the archive that takes size bytes of f from
// start. Their offsets count from the start of f.
func Members(f io.ReaderAt, start, size int64) ([]Member, error) {
	source := &boundedReader{file: io.NewSectionReader(f, start, size), left: maxDirectory}
	archive, err := zip.NewReader(source, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, source.cause()
	}
	source.left = maxDirectory // local headers are smaller than the directory
	members := make([]Member, 0, len(archive.File))
	unclaimed := uint64(size) // members that overlap could make a small file take long
	for _, file := range archive.File {
		offset, err := file.DataOffset()
		member := Member{
			Name: file.Name, Offset: start + offset, Size: int64(file.CompressedSize64),
			Length: int64(file.UncompressedSize64), Method: file.Method, CRC32: file.CRC32,
		}
		const encrypted, unreadable = 1, 0xffff
		if file.Flags&encrypted != 0 {
			member.Method = unreadable
		}
		if err != nil || file.CompressedSize64 > unclaimed || offset < 0 || member.Size > size-offset ||
			member.Length < 0 || member.Stored() && member.Size != member.Length {
			return nil, source.cause()
		}
		unclaimed -= file.CompressedSize64
		if !file.FileInfo().IsDir() {
			members = append(members, member)
		}
	}
	return members, nil
}

// IsSole reports whether the first size bytes of f are one archive and nothing
// else. Of several in a row, or one with more behind it, Members sees only a part.
func IsSole(f format.File, size int64) (bool, error) {
	first, err := First(f)
	if err != nil {
		return false, err
	}
	source := &boundedReader{file: f, left: maxDirectory}
	archive, err := zip.NewReader(source, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return false, source.failure()
	}
	isFirst := func(file *zip.File) bool {
		if file.Name != first.Name {
			return false
		}
		offset, err := file.DataOffset()
		return err == nil && offset == first.Offset
	}
	if !slices.ContainsFunc(archive.File, isFirst) {
		return false, source.failure()
	}
	return endsAt(f, size-int64(len(archive.Comment)))
}

// endsAt reports whether the end record of an archive that starts at offset 0 ends at offset end.
func endsAt(f io.ReaderAt, end int64) (bool, error) {
	const record64Size, locatorSize, recordSize = 56, 20, 22
	start := end - recordSize
	if start < locatorSize {
		return false, nil
	}
	tail, err := format.ReadAt(f, start-locatorSize, locatorSize+recordSize)
	locator, record := tail[:locatorSize], tail[locatorSize:]
	if err != nil || !bytes.HasPrefix(record, []byte("PK\x05\x06")) {
		return false, err
	}
	if bytes.HasPrefix(locator, []byte("PK\x06\x07")) {
		return int64(binary.LittleEndian.Uint64(locator[8:])) == start-locatorSize-record64Size, nil
	}
	directorySize, directoryOffset := binary.LittleEndian.Uint32(record[12:]), binary.LittleEndian.Uint32(record[16:])
	return int64(directoryOffset)+int64(directorySize) == start, nil
}

// boundedReader limits how much archive/zip reads, and with that its memory.
// It remembers a failed read, which is not the archive's fault.
type boundedReader struct {
	file io.ReaderAt
	left int
	err  error
}

func (r *boundedReader) ReadAt(p []byte, offset int64) (int, error) {
	if r.left -= len(p); r.left < 0 {
		r.err = ErrTooLarge
		return 0, r.err
	}
	n, err := r.file.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// failure returns the error of a read that the disk has failed.
func (r *boundedReader) failure() error {
	if errors.Is(r.err, ErrTooLarge) {
		return nil
	}
	return r.err
}

// cause says why archive/zip has failed.
func (r *boundedReader) cause() error {
	if r.err != nil {
		return r.err
	}
	return ErrBroken
}
