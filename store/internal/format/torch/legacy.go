package torch

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
)

// isLegacy looks for the pickle of PyTorch's magic number, in any protocol.
func isLegacy(head []byte) bool {
	const (
		binaryMagic  = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."
		decimalMagic = "L119547037146038801333356L\n."
	)
	return bytes.HasPrefix(firstOpcodes(head), []byte(binaryMagic)) || bytes.HasPrefix(head, []byte(decimalMagic+"M"))
}

// firstOpcodes is what follows a pickle's protocol and frame, or nil if head states no protocol.
func firstOpcodes(head []byte) []byte {
	const protocol, frame, frameSize = 0x80, 0x95, 9
	if len(head) < 2+frameSize || head[0] != protocol {
		return nil
	}
	if head[2] == frame {
		return head[2+frameSize:]
	}
	return head[2:]
}

// readLegacy reads five pickles (magic number, version, system, object and
// storage keys), then each storage behind its length in elements. It gives no
// object for a file that tensorfs cannot read.
func readLegacy(file string, f format.File) (object *pickle.Pickle, storages []*storage, end int64, err error) {
	const knownVersion = int64(1001)
	var last *pickle.Pickle
	for i := range 5 {
		p, err := pickle.Load(io.NewSectionReader(f, end, f.Size()-end))
		if err != nil {
			return nil, nil, 0, pickleError(file, err)
		} else if i == 1 && p.Root != knownVersion {
			return nil, nil, 0, nil
		}
		object, last = last, p
		end += p.Size
	}
	storages, err = legacyStorages(file, f, end, object, pickle.Items(last.Root))
	for _, s := range storages {
		end = s.Offset + s.Size
	}
	return object, storages, end, err
}

// surplusInLegacy goes by the last storage, of which a tensor may be only a part.
func surplusInLegacy(f format.File) (bool, error) {
	_, _, end, err := readLegacy("", f)
	if err != nil {
		return false, err
	}
	return format.HasTail(f, end)
}

func parseLegacy(file string, f format.File) ([]format.Part, error) {
	object, storages, _, err := readLegacy(file, f)
	if err != nil || object == nil {
		return nil, err
	}
	part := format.Part{Path: file}
	if err := addWithStorages(&part, object, storages); err != nil {
		return nil, err
	}
	return []format.Part{part}, nil
}

// addWithStorages adds the tensors of p to part, and the storages, whose names are their keys.
func addWithStorages(part *format.Part, p *pickle.Pickle, storages []*storage) error {
	byKey := map[string]*storage{}
	for _, s := range storages {
		byKey[s.name] = s
	}
	if err := addViews(part, p, "", false, func(key string) *storage { return byKey[key] }); err != nil {
		return err
	}
	for _, s := range storages {
		s.addTo(part)
	}
	return nil
}

// legacyStorages locates the storages up to the first whose element size is unknown.
func legacyStorages(file string, f format.File, position int64, object *pickle.Pickle, keys []any) ([]*storage, error) {
	const countSize = 8
	unplaced := map[string]reference{}
	for _, persistent := range object.Persistent {
		if ref, ok := parseReference(persistent); ok {
			unplaced[ref.key] = ref
		}
	}
	var storages []*storage
	var counts []int64
	for _, item := range keys {
		key, _ := item.(string)
		ref, ok := unplaced[key]
		if !ok || ref.width == 0 {
			clear(unplaced)
			break
		}
		delete(unplaced, key)
		size, ok := format.ByteSize([]int64{ref.count}, ref.width)
		if !ok || size > math.MaxInt64-countSize-position {
			return nil, format.Damaged(file, "gives storage %q an impossible length (%d)", key, ref.count)
		}
		storages = append(storages, &storage{name: key, Region: format.Region{Offset: position + countSize, Size: size, DType: ref.dtype}})
		counts = append(counts, ref.count)
		position += countSize + size
	}
	if len(unplaced) > 0 {
		return nil, format.Damaged(file, "lacks %d of the storages that its pickle names", len(unplaced))
	}
	if position > f.Size() {
		return nil, format.Truncated(file, f.Size(), position)
	}
	for i, s := range storages {
		field, err := format.ReadAt(f, s.Offset-countSize, countSize)
		if err != nil {
			return nil, err
		}
		if count := int64(binary.LittleEndian.Uint64(field)); count != counts[i] {
			return nil, format.Damaged(file, "has %d elements in storage %q (its pickle expects %d)", count, s.name, counts[i])
		}
	}
	return storages, nil
}
