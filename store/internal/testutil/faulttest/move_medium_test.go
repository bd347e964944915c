package faulttest

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/walk"
)

// thing is a file, a link or, if zero, a directory.
type thing struct {
	data, target string
	isFile       bool
}

// folder is what a user's directory holds, by path.
type folder map[string]thing

func (f folder) String() string { return "\n" + strings.Join(slices.Sorted(maps.Keys(f)), "\n") }

func readFolder(t testing.TB, root string) folder {
	f := folder{}
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err // the move has removed the root
		}
		var found thing
		if entry.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(filepath.Join(root, name))
			found = thing{data: string(data), isFile: true}
		} else if !entry.IsDir() {
			found.target, err = os.Readlink(filepath.Join(root, name))
		}
		if f[name] = found; err != nil {
			t.Error(err)
		}
		return nil
	})
	return f
}

// restore makes root hold f, less what has lost its directory.
func (f folder) restore(t testing.TB, root string) {
	NoError(t, os.RemoveAll(root))
	NoError(t, os.Mkdir(root, 0o700))
	for _, name := range slices.Sorted(maps.Keys(f)) {
		full := filepath.Join(root, name)
		switch _, err := os.Stat(filepath.Dir(full)); {
		case err != nil:
		case f[name].isFile:
			NoError(t, os.WriteFile(full, []byte(f[name].data), 0o600))
		case f[name].target != "":
			NoError(t, os.Symlink(f[name].target, full))
		default:
			NoError(t, os.Mkdir(full, 0o700))
		}
	}
}

// folderMedium is a Medium for a folder in which only names change.
type folderMedium struct {
	t      testing.TB
	root   string
	synced folder
}

func newFolderMedium(t testing.TB, root string) *folderMedium {
	return &folderMedium{t, root, readFolder(t, root)}
}

func (m *folderMedium) observe(op disk.Op) error {
	if op.Verb != disk.Sync {
		return nil
	}
	dir, err := filepath.Rel(m.root, op.Path)
	maps.DeleteFunc(m.synced, func(name string, _ thing) bool { return path.Dir(name) == dir })
	for name, now := range readFolder(m.t, m.root) {
		if path.Dir(name) == dir {
			m.synced[name] = now
		}
	}
	return err
}

// images returns mixes of lost and surviving changes: every one for files and
// links, while the removals of directories go together.
func (m *folderMedium) images() (images []folder) {
	now := readFolder(m.t, m.root)
	both := maps.Clone(m.synced)
	maps.Copy(both, now)
	changed := map[string][]string{}
	for name, found := range both {
		_, was := m.synced[name]
		if _, is := now[name]; is == was {
			continue
		}
		change := strings.Replace(name, walk.AsidePrefix, "", 1) // a rename is one change
		if found == (thing{}) {
			change = "directories"
		}
		changed[change] = append(changed[change], name)
	}
	for survivors := range 1 << len(changed) {
		image := maps.Clone(m.synced)
		for bit, change := range slices.Sorted(maps.Keys(changed)) {
			if survivors>>bit&1 == 0 {
				continue
			}
			for _, name := range changed[change] {
				if found, is := now[name]; is {
					image[name] = found
				} else {
					delete(image, name)
				}
			}
		}
		images = append(images, image)
	}
	return images
}
