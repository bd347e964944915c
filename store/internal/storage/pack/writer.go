package pack

import (
	"errors"
	"sync"

	"tensorfs/store/internal/sys/disk"
)

// TargetSize is the size at which a pack is closed.
const TargetSize = 64 << 20

const maxUnwritten = 256 << 10

// Writer fills packs in a staging directory and then moves them into the store.
// Add may be called concurrently. After an error the Writer must be closed.
type Writer struct {
	disk    *disk.Disk
	staging string

	mu     sync.Mutex
	output *output
	size   int64
	// unwritten is the end of the pack. Small objects wait there, to share a system call.
	unwritten []byte
	staged    []Name
	sealed    chan error
	err       error

	parityBytes int64

	// writing guards the content of output, and spare, which takes turns with unwritten. It is locked after mu.
	writing sync.Mutex
	spare   []byte
}

// NewWriter stages packs in the directory staging, which the caller makes and removes.
func NewWriter(d *disk.Disk, staging string) *Writer { return &Writer{disk: d, staging: staging} }

// StagedPath is where a pack lies until Publish.
func (w *Writer) StagedPath(name Name) string { return w.staging + "/" + name.String() }

// Add appends an encoded object. It also returns how many bytes that took.
func (w *Writer) Add(header Header, encoded []byte) (Location, int64, error) {
	w.mu.Lock()
	if w.open(); w.err != nil {
		defer w.mu.Unlock()
		return Location{}, 0, w.err
	}
	name := w.staged[len(w.staged)-1]
	head := header.encode(name, w.size, len(encoded))
	location := Location{name, w.size + int64(len(head)), int64(len(encoded)), header.Delta}
	w.size = location.Offset + location.Length
	size := int64(len(head) + len(encoded))
	w.unwritten = append(w.unwritten, head...)
	switch {
	case w.size >= TargetSize:
		w.startSeal(encoded)
	case len(w.unwritten)+len(encoded) <= maxUnwritten:
		w.unwritten = append(w.unwritten, encoded...)
	default:
		return location, size, w.unlockAndWrite(encoded)
	}
	defer w.mu.Unlock()
	return location, size, w.err
}

// open starts a pack, unless one is being filled.
func (w *Writer) open() {
	if w.output != nil || w.err != nil {
		return
	}
	name := newName()
	var file *disk.File
	if file, w.err = w.disk.Create(w.StagedPath(name)); w.err == nil {
		w.output, w.size, w.staged = &output{file: file}, 0, append(w.staged, name)
	}
}

// unlockAndWrite writes what is waiting, and then more. Others go on adding small objects meanwhile.
func (w *Writer) unlockAndWrite(more []byte) error {
	w.writing.Lock() // first, so that writes keep their order
	defer w.writing.Unlock()
	output, waiting := w.output, w.unwritten
	w.unwritten, w.spare = w.spare[:0], waiting
	w.mu.Unlock()
	return output.write(waiting, more)
}

// Flush lets all that has been added be read from the staged packs.
func (w *Writer) Flush() error {
	w.mu.Lock()
	if w.err == nil && w.output != nil {
		return w.unlockAndWrite(nil)
	}
	defer w.mu.Unlock()
	return w.err
}

// startSeal ends the current pack with last, and lets it reach the disk while the next one fills.
func (w *Writer) startSeal(last []byte) {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.err = w.output.write(w.unwritten, last); w.err != nil {
		return
	}
	w.awaitSeal()
	name := w.staged[len(w.staged)-1]
	file, blocks, sealed := w.output.file, w.output.parity.Blocks(name), make(chan error, 1)
	w.output, w.unwritten, w.sealed = nil, w.unwritten[:0], sealed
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
	if w.output != nil && w.err == nil {
		w.startSeal(nil)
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
	if w.output != nil {
		_ = w.output.file.Close()
	}
}
