package read

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/pipeline"
)

// CheckCopy fails unless plain starts with the file's bytes. It goes by the
// hashes of the chunks, which all cores can work on, and decodes none.
func (f *File) CheckCopy(plain io.ReaderAt) error {
	queue := pipeline.New(context.Background())
	for chunk, err := range f.chunks(0, f.Size()) {
		if err == nil {
			err = queue.Add(chunk.Size, func() error { return checkChunk(plain, chunk) }, func() error { return nil })
		}
		if err != nil {
			return cmp.Or(queue.Wait(), err)
		}
	}
	return queue.Wait()
}

func checkChunk(plain io.ReaderAt, chunk placedChunk) error {
	space := bufpool.Borrow(int(chunk.Size))
	defer bufpool.Return(space)
	raw := (*space)[:chunk.Size]
	if n, err := plain.ReadAt(raw, chunk.start); n < len(raw) {
		return err
	}
	if object.KeyOf(object.KindChunk, raw).ID != chunk.ID {
		return fmt.Errorf("the %d bytes at offset %d do not match their hash", chunk.Size, chunk.start)
	}
	return nil
}
