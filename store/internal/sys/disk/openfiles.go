package disk

import (
	"sync"
	"time"
)

const (
	maxOpenFiles = 32
	// keepOpenFor bounds how long a deleted file keeps its space.
	keepOpenFor = 200 * time.Millisecond
)

// OpenFiles keeps files open for a moment. For many small reads that saves most
// of the work, and lets the kernel read ahead. A file that has been replaced or
// removed meanwhile still reads as it was.
type OpenFiles struct {
	disk  *Disk
	mu    sync.Mutex
	files map[string]*File
	timer *time.Timer
}

// OpenFiles returns a set with no file open yet.
func (d *Disk) OpenFiles() *OpenFiles { return &OpenFiles{disk: d, files: map[string]*File{}} }

// Open is like Disk.Open. Others may be using the file, so it is not for ReadOnce.
func (o *OpenFiles) Open(name string) (_ *File, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	file := o.files[name]
	if file == nil {
		if file, err = o.disk.Open(name); err != nil {
			return nil, err
		}
		if len(o.files) == maxOpenFiles {
			o.closeAll()
		}
		if len(o.files) == 0 {
			o.timer = time.AfterFunc(keepOpenFor, o.Close)
		}
		o.files[name] = file
	}
	file.otherUsers.Add(1)
	return file, nil
}

// Close has later calls of Open look at the directory again.
func (o *OpenFiles) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closeAll()
}

func (o *OpenFiles) closeAll() {
	for _, file := range o.files {
		_ = file.Close() // it was only read
	}
	clear(o.files)
	if o.timer != nil {
		o.timer.Stop()
	}
}
