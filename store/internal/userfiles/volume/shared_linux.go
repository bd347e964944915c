package volume

import (
	"os"
	"unsafe"
)

// These are from linux/fiemap.h, which x/sys lacks.
const (
	fiemapRequest = 0xc020660b
	extentShared  = 0x2000
)

type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	extents                 [128]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// SharedBytes returns how much of a file a snapshot or a reflink holds too, which deleting
// the file would not free. It is 0 where the file system does not tell.
func SharedBytes(file *os.File) (shared int64) {
	info, err := file.Stat()
	if err != nil {
		return 0
	}
	size := uint64(info.Size())
	for next := uint64(0); next < size; {
		m := fiemap{start: next, length: size - next}
		m.count = uint32(len(m.extents))
		if ioctl(file, fiemapRequest, unsafe.Pointer(&m)) != nil || m.mapped == 0 {
			break
		}
		for _, extent := range m.extents[:m.mapped] {
			start := max(extent.logical, next)
			next = min(extent.logical+extent.length, size)
			if extent.flags&extentShared != 0 && next > start {
				shared += int64(next - start)
			}
		}
	}
	return shared
}
