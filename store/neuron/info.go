package neuron

import (
	"io/fs"
	"syscall"
	"time"
)

// whiteout is the type of what hides a removed file of a stored entry.
const whiteout = fs.ModeNamedPipe

const (
	dirMode  = fs.ModeDir | 0o755
	linkMode = fs.ModeSymlink | 0o777
)

// info describes a path of a Cache, alike in both layers.
type info struct {
	name    string
	mode    fs.FileMode
	size    int64
	modTime time.Time
	sys     any
	target  string
	// origin is set for a stored file.
	origin *origin
}

func (i *info) Name() string       { return i.name }
func (i *info) Size() int64        { return i.size }
func (i *info) Mode() fs.FileMode  { return i.mode }
func (i *info) ModTime() time.Time { return i.modTime }
func (i *info) IsDir() bool        { return i.mode.IsDir() }
func (i *info) Sys() any           { return i.sys }

func (i *info) isWhiteout() bool { return i.mode == whiteout }

func (i *info) inScratch() bool {
	_, onDisk := i.sys.(*syscall.Stat_t)
	return onDisk
}

// scratchInfo gives a scratch file the mode that it will have in the store.
func scratchInfo(file fs.FileInfo) *info {
	i := &info{name: file.Name(), mode: file.Mode().Type(), size: file.Size(), modTime: file.ModTime(), sys: file.Sys()}
	switch {
	case file.IsDir():
		i.mode, i.size = dirMode, 0
	case i.mode == fs.ModeSymlink:
		i.mode = linkMode
	case i.mode.IsRegular():
		i.mode = 0o644 | 0o111*(file.Mode()>>6&1)
	}
	return i
}
