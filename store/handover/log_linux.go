package handover

import (
	"encoding/binary"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Change sets a record, or with an empty one deletes it.
type Change struct {
	Key
	Record Record
}

// log is a file in memory with batches of changes, each after its length. A batch
// that was cut short does not count, so its changes take effect together or not at all.
type log struct {
	// keep hands the keeper a file that takes the place of the last.
	keep func(*os.File)

	mu   sync.Mutex
	file *os.File
	// At the size limit the log is written anew, without what has been replaced.
	size, limit int64
	batch       Record
}

const (
	lengthSize = 4
	// slack keeps a small log from being rewritten all the time.
	slack = 2 << 20
)

// NewMemory returns a file that lies in memory, and lasts as long as some process has it.
func NewMemory(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate("tensorfs-"+name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// load returns the records, and leaves the log ready for more.
func (l *log) load() (map[Key]Record, error) {
	size, err := l.file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	rest := make([]byte, size)
	if _, err := l.file.ReadAt(rest, 0); err != nil {
		return nil, err
	}
	records := map[Key]Record{}
	for len(rest) >= lengthSize {
		end := lengthSize + int(binary.LittleEndian.Uint32(rest))
		if end > len(rest) {
			break
		}
		for batch := (Fields{rest[lengthSize:end]}); len(batch.rest) > 0; {
			key := Key{Kind(batch.Uint()), batch.Uint()}
			if records[key] = batch.Record(); len(records[key]) == 0 {
				delete(records, key)
			}
		}
		rest = rest[end:]
	}
	l.size, l.limit = size-int64(len(rest)), slack
	for _, record := range records {
		const keySize = 8
		l.limit += 2 * int64(keySize+len(record))
	}
	return records, l.file.Truncate(l.size)
}

func (l *log) write(changes []Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size > l.limit && l.compact() != nil { // as with too many open files
		l.limit = l.size + slack
	}
	return l.append(changes)
}

func (l *log) append(changes []Change) error {
	batch := append(l.batch[:0], make([]byte, lengthSize)...)
	for _, c := range changes {
		batch = append(batch.Uint(uint64(c.Kind)).Uint(c.ID).Uint(uint64(len(c.Record))), c.Record...)
	}
	binary.LittleEndian.PutUint32(batch, uint32(len(batch)-lengthSize))
	if cap(batch) < slack {
		l.batch = batch
	}
	n, err := l.file.WriteAt(batch, l.size)
	l.size += int64(n)
	return err
}

func (l *log) compact() error {
	records, err := l.load()
	if err != nil {
		return err
	}
	fresh := &log{}
	if fresh.file, err = NewMemory("log"); err != nil {
		return err
	}
	changes := make([]Change, 0, 1024)
	for key, record := range records {
		if changes = append(changes, Change{key, record}); len(changes) == cap(changes) && err == nil {
			err, changes = fresh.append(changes), changes[:0]
		}
	}
	if err == nil {
		err = fresh.append(changes)
	}
	if err != nil {
		_ = fresh.file.Close()
		return err
	}
	l.keep(fresh.file)
	_ = l.file.Close()
	l.file, l.size, l.limit = fresh.file, fresh.size, 2*fresh.size+slack
	return nil
}
