package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// directory keeps each object in a file of the same name. The first write creates it.
type directory string

func (d directory) String() string { return "file://" + string(d) }

// fileOf returns the path of an object.
func (d directory) fileOf(name string) (string, error) {
	if !fs.ValidPath(name) || name == "." {
		return "", fmt.Errorf("%q cannot name an object: use a plain relative path", name)
	}
	return filepath.Join(string(d), name), nil
}

// Scan shows temporary files too. The store knows its own objects by their names.
func (d directory) Scan(_ context.Context, prefix string, visit visitor) error {
	top := path.Dir(prefix)
	return fs.WalkDir(os.DirFS(string(d)), top, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist): // nothing has been written there yet
			return nil
		case err != nil || name == top:
			return err
		case entry.IsDir() && (!strings.HasPrefix(name, prefix) || strings.HasSuffix(name, temporarySuffix)):
			return fs.SkipDir
		case entry.IsDir() || !strings.HasPrefix(name, prefix):
			return nil
		}
		info, err := os.Stat(filepath.Join(string(d), name))
		if errors.Is(err, fs.ErrNotExist) { // another writer's temporary file
			return nil
		}
		if err != nil {
			return err
		}
		visit(name, info.Size(), info.ModTime())
		return nil
	})
}

func (d directory) ReadAt(_ context.Context, name string, p []byte, offset int64) error {
	path, err := d.fileOf(name)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return errMissing
	}
	if info.Size() < offset+int64(len(p)) {
		return errCutShort
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.ReadFull(io.NewSectionReader(file, offset, int64(len(p))), p)
	return err
}

// Write syncs the file and each directory above it, as a backup must survive a power cut.
func (d directory) Write(ctx context.Context, name string, data []byte) error {
	path, err := d.fileOf(name)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	err = replaceFile(path, data)
	if errors.Is(err, fs.ErrNotExist) { // another writer's new directory took the place of ours
		err = replaceFile(path, data)
	}
	if err != nil {
		return err
	}
	for dir := path; dir != string(d); {
		dir = filepath.Dir(dir)
		if err := syncDir(dir); err != nil {
			return err
		}
	}
	_ = syncDir(filepath.Dir(string(d))) // one that we may not read is not one that we changed
	return nil
}

// Delete leaves empty directories, since another writer may be about to use them.
func (d directory) Delete(ctx context.Context, name string) error {
	path, err := d.fileOf(name)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if isDir(path) {
		return nil
	}
	err = os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}
