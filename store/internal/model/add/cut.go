package add

import (
	"cmp"
	"slices"
	"sort"

	"tensorfs/store/internal/format"
)

// payloads returns the ranges of a file that are stored as tensors, in order
// and without overlap. A region wins over a tensor, and a larger tensor over
// one that starts with it.
func payloads(part format.Part, size int64) []format.Tensor {
	var regions []format.Tensor
	for _, region := range part.Regions {
		regions = append(regions, format.Tensor{DType: region.DType, Offset: region.Offset, Size: region.Size})
	}
	regions = disjoint(regions, size)
	tensors := make([]format.Tensor, 0, len(part.Tensors)+len(regions))
	for _, t := range part.Tensors {
		if !t.InFile() {
			continue
		}
		if t.Encoding == format.Halved {
			t.DType = format.BFloat16
		}
		i := sort.Search(len(regions), func(i int) bool { return regions[i].Offset+regions[i].Size > t.Offset })
		if i == len(regions) || regions[i].Offset >= t.Offset+t.Size {
			tensors = append(tensors, t)
		} else if regions[i].Offset == t.Offset && regions[i].Size == t.Size {
			regions[i].Name, regions[i].Shape = cmp.Or(regions[i].Name, t.Name), t.Shape
		}
	}
	return disjoint(slices.Insert(tensors, 0, regions...), size)
}

func disjoint(ranges []format.Tensor, size int64) []format.Tensor {
	slices.SortStableFunc(ranges, func(a, b format.Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(b.Size, a.Size))
	})
	var end int64
	return slices.DeleteFunc(ranges, func(r format.Tensor) bool {
		if r.Size <= 0 || r.Offset < end || r.Size > size-r.Offset {
			return true
		}
		end = r.Offset + r.Size
		return false
	})
}
