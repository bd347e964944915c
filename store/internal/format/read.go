package format

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path"
	"path/filepath"
)

// ReadAt returns n bytes of f from offset. The caller has bounded n.
func ReadAt(f io.ReaderAt, offset, n int64) ([]byte, error) {
	data := make([]byte, n)
	_, err := io.ReadFull(io.NewSectionReader(f, offset, n), data)
	return data, err
}

// ReadHead returns the first n bytes of f, or all of a shorter file.
func ReadHead(f File, n int64) ([]byte, error) { return ReadAt(f, 0, min(f.Size(), n)) }

// ReadText returns the whole of a manifest, less a byte order mark.
func ReadText(path string, f File) ([]byte, error) {
	if f.Size() > MaxHeader {
		return nil, PastLimit(path, "bytes of manifest", uint64(f.Size()), MaxHeader)
	}
	text, err := ReadAt(f, 0, f.Size())
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return nil, &Damage{Path: path, Cause: "is UTF-16 text, which its readers refuse", Cure: "save it as UTF-8"}
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

// HasTail reports whether anything but a padding of zeros lies in f from offset end on.
func HasTail(f File, end int64) (bool, error) {
	tail := bufio.NewReader(io.NewSectionReader(f, end, f.Size()-end))
	for range f.Size() - end {
		if b, err := tail.ReadByte(); err != nil || b != 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// OpenListed opens a file that manifest names, whose absence is damage.
func OpenListed(dir Dir, path, manifest string) (File, error) {
	f, err := dir.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Missing(path, manifest)
	}
	return f, err
}

// ListedSize returns the size of a file that manifest names.
func ListedSize(dir Dir, path, manifest string) (int64, error) {
	f, err := OpenListed(dir, path, manifest)
	if err != nil {
		return 0, err
	}
	size := f.Size()
	return size, f.Close()
}

// Sibling resolves a name that manifest gives, which must stay in manifest's directory.
func Sibling(manifest, name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", &Damage{
			Path: manifest, Cause: "names a file outside its directory (" + name + ")",
			Cure: "copy that file beside it, and correct the path",
		}
	}
	return path.Join(path.Dir(manifest), name), nil
}

// Section returns size bytes of f from offset as a file of their own. Closing it leaves f open.
func Section(f io.ReaderAt, offset, size int64) File {
	return section{io.NewSectionReader(f, offset, size)}
}

type section struct{ *io.SectionReader }

func (section) Close() error { return nil }
