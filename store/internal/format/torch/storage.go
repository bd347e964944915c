package torch

import (
	"cmp"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
)

// storageClass is the element type that a storage's class stands for.
type storageClass struct {
	dtype format.DType
	width int64
}

var storageClasses = map[string]storageClass{
	"BoolStorage":          {format.Bool, 1},
	"CharStorage":          {format.Int8, 1},
	"ShortStorage":         {format.Int16, 2},
	"IntStorage":           {format.Int32, 4},
	"LongStorage":          {format.Int64, 8},
	"ByteStorage":          {format.Uint8, 1},
	"UntypedStorage":       {format.Uint8, 1},
	"HalfStorage":          {format.Float16, 2},
	"BFloat16Storage":      {format.BFloat16, 2},
	"FloatStorage":         {format.Float32, 4},
	"DoubleStorage":        {format.Float64, 8},
	"ComplexFloatStorage":  {format.Complex64, 8},
	"ComplexDoubleStorage": {format.Complex128, 16},
	"QInt8Storage":         {"qint8", 1},
	"QInt32Storage":        {"qint32", 4},
	"QUInt8Storage":        {"quint8", 1},
	"QUInt4x2Storage":      {"quint4x2", 1},
	"QUInt2x4Storage":      {"quint2x4", 1},
}

// reference is how a pickle names a storage.
type reference struct {
	storageClass // of width 0 if unknown
	key, device  string
	// count is the storage's length and skip the start of the part meant, both in elements.
	count, skip int64
}

// parseReference reads ("storage", class, key, device, count), to which a legacy
// file adds None or (key, skip, count).
func parseReference(v any) (ref reference, ok bool) {
	persistent, ok := v.(*pickle.Persistent)
	if !ok {
		return ref, false
	}
	id := pickle.Items(persistent.ID)
	if len(id) < 5 || id[0] != "storage" {
		return ref, false
	}
	class := baseName(id[1])
	if ref.storageClass, ok = storageClasses[class]; !ok {
		ref.dtype = format.DType(cmp.Or(class, "unknown"))
	}
	ref.key, ok = id[2].(string)
	ref.device, _ = id[3].(string)
	ref.count, _ = id[4].(int64)
	ref.skip, _ = pickle.Item(pickle.Items(pickle.Item(id, 5)), 1).(int64)
	const longestKey = 64 // keys are numbers
	return ref, ok && ref.count >= 0 && len(ref.key) <= longestKey
}

// storage is a run of bytes that tensors are views of.
type storage struct {
	// name stands in when no tensor is found for it.
	name string
	format.Region
	// unlocated says why the bytes are not in the file as they are; Size holds even so.
	unlocated string
	// views are the ranges of its tensors.
	views []format.Region
}

// addTo cuts the storage out of part. One that no tensor names is listed
// itself, so that no view leaves it out unnoticed.
func (s *storage) addTo(part *format.Part) {
	if len(s.views) == 0 && s.Size > 0 {
		tensor := format.Tensor{
			Name: s.name, DType: s.DType, Shape: []int64{s.Size / max(s.DType.Width(), 1)}, Offset: s.Offset, Size: s.Size,
			Encoding: format.Irregular, Note: "is a storage whose tensors could not be read",
		}
		if s.unlocated != "" {
			tensor.Offset, tensor.Encoding = 0, format.Absent
		}
		part.Tensors = append(part.Tensors, tensor)
	}
	if s.unlocated == "" && s.Size > 0 {
		part.Regions = append(part.Regions, s.regions()...)
	}
}

// regions keeps a storage whole, unless it is a flat buffer: one mostly filled
// by tensors that lie side by side, each of which other formats hold by itself.
func (s *storage) regions() []format.Region {
	views := slices.DeleteFunc(s.views, func(view format.Region) bool { return view.Size == 0 })
	slices.SortFunc(views, func(a, b format.Region) int { return cmp.Compare(a.Offset, b.Offset) })
	views = slices.Compact(views)
	var end, filled int64
	for _, view := range views {
		if view.Offset < end {
			return []format.Region{s.Region}
		}
		end, filled = view.Offset+view.Size, filled+view.Size
	}
	if len(views) < 2 || filled <= s.Size/2 {
		return []format.Region{s.Region}
	}
	return views
}
