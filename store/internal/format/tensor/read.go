package tensor

import (
	"context"
	"fmt"
	"io"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
)

// Write writes a tensor's bytes, decoded if it is Compressed. container names the format of its file.
func Write(w io.Writer, dir format.Dir, container string, t Tensor) error {
	if t.Encoding.InFile() {
		return writeRange(w, dir, t)
	}
	for _, f := range Formats {
		if f.Name == container && f.Decode != nil && t.Encoding == Compressed {
			return f.Decode(w, dir, t.File, format.Tensor{
				Name: t.Name, DType: format.DType(t.DType), Shape: t.Shape, Offset: t.Offset, Size: t.Bytes, Encoding: format.Compressed,
			})
		}
	}
	return fmt.Errorf("tensor %q cannot be decoded", t.Name)
}

func writeRange(w io.Writer, dir format.Dir, t Tensor) error {
	file, err := dir.Open(t.File)
	if err != nil {
		return err
	}
	defer file.Close()
	space := bufpool.Borrow(object.ChunkSize)
	defer bufpool.Return(space)
	_, err = io.CopyBuffer(w, io.NewSectionReader(file, t.Offset, t.Bytes), *space)
	return err
}

// Open returns a reader of what Write writes.
func Open(dir format.Dir, container string, t Tensor) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		if err := Write(w, dir, container, t); err != nil {
			w.CloseWithError(fmt.Errorf("%w", err)) // wrapped, so that an io.EOF is not mistaken for the end
		}
		w.Close()
	}()
	return r
}

// Hash returns the ID of what Write writes.
func Hash(ctx context.Context, dir format.Dir, container string, t Tensor) (object.ID, error) {
	space := bufpool.Borrow(object.ChunkSize)
	defer bufpool.Return(space)
	r := Open(dir, container, t)
	defer r.Close()
	var span object.Span
	for ctx.Err() == nil {
		n, err := io.ReadFull(r, *space)
		if n > 0 {
			span = append(span, object.Piece{ID: object.KeyOf(object.KindChunk, (*space)[:n]).ID, Size: int64(n)})
		}
		if err == io.EOF || err == io.ErrUnexpectedEOF { // a wrapped one is Write's failure
			return object.KeyOf(object.KindSpan, span.Encode()).ID, nil
		} else if err != nil {
			return object.ID{}, err
		}
	}
	return object.ID{}, ctx.Err()
}
