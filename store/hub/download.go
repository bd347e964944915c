package hub

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"tensorfs/store/view"
)

// With many downloads, a chunk leaves the store's cache between two reads,
// so small reads would decode it many times.
const readSize = 1 << 20

var buffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// Each read borrows a few MiB to decode in, so only some run at once.
var readers = make(chan struct{}, 8)

// queuedReader takes its turn among the readers. Small files pass the queue,
// as a manifest's first read takes as long as hashing its model.
type queuedReader struct {
	content io.Reader
	isLarge bool
}

func (r queuedReader) Read(p []byte) (int, error) {
	if r.isLarge {
		readers <- struct{}{}
		defer func() { <-readers }()
	}
	return r.content.Read(p)
}

// download sends a file, or the range of it that r asks for.
func download(w *response, r *http.Request, node *view.Node) error {
	file, err := node.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	return send(w, r, node.Fingerprint().String(), io.NewSectionReader(file, 0, node.Size()), node.Size() > readSize)
}

// send is download for any content. That takes its turn among the readers if it isLarge.
func send(w *response, r *http.Request, etag string, content io.ReadSeeker, isLarge bool) error {
	w.Header().Set("ETag", `"`+etag+`"`)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	if strings.Contains(r.Header.Get("Range"), ",") {
		// For several ranges ServeContent would hide read errors, and read on after it returns.
		r = withoutRange(r)
	}
	body := &fileResponse{response: w, isLarge: isLarge}
	http.ServeContent(body, r, "", time.Time{}, content)
	return body.readErr
}

func withoutRange(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	r.Header.Del("Range")
	return r
}

// fileResponse keeps the read error that ServeContent would drop.
type fileResponse struct {
	*response
	isLarge bool
	readErr error
}

// ReadFrom is how ServeContent, through io.CopyN, sends the body.
func (w *fileResponse) ReadFrom(body io.Reader) (sent int64, err error) {
	buffer := buffers.Get().(*[readSize]byte)
	defer buffers.Put(buffer)
	for {
		n, err := queuedReader{body, w.isLarge}.Read(buffer[:])
		if err != nil && err != io.EOF { //nolint:errorlint // an error that wraps EOF is damage, not the end
			w.readErr = err
			return sent, err
		} else if n == 0 {
			return sent, nil
		}
		n, err = w.Write(buffer[:n])
		if sent += int64(n); err != nil {
			return sent, err
		}
	}
}
