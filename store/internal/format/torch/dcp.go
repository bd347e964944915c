package torch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
	"tensorfs/store/internal/format/zipdir"
)

// isDCPMetadata looks for a pickle that starts by naming a distributed checkpoint's Metadata class.
func isDCPMetadata(head []byte) bool {
	const module = "torch.distributed.checkpoint.metadata"
	opcodes := firstOpcodes(head)
	return bytes.HasPrefix(opcodes, []byte("\x8c\x25"+module+"\x94\x8c\x08Metadata")) ||
		bytes.HasPrefix(opcodes, []byte("c"+module+"\nMetadata\n"))
}

// item is one entry of a distributed checkpoint: a zip archive within a .distcp file.
type item struct {
	section
	name string
	// whole is the shape of the tensor, and origin is where in it this shard starts.
	whole, origin []int64
}

// parseDCP describes the files that a .metadata pickle lists. If tensorfs cannot
// read it, parseZip still cuts each of them.
func parseDCP(dir format.Dir, manifest string, f format.File) ([]format.Part, error) {
	p, err := pickle.Load(io.NewSectionReader(f, 0, f.Size()))
	if err != nil {
		return nil, pickleError(manifest, err)
	}
	files, err := listItems(manifest, p.Root)
	if err != nil || len(files) == 0 {
		return nil, err
	}
	parts := []format.Part{{Path: manifest}}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		part, err := readItems(dir, manifest, file, files[file])
		if err != nil {
			return nil, err
		}
		if part != nil {
			parts = append(parts, *part)
		}
	}
	return parts, nil
}

// listItems groups the items by file. It finds none for a storage writer other than PyTorch's own.
func listItems(manifest string, metadata any) (map[string][]item, error) {
	descriptions := map[string]any{}
	for pair := range slices.Chunk(pickle.Pairs(pickle.Attribute(metadata, "state_dict_metadata")), 2) {
		name, _ := pair[0].(string)
		descriptions[name] = pair[1]
	}
	locations := pickle.Pairs(pickle.Attribute(metadata, "storage_data"))
	// Pickling an item takes more opcodes than this, unless items are repeated.
	const leastOpcodes = 20
	if len(locations)/2 > pickle.MaxOpcodes/leastOpcodes {
		return nil, nil
	}
	files := map[string][]item{}
	for pair := range slices.Chunk(locations, 2) {
		index, location := pair[0], pair[1]
		name, hasName := pickle.Attribute(index, "fqn").(string)
		relative, hasPath := pickle.Attribute(location, "relative_path").(string)
		offset, hasOffset := pickle.Attribute(location, "offset").(int64)
		length, hasLength := pickle.Attribute(location, "length").(int64)
		if !hasName || !hasPath || !hasOffset || !hasLength {
			return nil, nil
		}
		if offset < 0 || length < 0 || length > math.MaxInt64-offset {
			return nil, format.Damaged(manifest, "gives %q an impossible place (%d bytes at %d)", name, length, offset)
		}
		file, err := format.Sibling(manifest, relative)
		if err != nil {
			return nil, err
		}
		entry := item{section: section{offset, offset + length}, name: name}
		entry.whole, _ = integers(pickle.Attribute(descriptions[name], "size"))
		entry.origin, _ = integers(pickle.Attribute(index, "offset"))
		files[file] = append(files[file], entry)
	}
	return files, nil
}

// readItems gives no part for a file of safetensors, which that format describes.
func readItems(dir format.Dir, manifest, file string, items []item) (*format.Part, error) {
	f, err := format.OpenListed(dir, file, manifest)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	slices.SortStableFunc(items, func(a, b item) int { return cmp.Compare(a.start, b.start) })
	if end := items[len(items)-1].end; end > f.Size() {
		return nil, format.Truncated(file, f.Size(), end)
	}
	const safetensorsStart = "\x00\x00\x00\x00{"
	if head, err := format.ReadHead(f, 9); err != nil || bytes.HasSuffix(head, []byte(safetensorsStart)) {
		return nil, err
	}
	for i := 1; i < len(items); i++ {
		if items[i].start < items[i-1].end {
			return nil, format.Damaged(manifest, "lists items that overlap (%q and %q)", items[i-1].name, items[i].name)
		}
	}
	part := &format.Part{Path: file}
	for _, item := range items {
		if err := item.addTo(part, f); err != nil {
			return nil, err
		}
	}
	return part, nil
}

func (it item) addTo(part *format.Part, f format.File) error {
	head, err := format.ReadAt(f, it.start, min(it.end-it.start, format.HeadSize))
	if err != nil {
		return err
	}
	before := len(part.Tensors)
	if zipdir.Match(head) {
		var members []zipdir.Member
		if members, err = zipdir.Members(f, it.start, it.end-it.start); err == nil {
			err = addArchive(part, f, members, it.name, true)
		}
	}
	switch {
	case errors.Is(err, zipdir.ErrBroken):
		return format.Damaged(part.Path, "has an item, %q, whose zip directory is missing or wrong", it.name)
	case errors.Is(err, zipdir.ErrTooLarge), !zipdir.Match(head) && it.whole != nil:
		part.Tensors = append(part.Tensors, format.Tensor{
			Name: it.name, DType: "unknown", Shape: it.whole, Offset: it.start, Size: it.end - it.start,
			Encoding: format.Irregular, Note: "is compressed or encoded by an extension",
		})
		return nil
	case err == nil && len(part.Tensors) == before+1:
		it.markShard(part.Tensors[before:])
	}
	return err
}

// markShard names the one tensor of an item by its slice, if it is only part of the whole.
func (it item) markShard(tensors []format.Tensor) {
	shape := tensors[0].Shape
	if it.whole == nil || slices.Equal(shape, it.whole) {
		return
	}
	var ranges []string
	for i := range min(len(shape), len(it.origin)) {
		ranges = append(ranges, fmt.Sprintf("%d:%d", it.origin[i], it.origin[i]+shape[i]))
	}
	tensors[0].Name += "[" + strings.Join(ranges, ",") + "]"
	markIrregular(tensors, fmt.Sprintf("is one shard of a tensor of shape %v", it.whole))
}
