//go:build linux

package adopt

import (
	"context"
	"time"

	"tensorfs/store/internal/folder/capture"
)

// mostTouched bounds memory: past it, the next round looks at the whole folder.
const mostTouched = 1 << 15

// note tells the next round and the next version of a change at a path. It needs f.mu.
func (f *Folder) note(path string, event capture.Event) {
	if path == "" {
		return // a directory above has been removed
	}
	f.versions.Note(path, event)
	if f.touched[path] = f.touched[path] || event&capture.Deep != 0; len(f.touched) > mostTouched {
		f.touched, f.lastScan = map[string]bool{}, time.Time{}
	}
	signal(f.written)
}

// note is Folder.note for each of the node's names. It needs f.mu.
func (n *Node) note(event capture.Event) {
	for _, path := range n.paths() {
		n.f.note(path, event)
	}
}

func (n *Node) noteChange() {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	n.note(capture.Changed)
}

// rescan has the next round look at the whole folder, and starts it.
func (f *Folder) rescan() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastScan = time.Time{}
	signal(f.written)
}

// scanForRound looks only at what has been touched, unless a sweep of the whole folder is wanted or due.
func (f *Folder) scanForRound(ctx context.Context, whole bool) (s *scan, err error) {
	f.mu.Lock()
	touched := f.touched
	f.touched = map[string]bool{}
	if whole = whole || time.Since(f.lastScan) >= longPause; whole {
		f.lastScan = time.Now()
	}
	f.mu.Unlock()
	defer func() {
		if err != nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.lastScan = time.Time{}
		}
	}()
	if whole {
		return f.sweep(ctx)
	}
	f.scanning.Lock()
	defer f.scanning.Unlock()
	s = &scan{isPartial: true, items: map[string]*fileState{}}
	if s.settings, err = f.readSettings(); err != nil {
		return nil, err
	}
	if err := f.walk(ctx, s, touched); err != nil {
		return nil, err
	}
	_, err = f.updateItems(ctx, s)
	return s, err
}

// touchWaiting has the next round look again at the files that may yet be absorbed.
func (f *Folder) touchWaiting(s *scan) {
	for _, c := range s.large {
		// Nobody tells one name of a file that the other has gone.
		mayChange := c.obstacle == "" || c.Nlink > 1 && c.obstacle != capture.Excluded
		if mayChange && !f.staysPlain(c, s.settings.Settings) {
			f.mu.Lock()
			f.touched[c.Path] = true
			f.mu.Unlock()
		}
	}
}
