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
	if err := makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	return makeDir(path)
}

// makeDir is makeDirs where the parent exists.
func makeDir(path string) error {
	if isDir(path) {
		return nil
	}
	group, err := groupRights(filepath.Dir(path))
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

// replaceFile makes what fill writes appear at path whole, or not at all.
func replaceFile(path string, fill func(*os.File) error) error {
	return atomicfile.Write(atomicfile.OS{Mode: 0o644}, path, temporaryName(path), func(file *os.File) error {
		if err := shareFile(file); err != nil {
			return err
		}
		return fill(file)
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
