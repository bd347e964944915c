package batch

import (
	"sync"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// rehearsal stands in for the packs of a batch that writes nothing.
type rehearsal struct {
	reread func(dst []byte, chunk object.ID) ([]byte, error)
	// small has the bytes of the objects that are no chunks, by key.
	small sync.Map
}

// nowhere is the pack of a rehearsal's objects.
var nowhere = pack.Name{1}

// Rehearse starts a batch that encodes and counts as any other, and writes
// nothing. It calls reread for a chunk that it was given and now needs as a
// base. The caller keeps gc away, and need not close the batch.
func Rehearse(r *repo.Repo, reread func(dst []byte, chunk object.ID) ([]byte, error)) *Batch {
	b := &Batch{repo: r, files: r.Disk.OpenFiles(), rehearsal: &rehearsal{reread: reread}}
	b.reset()
	return b
}

func (r *rehearsal) add(header pack.Header, encoded []byte) (pack.Location, int64, error) {
	location := pack.Location{Pack: nowhere, Length: int64(len(encoded)), Delta: header.Delta}
	return location, header.Size() + location.Length, nil
}

// load serves as chunks.Reader.Unwritten.
func (r *rehearsal) load(dst []byte, key object.Key) ([]byte, error) {
	if kept, ok := r.small.Load(key); ok {
		return append(dst, kept.([]byte)...), nil
	}
	raw, err := r.reread(dst, key.ID)
	if err != nil {
		return nil, chunks.Damaged(key, err)
	}
	return raw, nil
}
