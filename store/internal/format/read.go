package format

import (
	"bytes"
	"io"
	"path"
	"path/filepath"
)

// ReadAt returns n bytes of f from offset. The caller has bounded n.
func ReadAt(f io.ReaderAt, offset, n int64) ([]byte, error) {
	data := make([]byte, n)
	_, err := io.ReadFull(io.NewSectionReader(f, offset, n), data)
	return data, err
}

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
