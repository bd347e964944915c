package read

import (
	"cmp"
	"io"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/object"
)

// Header is a span that lies outside a file's tensors.
type Header struct {
	object.Piece
	Offset int64
}

// HeadersOf returns those of a file, in order.
func HeadersOf(cut *object.FileLayout) (headers []Header) {
	tensors := slices.DeleteFunc(slices.Clone(cut.Tensors), func(t format.Tensor) bool { return !t.InFile() })
	slices.SortFunc(tensors, func(a, b format.Tensor) int { return cmp.Compare(a.Offset, b.Offset) })
	var offset, tensorsEnd int64
	for _, span := range cut.Spans {
		for ; len(tensors) > 0 && tensors[0].Offset <= offset; tensors = tensors[1:] {
			tensorsEnd = max(tensorsEnd, tensors[0].Offset+tensors[0].Size)
		}
		if offset+span.Size > tensorsEnd {
			headers = append(headers, Header{span, offset})
		}
		offset += span.Size
	}
	return headers
}

// OpenHeaders is Open for a parser, which needs no tensor but reads ahead into them. Where they may be evicted they read as zeros.
func (t *Tree) OpenHeaders(path string) (format.File, error) {
	file, err := t.Open(path)
	if err != nil {
		return nil, err
	} else if t.reader.packs == nil || !t.reader.packs.Backup.Evicts() {
		return file, nil
	}
	i, _ := t.Entries.Find(path)
	return headersFile{t, file, HeadersOf(t.Cuts[i])}, nil
}

type headersFile struct {
	tree *Tree
	// File keeps the tree from gc.
	format.File
	headers []Header
}

func (f headersFile) ReadAt(p []byte, offset int64) (int, error) {
	n := min(int64(len(p)), max(f.Size()-offset, 0))
	clear(p[:n])
	first, _ := slices.BinarySearchFunc(f.headers, offset+1, func(h Header, at int64) int { return cmp.Compare(h.Offset+h.Size, at) })
	for _, h := range f.headers[first:] {
		if h.Offset >= offset+n {
			break
		}
		// As a file of its own it has no tensor to decode ahead.
		span, start := f.tree.reader.newFile([]object.Piece{h.Piece}, func() {}), max(h.Offset, offset)
		_, err := span.ReadAt(p[start-offset:min(h.Offset+h.Size-offset, n)], start-h.Offset)
		if err = cmp.Or(err, span.Close()); err != nil {
			return 0, err
		}
	}
	if n < int64(len(p)) {
		return int(n), io.EOF
	}
	return int(n), nil
}
