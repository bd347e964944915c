package pack

import (
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
)

const writebackStep = 4 << 20

// output is the file of a pack that is being filled, with its parity so far.
type output struct {
	file   *disk.File
	parity parity.Encoder
	// size is how much has been written, and started how much of that is on its way to the device.
	size, started int64
	// err fails every later write, as its bytes would lie in the wrong place.
	err error
}

func (o *output) write(parts ...[]byte) error {
	for _, data := range parts {
		if o.err == nil && len(data) > 0 {
			_, o.err = o.file.Write(data)
			o.parity.Add(data)
			o.size += int64(len(data))
		}
	}
	// The device works meanwhile, which leaves the last sync little to wait for.
	if end := o.size / writebackStep * writebackStep; end > o.started && o.err == nil {
		o.file.StartWriteback(o.started, end-o.started)
		o.started = end
	}
	return o.err
}
