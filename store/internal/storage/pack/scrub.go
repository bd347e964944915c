package pack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
)

// errCorrectable occurs when a strict Scrubber meets faults that parity corrects.
var errCorrectable = errors.New("parity can correct it: run `tensorfs verify --repair`")

// ErrUnreadable comes with the error of a sector that can be neither read nor corrected.
var ErrUnreadable = errors.New("a sector is lost")

// Health is what has been found in some stripes of a pack.
type Health struct {
	// Corrected counts the bad sectors that parity makes up for.
	Corrected int
	// Unprotected counts the stripes that have no parity, or more faults than it covers.
	Unprotected int
}

// Scrubber reads packs from the device, a stripe at a time. It checks each
// against its parity, corrects what it can, and remembers what it has found.
type Scrubber struct {
	// Strict has a read fail with errCorrectable rather than correct.
	Strict bool

	disk   *disk.Disk
	mu     sync.Mutex
	recent *lru.Cache[parity.Place, func() (stripe, error)]
	found  map[Name]*findings
}

type findings struct {
	Health
	seen map[int64]bool
}

// NewScrubber returns a Scrubber that has found nothing yet.
func NewScrubber(d *disk.Disk) *Scrubber {
	recent, _ := lru.New[parity.Place, func() (stripe, error)](24) // it fails only for a size below 1
	return &Scrubber{disk: d, recent: recent, found: map[Name]*findings{}}
}

// Found returns the health of each pack that has been read.
func (s *Scrubber) Found() map[Name]Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[Name]Health{}
	for name, findings := range s.found {
		found[name] = findings.Health
	}
	return found
}

// Scrub reads the stripes of a pack that have not been read yet.
func (s *Scrubber) Scrub(ctx context.Context, name Name) error {
	size, err := s.disk.SizeOf(name.Path())
	if err != nil {
		return err
	}
	for number := range max(1, parity.Stripes(size)) {
		s.mu.Lock()
		seen := s.findingsOf(name).seen[number]
		s.mu.Unlock()
		if seen {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := s.stripe(name, number); err != nil {
			return err
		}
	}
	return nil
}

// Size returns the size that a pack has once it is corrected.
func (s *Scrubber) Size(name Name) (int64, error) {
	info, err := s.disk.Stat(name.Path())
	if err != nil {
		return 0, err
	}
	paritySize, err := s.disk.SizeOf(name.ParityPath())
	if err != nil || paritySize == 0 {
		return info.Size(), err
	}
	last := max(parity.Stripes(info.Size()), paritySize/parity.BlockSize, 1) - 1
	st, err := s.stripe(name, last)
	if len(st.data) == 0 {
		return info.Size(), err
	}
	return last*parity.StripeSize + int64(len(st.data)), err
}

// ReaderOf returns a reader of a pack's corrected bytes. Where parity is of no
// help it gives the bytes as they are, so the caller must still check them.
func (s *Scrubber) ReaderOf(name Name) io.ReaderAt { return scrubbed{s, name} }

type scrubbed struct {
	scrubber *Scrubber
	name     Name
}

func (r scrubbed) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		st, err := r.scrubber.stripe(r.name, at/parity.StripeSize)
		if err != nil {
			return n, err
		}
		if r.scrubber.Strict && st.corrected > 0 {
			return n, fmt.Errorf("%s has a bad sector, and %w", r.name.Path(), errCorrectable)
		}
		start := int(at % parity.StripeSize)
		if start >= len(st.data) {
			return n, io.EOF
		}
		more := copy(p[n:], st.data[start:])
		if err := st.checkReadable(start, start+more); err != nil {
			return n, err
		}
		n += more
	}
	return n, nil
}

// findingsOf is called with s.mu held.
func (s *Scrubber) findingsOf(name Name) *findings {
	if s.found[name] == nil {
		s.found[name] = &findings{seen: map[int64]bool{}}
	}
	return s.found[name]
}

// stripe reads a stripe once for all who ask at about the same time.
func (s *Scrubber) stripe(name Name, number int64) (stripe, error) {
	at := parity.Place{File: name, Stripe: number}
	s.mu.Lock()
	read, ok := s.recent.Get(at)
	if !ok {
		read = sync.OnceValues(func() (stripe, error) {
			st, err := readStripe(s.disk, name, number)
			if err == nil {
				s.note(name, number, st)
			}
			return st, err
		})
		s.recent.Add(at, read)
	}
	s.mu.Unlock()
	return read()
}

func (s *Scrubber) note(name Name, number int64, st stripe) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.findingsOf(name)
	if found.seen[number] {
		return
	}
	found.seen[number] = true
	found.Corrected += st.corrected
	if st.unprotected {
		found.Unprotected++
	}
}

// stripe is part of a pack, corrected as far as can be.
type stripe struct {
	data []byte
	// block is the stripe's parity as it was read.
	block []byte
	// corrected and unprotected are as in Health.
	corrected   int
	unprotected bool
	// unreadable has the error of each sector of data that could be neither read nor corrected.
	unreadable map[int]error
}

func (st stripe) checkReadable(start, end int) error {
	for sector, err := range st.unreadable {
		if sector*parity.SectorSize < end && start < (sector+1)*parity.SectorSize {
			return fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
	}
	return nil
}

func readStripe(d *disk.Disk, name Name, number int64) (stripe, error) {
	data, err := readSectors(d, name.Path(), number*parity.StripeSize, parity.StripeSize)
	if err != nil {
		return stripe{}, err
	}
	st := stripe{data: data.bytes, unprotected: true, unreadable: data.unreadable}
	block, err := readSectors(d, name.ParityPath(), number*parity.BlockSize, parity.BlockSize)
	if errors.Is(err, fs.ErrNotExist) {
		return st, nil
	} else if err != nil {
		return stripe{}, err
	}
	st.block = make([]byte, parity.BlockSize)
	if copy(st.block, block.bytes) == 0 {
		st.unprotected = len(st.data) > 0
		return st, nil
	}
	corrected, outcome := parity.Correct(parity.Place{File: name, Stripe: number}, st.data, st.block)
	// The block of another small pack can pass for a damaged one of this, and would make it that pack.
	if outcome.Lost || number == 0 && hasFirstHeader(name, st.data) && !hasFirstHeader(name, corrected) {
		return st, nil
	}
	// A sector of zeros that cannot be read passes its checksum.
	faults := max(outcome.Faults, len(data.unreadable)+len(block.unreadable))
	return stripe{data: corrected, block: st.block, corrected: faults}, nil
}

func hasFirstHeader(name Name, data []byte) bool {
	_, ok := decodeEntry(name, 0, data)
	return ok
}

// sectors is a range of a file. It has zeros in the sectors that cannot be read.
type sectors struct {
	bytes      []byte
	unreadable map[int]error
}

func readSectors(d *disk.Disk, path string, offset int64, size int) (sectors, error) {
	file, err := d.OpenOnDevice(path)
	if err != nil {
		return sectors{}, err
	}
	defer file.Close()
	fileSize, err := file.Size()
	if err != nil {
		return sectors{}, err
	}
	size = int(min(max(fileSize-offset, 0), int64(size)))
	buffer := disk.AlignedBuffer(size)
	s := sectors{bytes: buffer[:size]}
	if _, err := file.ReadBlocks(buffer, offset); !isBadSector(err) {
		return s, err
	}
	s.unreadable = map[int]error{}
	for i := 0; i*parity.SectorSize < size; i++ {
		sector := buffer[i*parity.SectorSize:][:parity.SectorSize]
		_, err := file.ReadBlocks(sector, offset+int64(i*parity.SectorSize))
		if isBadSector(err) {
			clear(sector)
			s.unreadable[i] = err
		} else if err != nil {
			return sectors{}, err
		}
	}
	return s, nil
}

// isBadSector knows the errors that Linux gives for a medium error and for a failed integrity check.
func isBadSector(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENODATA) || errors.Is(err, syscall.EILSEQ) || errors.Is(err, syscall.EBADMSG)
}
