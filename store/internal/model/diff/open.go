package diff

import (
	"sync"

	"tensorfs/store/internal/format"
)

// mostKeptOpen leaves descriptors to spare. A model with more files has few tensors in each.
const mostKeptOpen = 64

// keptOpen is a Dir that opens a file once, as opening a stored one takes time for each of its tensors.
type keptOpen struct {
	format.Dir
	mutex sync.Mutex
	// files is nil after close.
	files map[string]format.File
}

func keepOpen(dir format.Dir) *keptOpen { return &keptOpen{Dir: dir, files: map[string]format.File{}} }

func (k *keptOpen) Open(path string) (format.File, error) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.files[path] == nil {
		file, err := k.Dir.Open(path)
		if err != nil || k.files == nil || len(k.files) == mostKeptOpen {
			return file, err
		}
		k.files[path] = file
	}
	return format.Section(k.files[path], 0, k.files[path].Size()), nil
}

func (k *keptOpen) close() {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, file := range k.files {
		file.Close()
	}
	k.files = nil
}
