package tables

import (
	"context"
	"encoding/binary"
	"math/bits"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// ObjectList has in memory where all objects lie, at about 26 bytes each, and gives each a number.
// To read the table once and in order costs a small part of looking up each row.
//
// It tells objects apart by the first 12 bytes of their IDs. That is enough for figures, but not to
// decide what may be deleted. Its methods may be called concurrently. The caller keeps gc away.
type ObjectList struct {
	index Reader
	kinds [object.KindLayout + 1]kindList
	// listed counts the objects in kinds.
	listed int

	// others are those that the table did not have when it was read. They have come since, or are lost.
	mu           sync.Mutex
	others       []pack.Location
	otherNumbers map[object.Key]int
}

// kindList has the objects of one kind, in the order of their IDs.
type kindList struct {
	// first is the number of the first.
	first   int
	objects []listedObject
	// starts has where each slot begins in objects. IDs are hashes, so each slot has only a few.
	starts []uint32
	packs  []pack.Name
	// deltas has the encoded locations of deltas, which do not fit a listedObject.
	deltas []byte
}

type listedObject struct {
	id shortID
	// pack is an index into packs. If it is inDeltas, offset and length give a range of deltas.
	pack, offset, length uint32
}

const inDeltas = ^uint32(0)

type shortID [12]byte

// ListObjects reads the whole table of objects.
func (r Reader) ListObjects(ctx context.Context) (*ObjectList, error) {
	l := &ObjectList{index: r, otherNumbers: map[object.Key]int{}}
	var group errgroup.Group
	for kind := range l.kinds {
		group.Go(func() error { return l.kinds[kind].read(ctx, r, object.Kind(kind)) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for kind := range l.kinds {
		l.kinds[kind].first = l.listed
		l.listed += len(l.kinds[kind].objects)
	}
	return l, nil
}

func (k *kindList) read(ctx context.Context, r Reader, kind object.Kind) error {
	packs := map[pack.Name]uint32{}
	// One slice that grew would be copied many times over.
	var full [][]listedObject
	for row, err := range r.rows(objectTable, []byte{byte(kind)}) {
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		at := pack.DecodeLocation(row.Value)
		number, known := packs[at.Pack]
		if !known {
			number = uint32(len(k.packs))
			packs[at.Pack], k.packs = number, append(k.packs, at.Pack)
		}
		listed := listedObject{shortID(row.Key[1:]), number, uint32(at.Offset), uint32(at.Length)}
		if at.IsDelta() {
			listed.pack, listed.offset, listed.length = inDeltas, uint32(len(k.deltas)), uint32(len(row.Value))
			k.deltas = append(k.deltas, row.Value...)
		}
		if k.objects = append(k.objects, listed); len(k.objects) == BatchSize {
			full, k.objects = append(full, k.objects), make([]listedObject, 0, BatchSize)
		}
	}
	k.objects = slices.Concat(append(full, k.objects)...)
	k.starts = make([]uint32, len(k.objects)/2+2)
	for _, listed := range k.objects {
		k.starts[k.slotOf(listed.id)+1]++
	}
	for slot := range k.starts[1:] {
		k.starts[slot+1] += k.starts[slot]
	}
	return nil
}

func (k *kindList) slotOf(id shortID) uint64 {
	slot, _ := bits.Mul64(binary.BigEndian.Uint64(id[:]), uint64(len(k.starts)-1))
	return slot
}

// prefetch has the processor fetch what lookups of keys will need. In so short
// a loop it fetches for many keys at once, while a lookup waits for each read of memory.
func (l *ObjectList) prefetch(keys []object.Key) {
	var sum uint32
	for i := range keys {
		k := &l.kinds[keys[i].Kind]
		if start := int(k.starts[k.slotOf(shortID(keys[i].ID[:]))]); start < len(k.objects) {
			sum += k.objects[start].length
		}
	}
	runtime.KeepAlive(sum)
}

// Len is the count of the numbers that have been given.
func (l *ObjectList) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listed + len(l.others)
}

// Number returns an object's number, whether the store has it or not.
func (l *ObjectList) Number(key object.Key) int {
	k, id := &l.kinds[key.Kind], shortID(key.ID[:])
	slot := k.slotOf(id)
	for i := k.starts[slot]; i < k.starts[slot+1]; i++ {
		if k.objects[i].id == id {
			return k.first + int(i)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	number, known := l.otherNumbers[key]
	if !known {
		number = l.listed + len(l.others)
		l.otherNumbers[key], l.others = number, append(l.others, pack.Location{})
	}
	return number
}

// At returns where the object with a number lies. Of one that came after the list, it knows only what Locate has found.
func (l *ObjectList) At(number int) pack.Location {
	if number >= l.listed {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.others[number-l.listed]
	}
	k := &l.kinds[0]
	for kind := 1; number >= k.first+len(k.objects); kind++ {
		k = &l.kinds[kind]
	}
	listed := k.objects[number-k.first]
	if listed.pack == inDeltas {
		return pack.DecodeLocation(k.deltas[listed.offset:][:listed.length])
	}
	return pack.Location{Pack: k.packs[listed.pack], Offset: int64(listed.offset), Length: int64(listed.length)}
}

// Locate is like Reader.Locate. It asks the index only for what the list lacks.
func (l *ObjectList) Locate(keys ...object.Key) ([]pack.Location, error) {
	locations := make([]pack.Location, len(keys))
	l.prefetch(keys)
	var lacking []object.Key
	var places []int
	for i, key := range keys {
		if locations[i] = l.At(l.Number(key)); locations[i].IsZero() {
			lacking, places = append(lacking, key), append(places, i)
		}
	}
	if len(lacking) == 0 {
		return locations, nil
	}
	found, err := l.index.Locate(lacking...)
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, at := range found {
		if locations[places[i]] = at; !at.IsZero() {
			l.others[l.otherNumbers[lacking[i]]-l.listed] = at
		}
	}
	return locations, err
}
