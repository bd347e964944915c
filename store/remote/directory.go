package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/sys/disk"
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
func (d directory) Scan(ctx context.Context, prefix string, visit visitor) error {
	var found []func() // a call that was left behind must not visit
	if err := detached(ctx, stallLimit, func(ctx context.Context) error {
		return d.walk(prefix, func(name string, size int64, modified time.Time) {
			found = append(found, func() { visit(name, size, modified) })
			noteProgress(ctx)
		})
	}); err != nil {
		return err
	}
	for _, visit := range found {
		visit()
	}
	return nil
}

func (d directory) walk(prefix string, visit visitor) error {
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

func (d directory) Size(ctx context.Context, name string) (int64, error) {
	var size atomic.Int64 // a call that was left behind may still set it
	err := detached(ctx, stallLimit, func(context.Context) error {
		found, err := d.sizeOf(name)
		size.Store(found)
		return err
	})
	return size.Load(), err
}

func (d directory) sizeOf(name string) (int64, error) {
	path, err := d.fileOf(name)
	if err != nil {
		return 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	if info.IsDir() {
		return 0, errMissing
	}
	return info.Size(), nil
}

// open opens an object that reaches at least to end.
func (d directory) open(name string, end int64) (*os.File, error) {
	if size, err := d.sizeOf(name); err != nil {
		return nil, err
	} else if size < end {
		return nil, errCutShort
	}
	return os.Open(filepath.Join(string(d), name))
}

func (d directory) ReadAt(_ context.Context, name string, p []byte, offset int64) error {
	file, err := d.open(name, offset+int64(len(p)))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.ReadFull(io.NewSectionReader(file, offset, int64(len(p))), p)
	return err
}

func (d directory) Stream(ctx context.Context, name string, offset, size, step int64, use func(part []byte) error) error {
	// A call that was left behind must not use anything.
	var using sync.Mutex
	err := detached(ctx, stallLimit, func(ctx context.Context) error {
		file, err := d.open(name, offset+size)
		if err != nil {
			return err
		}
		defer file.Close()
		// The kernel keeps a large page of which the range has only a part.
		const largePage = 2 << 20
		from, to := offset&^(largePage-1), (offset+size)|(largePage-1)
		disk.UncacheRange(file, from, to+1-from)
		defer disk.UncacheRange(file, offset, size)
		return inParts(watchBody(ctx, io.NopCloser(io.NewSectionReader(file, offset, size))), size, step, func(part []byte) error {
			using.Lock()
			defer using.Unlock()
			if err := ctx.Err(); err != nil {
				return err
			}
			return use(part)
		})
	})
	using.Lock()
	defer using.Unlock()
	return err
}

func (d directory) Upload(ctx context.Context, name string, data *io.SectionReader) error {
	path, err := d.fileOf(name)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	return detached(ctx, uploadStallLimit(data.Size()), func(ctx context.Context) error {
		if err := cmp.Or(ctx.Err(), makeDir(dir)); err != nil {
			return err
		}
		body := watchBody(ctx, io.NopCloser(io.NewSectionReader(data, 0, data.Size())))
		if err := replaceFile(path, func(file *os.File) error {
			_, err := io.CopyBuffer(struct{ io.Writer }{file}, body, make([]byte, 1<<20)) // os.File would use its own, small buffer
			return err
		}); err != nil {
			return err
		}
		return cmp.Or(syncDir(dir), syncDir(filepath.Dir(dir)))
	})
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
	fill := func(file *os.File) error {
		_, err := file.Write(data)
		return err
	}
	err = replaceFile(path, fill)
	if errors.Is(err, fs.ErrNotExist) { // another writer's new directory took the place of ours
		err = replaceFile(path, fill)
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
