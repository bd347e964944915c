//go:build linux

package backing

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/sys/disk"
)

const markerName = "marker"

// Marker says which folder of which store a directory was when it was last adopted.
// Copies and snapshots have it too, so it does not prove that the directory still is that folder.
type Marker struct {
	Folder string `json:"folder"`
	// Stores are the store's path, and its path from the folder, in case the two move together.
	Stores [2][]byte `json:"stores"`
}

// NewMarker takes the real path of the store.
func (d *Dir) NewMarker(folder, store string) Marker {
	relative, _ := filepath.Rel(d.Root.Name(), store) // both are absolute
	return Marker{folder, [2][]byte{[]byte(store), []byte(relative)}}
}

// WasAdopted reports whether the directory has a staging directory.
func (d *Dir) WasAdopted() bool {
	_, err := stat(RefOf(d.Root), StagingName)
	return err == nil
}

// Marker returns the zero Marker unless there is one that this user has written.
func (d *Dir) Marker() (m Marker) {
	ref, err := d.Resolve(StagingName + "/" + markerName)
	if err != nil {
		return m
	}
	defer ref.Close()
	if info, err := stat(ref, ""); err != nil || !info.IsFile() || int(info.UID) != os.Geteuid() {
		return m
	}
	file, err := ref.Open(os.O_RDONLY)
	if err != nil {
		return m
	}
	defer file.Close()
	if json.NewDecoder(io.LimitReader(file, 64<<10)).Decode(&m) != nil {
		return Marker{}
	}
	return m
}

// Mark writes the marker of a claimed directory. It needs no room if nothing changes.
func (d *Dir) Mark(m Marker) error {
	text, _ := json.Marshal(m) // it has no field that can fail
	if old, _ := json.Marshal(d.Marker()); string(old) == string(text) {
		return nil
	}
	staged := NewName(New)
	file, err := d.Create(staged)
	if err != nil {
		return err
	}
	defer file.Close()
	if err = d.WriteAt(file, text, 0); err == nil {
		err = d.Sync(file)
	}
	if err == nil {
		staging := int(d.Staging.Fd())
		err = d.Do(disk.Rename, staged, func() error { return unix.Renameat(staging, staged, staging, markerName) })
	}
	if err != nil {
		_ = d.Remove(staged) // or the next mount will
		return err
	}
	return d.Sync(d.Staging)
}
