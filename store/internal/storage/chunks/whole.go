package chunks

import (
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// Wholeness tells whether packs have all that layouts refer to. Unlike a Walk it judges
// each layout by itself, and only once, however many others share it.
type Wholeness struct {
	disk  *disk.Disk
	index tables.Reader
	known map[object.ID]bool
}

// NewWholeness starts without knowledge. The caller keeps gc away.
func NewWholeness(d *disk.Disk, index tables.Reader) *Wholeness {
	return &Wholeness{d, index, map[object.ID]bool{}}
}

// Of reports whether all of layouts are whole.
func (w *Wholeness) Of(layouts ...object.ID) (bool, error) {
	for _, id := range layouts {
		whole, known := w.known[id]
		if !known {
			var err error
			if whole, err = w.judge(id); err != nil && !IsLost(err) {
				return false, err
			}
			w.known[id] = whole
		}
		if !whole {
			return false, nil
		}
	}
	return true, nil
}

func (w *Wholeness) judge(id object.ID) (bool, error) {
	layout, err := Loader(NewReader(w.disk, w.index).Load).Layout(id)
	if err != nil {
		return false, err
	}
	var layouts []object.ID
	var others []object.Key
	for _, key := range layout.Children() {
		if key.Kind == object.KindLayout {
			layouts = append(layouts, key.ID)
		} else {
			others = append(others, key)
		}
	}
	if err := NewWalk(w.disk, w.index).Visit(others...); err != nil {
		return false, err
	}
	return w.Of(layouts...)
}
