package transfer

import (
	"crypto/rand"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"tensorfs/store/internal/sys/disk"
)

// fetchCache drops what was used longest ago. A failure costs only a later fetch, so none is reported.
type fetchCache struct {
	disk  *disk.Disk
	dir   string
	limit int64

	mu sync.Mutex
	// room is what may be added before the directory is measured again.
	room int64
}

// newFetchCache returns a cache in a directory of a store, and brings that within limit.
func newFetchCache(d *disk.Disk, dir string, limit int64) *fetchCache {
	c := &fetchCache{disk: d, dir: dir, limit: limit}
	c.trim()
	return c
}

// get fills p if the cache has name with that size.
func (c *fetchCache) get(name string, p []byte) bool {
	file, err := c.disk.Open(c.dir + "/" + name)
	if err != nil {
		return false
	}
	defer file.Close()
	_ = os.Chtimes(c.disk.Path(c.dir+"/"+name), time.Time{}, time.Now())
	_, err = file.ReadAt(p, 0)
	return err == nil
}

// put keeps data under name.
func (c *fetchCache) put(name string, data []byte) {
	if !c.reserve(onDisk(int64(len(data)))) {
		return
	}
	temp := c.dir + "/" + rand.Text()
	file, err := c.disk.Create(temp)
	if err != nil {
		return
	}
	_, err = file.Write(data)
	if file.Close() != nil || err != nil || c.disk.Rename(temp, c.dir+"/"+name) != nil {
		_ = c.disk.Remove(temp)
	}
}

func onDisk(size int64) int64 { return (size + 4095) &^ 4095 }

func (c *fetchCache) reserve(size int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if size > c.room && size <= c.step() {
		c.trim()
	}
	if size > c.room {
		return false
	}
	c.room -= size
	return true
}

// step is the room that a trim makes.
func (c *fetchCache) step() int64 { return min(c.limit, max(c.limit/10, 4<<20)) }

func (c *fetchCache) trim() {
	entries, _ := c.disk.List(c.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var kept int64
	for _, file := range files {
		if kept += onDisk(file.Size()); kept > c.limit-c.step() {
			_ = c.disk.Remove(c.dir + "/" + file.Name())
		}
	}
	c.room = c.step()
}
