package remote

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"tensorfs/store/atomicfile"
)

const temporarySuffix = ".tmp"

func temporaryName(path string) string {
	return fmt.Sprintf("%s.%x%s", path, rand.Uint64(), temporarySuffix)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// groupRights is what a setgid directory allows its group, which then holds
// for all that is made in it, whatever the umask. Other directories pass on nothing.
func groupRights(dir string) (fs.FileMode, error) {
	info, err := os.Stat(dir)
	if err != nil || info.Mode()&fs.ModeSetgid == 0 {
		return 0, err
	}
	return info.Mode() & 0o070, nil
}

// makeDirs creates a directory and those above it. They are private, unless a group shares their parent.
func makeDirs(path string) error {
	if isDir(path) {
		return nil
	}
	parent := filepath.Dir(path)
	if err := makeDirs(parent); err != nil {
		return err
	}
	group, err := groupRights(parent)
	if err != nil {
		return err
	}
	if group == 0 {
		err = os.Mkdir(path, 0o700)
	} else {
		err = makeSharedDir(path, 0o700|group|fs.ModeSetgid)
	}
	if isDir(path) { // also if another writer was first
		return nil
	}
	return err
}

// makeSharedDir makes the directory appear with its mode, so that not even a kill can lock the group out.
func makeSharedDir(path string, mode fs.FileMode) error {
	temporary := temporaryName(path)
	if err := os.Mkdir(temporary, 0o700); err != nil {
		return err
	}
	defer os.Remove(temporary)
	if err := os.Chmod(temporary, mode); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// replaceFile makes data appear at path whole, or not at all.
func replaceFile(path string, data []byte) error {
	return atomicfile.Write(atomicfile.OS{Mode: 0o644}, path, temporaryName(path), func(file *os.File) error {
		if err := shareFile(file); err != nil {
			return err
		}
		_, err := file.Write(data)
		return err
	})
}

// shareFile lets the group of a setgid directory read a new file. Nobody writes to one again.
func shareFile(file *os.File) error {
	group, err := groupRights(filepath.Dir(file.Name()))
	if err != nil || group == 0 {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return file.Chmod(info.Mode() | group&0o040)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
