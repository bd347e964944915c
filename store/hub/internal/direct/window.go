package direct

import (
	"io"
	"sync"

	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/storage/object"
)

// reach is how far a window extends to each side. The search for a tensor's base looks at a few rows of it.
const reach = 16 << 20

// window has the bytes of a download around the place up to which it has been read without a gap.
type window struct {
	download  *upstream.Download
	size      int64
	elsewhere io.ReaderAt

	mu sync.Mutex
	// ring ends in the bytes before arrived.
	ring           []byte
	place, arrived int64
}

// ReadAt stays within the file.
func (w *window) ReadAt(p []byte, offset int64) (int, error) {
	if isNear, err := w.readNear(p, offset); err != nil {
		return 0, err
	} else if !isNear {
		return w.elsewhere.ReadAt(p, offset)
	}
	return len(p), nil
}

func (w *window) readNear(p []byte, offset int64) (isNear bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	end := offset + int64(len(p))
	if offset <= w.place {
		w.place = max(w.place, end)
	}
	if offset < w.place-reach || end > w.place+reach {
		return false, nil
	}
	if w.ring == nil {
		w.ring = make([]byte, min(w.size, 2*reach))
	}
	for length := int64(len(w.ring)); w.arrived < end; {
		start := w.arrived % length
		n, err := w.download.Read(w.ring[start:min(length, start+end-w.arrived)])
		if w.arrived += int64(n); err != nil {
			return false, err
		}
	}
	for n := 0; n < len(p); {
		n += copy(p[n:], w.ring[(offset+int64(n))%int64(len(w.ring)):])
	}
	return true, nil
}

// finish checks the download. The window is not read after it.
func (w *window) finish() (object.ID, error) {
	defer w.download.Close()
	w.ring = nil
	_, err := io.Copy(io.Discard, w.download)
	return w.download.ID(), err
}
