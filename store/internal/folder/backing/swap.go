//go:build linux

package backing

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/sys/disk"
)

const (
	// intentName is the file that describes the swap under way: a CRC-32, a length and JSON.
	intentName   = "swap"
	intentHeader = 8
	intentRoom   = 8 << 10
)

// ErrMoved occurs when a name no longer holds what was to be replaced.
var ErrMoved = errors.New("has moved or changed")

// Swap is the exchange of a staged file with one in the folder. That sets the
// mtime of the parent, by which a Trainer chooses the checkpoint to delete. So
// what it takes to undo that, and the swap itself, is on the disk beforehand.
type Swap struct {
	Path   []byte
	Staged string
	// Leaving is the inode at Path, and Coming the one that is staged.
	Leaving, Coming ID
	// StagedCtime changes with the exchange.
	StagedCtime stub.Time
	Parent      ID
	Mtime       stub.Time
	Mode        uint32
}

// intent is a Swap with the time at which it was written.
type intent struct {
	Swap
	Time int64
}

// Plan prepares to replace the inode leaving, which is at name.
func (d *Dir) Plan(name string, leaving ID, staged string) (Swap, error) {
	parent, err := d.Resolve(path.Dir(name))
	if err != nil {
		return Swap{}, movedIfGone(err)
	}
	defer parent.Close()
	if there, err := d.Stat(parent, path.Base(name)); err != nil {
		return Swap{}, movedIfGone(err)
	} else if there.ID != leaving {
		return Swap{}, ErrMoved
	}
	dir, err := d.Stat(parent, "")
	if err != nil {
		return Swap{}, err
	}
	coming, err := d.Stat(RefOf(d.Staging), staged)
	return Swap{[]byte(name), staged, leaving, coming.ID, coming.Ctime, dir.ID, dir.Mtime, dir.Mode}, err
}

func movedIfGone(err error) error {
	if IsGone(err) {
		return ErrMoved
	}
	return err
}

// Same reports whether nothing has changed between two plans for one swap.
func (s Swap) Same(t Swap) bool {
	return bytes.Equal(s.Path, t.Path) && s.Parent == t.Parent && s.Mtime == t.Mtime && s.Mode == t.Mode
}

// Intend writes a swap down. There is room for one at a time.
func (d *Dir) Intend(s Swap) error {
	text, err := json.Marshal(intent{s, time.Now().Unix()})
	if err != nil {
		return err
	}
	data := binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(text))
	data = binary.LittleEndian.AppendUint32(data, uint32(len(text)))
	if err := d.WriteAt(d.intent, append(data, text...), 0); err != nil {
		return err
	}
	return d.Sync(d.intent)
}

// Retract strikes out the swap that was written down.
func (d *Dir) Retract() error { return d.WriteAt(d.intent, make([]byte, intentHeader), 0) }

func (d *Dir) intended() (in intent, found bool, err error) {
	data, err := io.ReadAll(io.NewSectionReader(d.intent, 0, math.MaxInt32))
	if err != nil || len(data) < intentHeader {
		return in, false, err
	}
	sum, size := binary.LittleEndian.Uint32(data), int(binary.LittleEndian.Uint32(data[4:]))
	text := data[intentHeader:min(len(data), intentHeader+size)]
	found = crc32.ChecksumIEEE(text) == sum && json.Unmarshal(text, &in) == nil
	return in, found, nil
}

// Exchange carries out a swap that has been intended, and waits for no disk.
// What was displaced is then staged. It is put back if it is not what the plan
// says, or if confirm objects. Only if that fails too is
// swapped set together with an error.
func (d *Dir) Exchange(s Swap, confirm func() error) (swapped bool, err error) {
	parent, err := d.Resolve(path.Dir(string(s.Path)))
	if err != nil {
		return false, movedIfGone(err)
	}
	defer parent.Close()
	if err := d.exchange(parent, s); err != nil {
		return false, movedIfGone(errors.Join(err, d.restoreParent(parent, s)))
	}
	displaced, err := d.Stat(RefOf(d.Staging), s.Staged)
	if err == nil && displaced.ID != s.Leaving {
		err = ErrMoved
	}
	if err == nil {
		err = d.restoreParent(parent, s)
	}
	if err == nil {
		err = confirm()
	}
	if err == nil {
		return true, nil
	}
	if undoErr := d.exchange(parent, s); undoErr != nil {
		return true, errors.Join(err, undoErr)
	}
	return false, errors.Join(err, d.restoreParent(parent, s))
}

func (d *Dir) exchange(parent Ref, s Swap) error {
	if isReadOnly(s.Mode) {
		_ = unix.Chmod(parent.Path(), s.Mode&0o7777|0o200) // the exchange says if this was needed
	}
	return d.Do(disk.Rename, s.Staged, func() error {
		return unix.Renameat2(int(d.Staging.Fd()), s.Staged, int(parent), path.Base(string(s.Path)), unix.RENAME_EXCHANGE)
	})
}

func isReadOnly(mode uint32) bool { return mode&0o200 == 0 && os.Geteuid() != 0 }

func (d *Dir) restoreParent(parent Ref, s Swap) error {
	err := d.Do(disk.Write, path.Dir(string(s.Path)), func() error {
		if isReadOnly(s.Mode) {
			if err := unix.Chmod(parent.Path(), s.Mode&0o7777); err != nil {
				return err
			}
		}
		return parent.SetTimes(nil, &s.Mtime)
	})
	if errors.Is(err, unix.EPERM) {
		return nil // the directory has been given to another user, and a write must still go ahead
	}
	return err
}

// Settle makes a swap last, and then its retraction.
func (d *Dir) Settle() error {
	if err := d.Sync(d.Staging); err != nil {
		return err
	}
	return d.Sync(d.intent)
}

// UndoSwap deals with a swap that was cut short, if there is one. An original that was displaced
// goes back, because a writer may have been waiting for it. Retract and Settle are to follow.
func (d *Dir) UndoSwap() (found bool, err error) {
	in, found, err := d.intended()
	if !found {
		return false, err
	}
	parent, err := d.Resolve(path.Dir(string(in.Path)))
	if err == nil {
		defer parent.Close()
		err = d.undo(parent, in)
	}
	if IsGone(err) {
		return true, nil
	}
	return true, err
}

// Recover is UndoSwap for a folder that is not in use, and returns once the outcome lasts.
func (d *Dir) Recover() error {
	if found, err := d.UndoSwap(); !found || err != nil {
		return err
	}
	if err := d.SyncAll(); err != nil {
		return err
	}
	if err := d.Retract(); err != nil {
		return err
	}
	return d.Sync(d.intent)
}

func (d *Dir) undo(parent Ref, in intent) error {
	dir, err := d.Stat(parent, "")
	if err != nil || dir.ID != in.Parent {
		return err
	}
	staged, err := d.Stat(RefOf(d.Staging), in.Staged)
	if err != nil && !IsGone(err) {
		return err
	}
	there, err := d.Stat(parent, path.Base(string(in.Path)))
	if err != nil && !IsGone(err) {
		return err
	}
	const longestSwap = 60 // seconds
	untouched := staged.ID == in.Coming && staged.Ctime == in.StagedCtime
	if untouched || dir.Mtime.Sec < in.Time-1 || dir.Mtime.Sec > in.Time+longestSwap {
		in.Mtime = dir.Mtime // it is not the swap's doing
	}
	if dir.Mode != in.Mode|0o200 {
		in.Mode = dir.Mode
	}
	if staged.IsFile() && there.ID == in.Coming {
		if err := d.Intend(in.Swap); err != nil { // this exchange, too, may be cut short
			return err
		}
		if err := d.exchange(parent, in.Swap); err != nil {
			return err
		}
	}
	return d.restoreParent(parent, in.Swap)
}
