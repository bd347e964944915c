package faulttest

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// node is a file or directory, with what of it has reached the medium.
type node struct {
	data []byte // as of the last sync
	// entries and synced are nil for a file.
	entries, synced map[string]*node
}

func newDir() *node {
	return &node{entries: map[string]*node{}, synced: map[string]*node{}}
}

// Medium follows a store's operations to tell what a power cut may leave.
// It promises no more than POSIX does: a file's bytes last once the file is
// synced, and each change to a directory may or may not last until that is.
type Medium struct {
	mu        sync.Mutex
	w         World
	parent    *node // holds the store as "store"
	committed bool  // the last operation was a commit to the index
}

// NewMedium takes all that the store holds now as synced.
func NewMedium(w World) *Medium {
	m := &Medium{w: w, parent: newDir()}
	_ = fs.WalkDir(os.DirFS(w.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil {
			n := newDir()
			if !entry.IsDir() {
				n = &node{data: m.read(name)}
			}
			dir, base := m.place(name)
			dir.entries[base], dir.synced[base] = n, n
		}
		return err
	})
	return m
}

func (m *Medium) read(name string) []byte {
	data, err := os.ReadFile(m.w.Path(name))
	if err != nil {
		m.w.T.Error(err)
	}
	return data
}

func (m *Medium) place(name string) (dir *node, base string) {
	segments := strings.Split(path.Join("store", name), "/")
	dir = m.parent
	for _, segment := range segments[:len(segments)-1] {
		if dir = dir.entries[segment]; dir == nil {
			return newDir(), ""
		}
	}
	return dir, segments[len(segments)-1]
}

// settle notes the outcome of a commit, which bbolt syncs by itself.
func (m *Medium) settle() {
	if m.committed {
		dir, base := m.place(tables.File)
		dir.entries[base].data, m.committed = m.read(tables.File), false
	}
}

// Observe is a disk.Hook.
func (m *Medium) Observe(op disk.Op) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle()
	dir, base := m.place(op.Path)
	n := dir.entries[base]
	if op.Path == ".." {
		n = m.parent
	}
	switch {
	case op.Verb == disk.Create && n == nil:
		dir.entries[base] = &node{}
	case op.Verb == disk.Mkdir && n == nil:
		dir.entries[base] = newDir()
	case n == nil:
	case op.Verb == disk.Remove:
		delete(dir.entries, base)
	case op.Verb == disk.Rename:
		delete(dir.entries, base)
		dir, base = m.place(op.To)
		dir.entries[base] = n
	case op.Verb == disk.Sync && n.entries != nil:
		n.synced = maps.Clone(n.entries)
	case op.Verb == disk.Sync:
		n.data = m.read(op.Path)
	case op.Verb == disk.Commit:
		m.committed = op.Path == tables.File
	}
	return nil
}

// Image is what a disk holds after a power cut. A directory's path ends in a slash.
type Image map[string][]byte

// Images returns every mix of lost and surviving changes to directories, the
// one that loses all first. Under tmp/, which is never read, they go together.
// So does every third of the records that have been deleted.
func (m *Medium) Images() (images []Image) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle()
	bits := map[string]int{}
	for survivors := 0; survivors>>len(bits) == 0; survivors++ { // bits grows as changes are met
		image := Image{}
		m.parent.fill(image, "", func(name string, isRemoval bool) bool {
			if strings.HasPrefix(name, "store/tmp/") {
				name = "staged"
			} else if isRemoval && strings.HasPrefix(name, "store/journal/0") {
				name = fmt.Sprint("deleted ", name[len(name)-1]%3)
			}
			if _, known := bits[name]; !known {
				bits[name] = len(bits)
			}
			return survivors>>bits[name]&1 == 1
		})
		images = append(images, image)
	}
	return images
}

// Bleakest returns the one of Images in which every removal has lasted, and no other change.
func (m *Medium) Bleakest() Image {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settle()
	image := Image{}
	m.parent.fill(image, "", func(_ string, isRemoval bool) bool { return isRemoval })
	return image
}

func (n *node) fill(image Image, prefix string, survives func(name string, isRemoval bool) bool) {
	names := maps.Clone(n.synced)
	maps.Copy(names, n.entries)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		child := n.synced[name]
		if child != n.entries[name] && survives(prefix+name, n.entries[name] == nil) {
			child = n.entries[name]
		}
		if child != nil && child.entries != nil {
			image[prefix+name+"/"] = nil
			child.fill(image, prefix+name+"/", survives)
		} else if child != nil {
			image[prefix+name] = child.data
		}
	}
}

func (image Image) String() string {
	var text bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(image)) {
		fmt.Fprintf(&text, "\n%s %d %08x", name, len(image[name]), crc32.ChecksumIEEE(image[name]))
	}
	return text.String()
}

// Restore makes the image w's store.
func (image Image) Restore(w World) World {
	NoError(w.T, os.RemoveAll(w.Dir))
	for _, name := range slices.Sorted(maps.Keys(image)) {
		if full := filepath.Join(filepath.Dir(w.Dir), name); strings.HasSuffix(name, "/") {
			NoError(w.T, os.Mkdir(full, 0o700))
		} else {
			NoError(w.T, os.WriteFile(full, image[name], 0o600))
		}
	}
	return w
}
