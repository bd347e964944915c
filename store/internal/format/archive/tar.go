package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path"
	"strings"

	"tensorfs/store/internal/format"
)

// An archive with more members is a data set, which is not worth cutting.
const (
	maxMembers = 100_000
	maxName    = 1024
)

// mayBeTar looks for the octal mode and owner that follow the first name, as the magic number lies past the head.
func mayBeTar(head []byte) bool {
	const mode, owner = 100, 108
	if len(head) < owner {
		return false
	}
	digits := bytes.Trim(head[mode:owner], " \x00")
	return len(digits) > 0 && len(digits) < owner-mode && len(bytes.Trim(digits, "01234567")) == 0
}

// cleanName makes a member's name a path, as "./a" and "/a" are both in use.
func cleanName(name string) (cleaned string, ok bool) {
	cleaned = path.Clean("/" + name)[1:]
	return cleaned, cleaned != "" && len(cleaned) <= maxName
}

// tarMembers returns nothing for a file that is no tar archive. Of two members with one name, the later counts.
func tarMembers(file string, f format.File) (map[string]extent, error) {
	source := &errorKeeper{SectionReader: io.NewSectionReader(f, 0, f.Size())}
	archive := tar.NewReader(source)
	members := map[string]extent{}
	for count := range maxMembers {
		header, err := archive.Next()
		switch {
		case source.err != nil:
			return nil, source.err
		case errors.Is(err, io.ErrUnexpectedEOF) && count > 0:
			damage := format.Damaged(file, "is truncated (within a member of its tar archive)")
			damage.Mild = true // it may be no part of the model
			return nil, damage
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return members, nil
		}
		offset, err := source.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		if name, ok := cleanName(header.Name); ok && isPlainFile(header) && header.Size <= f.Size()-offset {
			members[name] = extent{offset, header.Size}
		}
	}
	return nil, nil
}

func isPlainFile(header *tar.Header) bool {
	for key := range header.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return false
		}
	}
	return header.Typeflag == tar.TypeReg
}

// errorKeeper tells a failure to read from a fault of the archive.
type errorKeeper struct {
	*io.SectionReader
	err error
}

func (w *errorKeeper) Read(p []byte) (int, error) {
	n, err := w.SectionReader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}
