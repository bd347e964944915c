package hub

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"tensorfs/store"
	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/view"
)

// newLFS gives a file the SHA-256 by which `hf cache verify` checks it.
func newLFS(sum string, size int64) *upstream.LFS {
	pointer := fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", sum, size)
	return &upstream.LFS{SHA256: sum, Size: size, PointerSize: len(pointer)}
}

// wantsChecksums is false for two clients that list a model each time they load
// it and check nothing. They would wait for files that they never fetch.
func wantsChecksums(r *http.Request) bool {
	client, _, _ := strings.Cut(r.UserAgent(), "/")
	return client != "llama-cpp" && client != "transformers"
}

// checksums remembers the SHA-256 of files, which the store does not keep.
type checksums struct {
	known   *lru.Cache[store.ID, string]
	hashing singleflight.Group
}

func newChecksums() *checksums {
	known, _ := lru.New[store.ID, string](100_000) // it fails only for a size below 1
	return &checksums{known: known}
}

// sendEntries gives each of the store's files its LFS. One that cannot be read gets none, so that the others can still be downloaded.
func (h *handler) sendEntries(w *response, r *http.Request, entries []entry) {
	var files errgroup.Group
	files.SetLimit(cap(readers))
	for i, entry := range entries {
		if r.Context().Err() != nil { // the client has gone
			break
		}
		if entry.file == nil || !wantsChecksums(r) {
			continue
		}
		files.Go(func() error {
			sum, err := h.checksums.of(entry.file)
			if err == nil {
				entries[i].LFS = newLFS(sum, entry.Size)
			}
			return err
		})
	}
	if err := files.Wait(); err != nil {
		h.metrics.failures.Inc()
		h.log.Error("cannot hash a listed file", "path", r.URL.Path, "error", err)
	}
	w.json(entries)
}

// of reads a file once, however many clients wait for it.
func (c *checksums) of(node *view.Node) (string, error) {
	id := node.Fingerprint()
	sum, err, _ := c.hashing.Do(id.String(), func() (any, error) {
		if sum, found := c.known.Get(id); found {
			return sum, nil
		}
		sum, err := hashFile(node)
		if err == nil {
			c.known.Add(id, sum)
		}
		return sum, err
	})
	return sum.(string), err
}

func hashFile(node *view.Node) (string, error) {
	file, err := node.Open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	buffer := buffers.Get().(*[readSize]byte)
	defer buffers.Put(buffer)
	hash := sha256.New()
	content := queuedReader{io.NewSectionReader(file, 0, node.Size()), node.Size() > readSize}
	if _, err := io.CopyBuffer(hash, content, buffer[:]); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
