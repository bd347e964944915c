package orbax

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"tensorfs/store/internal/format"
)

// A checkpoint gathers the tensors and regions below one root.
type checkpoint struct {
	files    *files
	rootFile string
	find     lookup
	// plain is set when each key is a file, whose right size no tree states.
	plain bool
	// dense is set when the writer left out no chunk for holding only the fill value.
	dense bool

	slots   int64
	regions map[string][]format.Region
}

func (c *checkpoint) beside(name string) string {
	return path.Join(path.Dir(c.rootFile), name)
}

// text returns a file at the root, or nil if there is none.
func (c *checkpoint) text(name string) ([]byte, error) {
	v, found, err := c.files.under(path.Dir(c.rootFile))(name)
	if !found {
		return nil, err
	}
	return c.files.text(v.path)
}

func (c *checkpoint) readArrays(names []string) ([]format.Tensor, error) {
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > format.MaxTensors {
		return nil, format.PastLimit(c.rootFile, "tensors", uint64(len(names)), format.MaxTensors)
	}
	if err := c.readMetadata(names); err != nil || len(names) == 0 {
		return nil, err
	}
	shardings, err := c.readShardings()
	if err != nil {
		return nil, err
	}
	var tensors []format.Tensor
	for _, name := range names {
		a, err := readArray(c.files, c.find, name)
		if err != nil {
			return nil, err
		} else if a == nil {
			continue
		}
		if err := c.cutArray(a); err != nil {
			return nil, err
		}
		t := format.Tensor{Name: name, DType: a.dtype, Shape: a.shape, Size: a.size, Encoding: format.Compressed}
		if a.undecodable != "" {
			t.Encoding, t.Note = format.Absent, a.undecodable
		}
		t.Placement, t.Pinned = shardings.of(name).placement()
		tensors = append(tensors, t)
	}
	return tensors, nil
}

func (c *checkpoint) cutArray(a *array) error {
	if a.opaque || a.size == 0 {
		return nil
	}
	if a.slots() > maxChunks-c.slots {
		return format.PastLimit(a.path, "or more chunks", uint64(a.slots())+uint64(c.slots), maxChunks)
	}
	c.slots += a.slots()
	found, err := a.locate(c.files, c.find)
	if err != nil {
		return err
	}
	if c.dense && c.plain && found.absentKey != "" {
		return format.Missing(c.beside(found.absentKey), a.path)
	}
	if a.fill == nil && int64(len(found.stored)) < tiling(a.shape, a.chunk).count() {
		a.markUndecodable("has absent chunks and a fill value that is not understood")
	}
	if a.interleaved() > maxInterleaved {
		a.markUndecodable("has more than %d chunks side by side", maxInterleaved)
	}
	for _, n := range slices.Sorted(maps.Keys(found.stored)) {
		if err := c.cutChunk(a, found.stored[n]); err != nil {
			return err
		}
	}
	return nil
}

func (c *checkpoint) cutChunk(a *array, v value) error {
	switch {
	case a.compressor == "zstd":
		return c.cutFrame(a, v)
	case a.compressor != "":
		c.cut(v, format.Packed)
	case v.size == a.chunkSize:
		c.cut(v, a.dtype)
	case c.plain && !a.sharded && v.size < a.chunkSize:
		return format.Truncated(v.path, v.size, a.chunkSize)
	default:
		return format.Damaged(v.path, "holds a chunk of %q with %d bytes (%d expected)", a.name, v.size, a.chunkSize)
	}
	return nil
}

// cutFrame leaves the header out, as it differs between versions of the writer.
func (c *checkpoint) cutFrame(a *array, v value) error {
	r := c.files.reader(v)
	header, ok, err := frameHeader(r)
	if ok && c.plain && !a.sharded {
		ok, err = frameIsWhole(r, header)
	}
	switch {
	case err != nil:
		return err
	case !ok:
		return format.Damaged(v.path, "is truncated or altered (a chunk of %q is not a whole zstd frame)", a.name)
	case header.FrameContentSize > uint64(a.chunkSize):
		return format.Damaged(v.path, "holds a chunk of %q with %d bytes (%d expected)", a.name, header.FrameContentSize, a.chunkSize)
	case window(header) > maxWindow:
		a.markUndecodable("needs a zstd window of more than %d MiB", maxWindow>>20)
	}
	c.cut(v.from(header.HeaderSize), format.Packed)
	return nil
}

// cutUnknown cuts a value that belongs to no array we can read.
func (c *checkpoint) cutUnknown(v value) error {
	header, ok, err := frameHeader(c.files.reader(v))
	if ok {
		c.cut(v.from(header.HeaderSize), format.Packed)
	} else {
		c.cut(v, "")
	}
	return err
}

func (c *checkpoint) cut(v value, dtype format.DType) {
	if v.inline == nil && v.size > 0 {
		c.regions[v.path] = append(c.regions[v.path], format.Region{Offset: v.offset, Size: v.size, DType: dtype})
	}
}

func (c *checkpoint) parts(tensors []format.Tensor) []format.Part {
	parts := []format.Part{{Path: c.rootFile, Tensors: tensors}}
	for _, path := range slices.Sorted(maps.Keys(c.regions)) {
		parts = append(parts, format.Part{Path: path, Regions: disjoint(c.regions[path])})
	}
	return parts
}

// disjoint sorts regions and drops those that overlap an earlier one: keys may share bytes.
func disjoint(regions []format.Region) []format.Region {
	slices.SortFunc(regions, func(a, b format.Region) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(b.Size, a.Size), cmp.Compare(a.DType, b.DType))
	})
	kept, end := regions[:0], int64(0)
	for _, region := range regions {
		if region.Offset >= end {
			kept, end = append(kept, region), region.Offset+region.Size
		}
	}
	return kept
}
