package pack

import (
	"errors"
	"sync"

	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
)

// TargetSize is the size at which a pack is closed.
const TargetSize = 64 << 20

const (
	maxUnwritten  = 256 << 10
	writebackStep = 4 << 20
)

// Writer fills packs in a staging directory and then moves them into the store.
// Add may be called concurrently. After an error the Writer must be closed.
type Writer struct {
	disk    *disk.Disk
	staging string

	mu   sync.Mutex
	file *disk.File
	size int64
	// unwritten is the end of the pack. Small objects wait there, to share a system call.
	unwritten []byte
	// started is how much of the pack is on its way to the device.
	started int64
	parity  parity.Encoder
	staged  []Name
	sealed  chan error
	err     error

	parityBytes int64
}

// NewWriter stages packs in the directory staging, which the caller makes and removes.
func NewWriter(d *disk.Disk, staging string) *Writer { return &Writer{disk: d, staging: staging} }

// StagedPath is where a pack lies until Publish.
func (w *Writer) StagedPath(name Name) string { return w.staging + "/" + name.String() }

// Add appends an encoded object. It also returns how many bytes that took.
func (w *Writer) Add(header Header, encoded []byte) (Location, int64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	location, size, err := w.append(header, encoded)
	if w.err = err; err == nil && w.size >= TargetSize {
		w.startSeal()
	}
	return location, size, w.err
}

func (w *Writer) append(header Header, encoded []byte) (Location, int64, error) {
	if w.err != nil {
		return Location{}, 0, w.err
	}
	if w.file == nil {
		name := newName()
		file, err := w.disk.Create(w.StagedPath(name))
		if err != nil {
			return Location{}, 0, err
		}
		w.file, w.size, w.started, w.parity = file, 0, 0, parity.Encoder{}
		w.staged = append(w.staged, name)
	}
	name := w.staged[len(w.staged)-1]
	head := header.encode(name, w.size, len(encoded))
	location := Location{name, w.size + int64(len(head)), int64(len(encoded)), header.Delta}
	w.size = location.Offset + location.Length
	size := int64(len(head) + len(encoded))
	w.unwritten = append(w.unwritten, head...)
	if len(w.unwritten)+len(encoded) > maxUnwritten {
		return location, size, w.write(encoded)
	}
	w.unwritten = append(w.unwritten, encoded...)
	return location, size, nil
}

// write writes what is waiting, and then more.
func (w *Writer) write(more []byte) error {
	for _, data := range [][]byte{w.unwritten, more} {
		if len(data) == 0 {
			continue
		}
		if _, err := w.file.Write(data); err != nil {
			return err
		}
		w.parity.Add(data)
	}
	w.unwritten = w.unwritten[:0]
	// The device works meanwhile, which leaves the last sync little to wait for.
	if end := w.size / writebackStep * writebackStep; end > w.started {
		w.file.StartWriteback(w.started, end-w.started)
		w.started = end
	}
	return nil
}

// Flush lets all that has been added be read from the staged packs.
func (w *Writer) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil && w.file != nil {
		w.err = w.write(nil)
	}
	return w.err
}

// startSeal lets the current pack reach the disk while the next one fills.
func (w *Writer) startSeal() {
	if w.err = w.write(nil); w.err != nil {
		return
	}
	w.awaitSeal()
	file, sealed := w.file, make(chan error, 1)
	w.file, w.sealed = nil, sealed
	name := w.staged[len(w.staged)-1]
	blocks := w.parity.Blocks(name)
	w.parityBytes += int64(len(blocks))
	go func() { sealed <- errors.Join(w.writeParity(name, blocks), file.Sync(), file.Close()) }()
}

func (w *Writer) stagedParityPath(name Name) string { return w.StagedPath(name) + ".parity" }

func (w *Writer) writeParity(name Name, blocks []byte) error {
	file, err := w.disk.Create(w.stagedParityPath(name))
	if err != nil {
		return err
	}
	if _, err = file.Write(blocks); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (w *Writer) awaitSeal() {
	if w.sealed == nil {
		return
	}
	if err := <-w.sealed; w.err == nil {
		w.err = err
	}
	w.sealed = nil
}

// Seal does the slow part of Publish. No Add may be under way.
func (w *Writer) Seal() error {
	if w.file != nil && w.err == nil {
		w.startSeal()
	}
	w.awaitSeal()
	return w.err
}

// ParityBytes returns the size of the parity of all sealed packs.
func (w *Writer) ParityBytes() int64 { return w.parityBytes }

// Staged lists the packs that Publish will move.
func (w *Writer) Staged() []Name { return w.staged }

// Publish makes the staged packs a durable part of the store. No Add may be under way.
func (w *Writer) Publish() error {
	if w.Seal() != nil || len(w.staged) == 0 {
		return w.err
	}
	if w.err = w.moveStaged(); w.err == nil {
		w.staged = nil
	}
	return w.err
}

// moveStaged moves the parity first, so that no pack is ever without.
func (w *Writer) moveStaged() error {
	if err := makeParityDir(w.disk); err != nil {
		return err
	}
	for _, name := range w.staged {
		if err := w.disk.Rename(w.stagedParityPath(name), name.ParityPath()); err != nil {
			return err
		}
	}
	if err := w.disk.Sync(ParityDir); err != nil {
		return err
	}
	for _, name := range w.staged {
		if err := w.disk.Rename(w.StagedPath(name), name.Path()); err != nil {
			return err
		}
	}
	return w.disk.Sync(Dir)
}

// Close abandons what has not been published.
func (w *Writer) Close() {
	w.awaitSeal()
	if w.file != nil {
		_ = w.file.Close()
	}
}
