package state

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/retry"
)

const (
	// maxRequest is where a run of objects is cut, and maxGap the most that a
	// request reads in vain rather than end.
	maxRequest = 6 << 20
	maxGap     = 64 << 10
	// parallelRequests bounds a reader's memory.
	parallelRequests = 8
)

// BadPack is damage that lies in one pack of a remote.
type BadPack struct {
	error
	Name pack.Name
}

func (b BadPack) Unwrap() error { return b.error }

// AsBadPack makes a BadPack of an error from decoding the copy at location, unless it is no damage or a base's.
func AsBadPack(location pack.Location, err error) error {
	_, isBlamed := errors.AsType[BadPack](err)
	if isBlamed || !errors.Is(err, chunks.ErrDamaged) || errors.Is(err, errNoBase) {
		return err
	}
	return BadPack{err, location.Pack}
}

// RetryOtherCopies runs read again for as long as it fails on one pack after
// another. Each time, other copies are preferred, and a gc's new packs are found.
func (idx *Index) RetryOtherCopies(ctx context.Context, read func() error) error {
	var tried []pack.Name
	for {
		err := read()
		bad, isBad := errors.AsType[BadPack](err)
		if !isBad || slices.Contains(tried, bad.Name) {
			return err
		}
		tried = append(tried, bad.Name)
		idx.failedPacks.Store(bad.Name, rank(idx.failures.Add(1)))
		_ = idx.findReplacement(ctx, bad.Name) // the copies that are known may do
	}
}

// Load appends an object to dst from any sound copy, checked against its ID.
func (idx *Index) Load(ctx context.Context, dst []byte, key object.Key) ([]byte, error) {
	return idx.load(ctx, dst, key, AnyDepth)
}

func (idx *Index) load(ctx context.Context, dst []byte, key object.Key, depth uint8) (raw []byte, err error) {
	err = idx.RetryOtherCopies(ctx, func() error {
		at, err := idx.Locate(key, depth)
		if err != nil {
			return err
		}
		encoded := bufpool.Borrow(int(at.Length))
		defer bufpool.Return(encoded)
		if err := idx.ReadPack(ctx, retry.Long, key, at.Pack, *encoded, at.Offset); err != nil {
			return err
		}
		raw, err = idx.Decode(ctx, dst, pack.NewEntry(key, at.Location), *encoded)
		return err
	})
	return raw, err
}

// Decode appends to dst the bytes of an entry, checked against its ID. It fetches the bases of a delta.
func (idx *Index) Decode(ctx context.Context, dst []byte, entry pack.Entry, encoded []byte) ([]byte, error) {
	loadBase := func(dst []byte, key object.Key) ([]byte, error) { return idx.load(ctx, dst, key, entry.Depth) }
	raw, err := chunks.Decode(dst, entry.Key, chunks.PlaceOf(entry.Location), encoded, loadBase)
	return raw, AsBadPack(entry.Location, err)
}

// EntryUser is given an entry with its sketch and its unchecked encoding, or
// else the damage that kept it from being read. Calls overlap.
type EntryUser func(entry pack.Entry, encoded []byte, damage error) error

// ReadEntries reads entries with few requests. It sorts them.
func (idx *Index) ReadEntries(ctx context.Context, entries []pack.Entry, use EntryUser) error {
	return InParallel(ctx, parallelRequests, runsOf(entries), func(ctx context.Context, run []pack.Entry) error {
		return idx.readRun(ctx, run, use)
	})
}

// CheckEntries is ReadEntries, but also decodes each entry, and gives use any error of that.
func (idx *Index) CheckEntries(ctx context.Context, entries []pack.Entry, use EntryUser) error {
	return idx.ReadEntries(ctx, entries, func(entry pack.Entry, encoded []byte, err error) error {
		space := bufpool.Borrow(0)
		defer bufpool.Return(space)
		if err == nil {
			_, err = idx.Decode(ctx, *space, entry, encoded)
		}
		return use(entry, encoded, err)
	})
}

func (idx *Index) readRun(ctx context.Context, run []pack.Entry, use EntryUser) error {
	first, last := run[0].Location, run[len(run)-1].Location
	start := max(0, first.Offset-pack.MaxHeader)
	size := int(last.Offset + last.Length - start)
	space := requestBuffers.Get().(*[]byte)
	defer requestBuffers.Put(space)
	*space = slices.Grow((*space)[:0], max(size, maxRequest+int(pack.MaxHeader)))
	data := (*space)[:size]
	damage := idx.ReadPack(ctx, retry.Long, run[0].Key, first.Pack, data, start)
	if damage != nil && !errors.Is(damage, chunks.ErrDamaged) {
		return damage
	}
	for _, entry := range run {
		described, _ := pack.EntryAt(partOfPack{bytes.NewReader(data), start}, entry.Location)
		entry.Sketch = described.Sketch
		if err := use(entry, data[entry.Location.Offset-start:][:entry.Location.Length], damage); err != nil {
			return err
		}
	}
	return nil
}

// runsOf groups entries that one request can fetch.
func runsOf(entries []pack.Entry) (runs [][]pack.Entry) {
	slices.SortFunc(entries, func(a, b pack.Entry) int {
		return cmp.Or(bytes.Compare(a.Location.Pack[:], b.Location.Pack[:]), cmp.Compare(a.Location.Offset, b.Location.Offset))
	})
	for len(entries) > 0 {
		n, first := 1, entries[0].Location
		for ; n < len(entries); n++ {
			last, next := entries[n-1].Location, entries[n].Location
			if next.Pack != first.Pack || next.Offset-last.Offset-last.Length > maxGap || next.Offset+next.Length-first.Offset > maxRequest {
				break
			}
		}
		runs = append(runs, entries[:n])
		entries = entries[n:]
	}
	return runs
}

var requestBuffers = sync.Pool{New: func() any { return new([]byte) }}

// partOfPack reads a part of a pack by the offsets of the whole.
type partOfPack struct {
	part  *bytes.Reader
	start int64
}

func (p partOfPack) ReadAt(dst []byte, offset int64) (int, error) {
	return p.part.ReadAt(dst, offset-p.start)
}
