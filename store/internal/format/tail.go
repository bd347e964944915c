package format

import (
	"bufio"
	"io"
)

// HasTail reports whether anything but a padding of zeros lies in f from offset end on.
func HasTail(f File, end int64) (bool, error) {
	tail := bufio.NewReader(io.NewSectionReader(f, end, f.Size()-end))
	for range f.Size() - end {
		if b, err := tail.ReadByte(); err != nil || b != 0 {
			return err == nil, err
		}
	}
	return false, nil
}
