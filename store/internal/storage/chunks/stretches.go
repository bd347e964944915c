package chunks

import (
	"iter"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/disk"
)

const (
	// A stretch has the small objects that start within this many bytes of a pack.
	stretchSize = 1 << 20
	// fewestInStretch is how many objects must be wanted, for one read of their stretch to beat a read of each.
	fewestInStretch = 8
	maxStretches    = 48
)

// stretches keeps parts of packs in which many small objects are about to be read.
type stretches struct {
	disk *disk.Disk
	// Each function returns the stretch's bytes, or none if they cannot be read.
	wanted *lru.Cache[stretch, func() []byte]
}

type stretch struct {
	pack  pack.Name
	start int64
}

func stretchOf(at pack.Location) stretch {
	return stretch{at.Pack, at.Offset - at.Offset%stretchSize}
}

func newStretches(d *disk.Disk) *stretches {
	wanted, _ := lru.New[stretch, func() []byte](maxStretches) // it fails only for a size below 1
	return &stretches{d, wanted}
}

// expect starts to read the stretches that have many of the locations.
func (s *stretches) expect(locations iter.Seq[pack.Location]) {
	counts := map[stretch]int{}
	for at := range locations {
		key := stretchOf(at)
		if counts[key]++; counts[key] != fewestInStretch {
			continue
		}
		read := sync.OnceValue(func() []byte { return s.read(key) })
		if found, _ := s.wanted.ContainsOrAdd(key, read); !found {
			go read()
		}
	}
}

// read leaves any error for the read of a single object to meet.
func (s *stretches) read(key stretch) []byte {
	file, err := s.disk.Open(key.pack.Path())
	if err != nil {
		return nil
	}
	defer file.Close()
	packSize, err := file.Size()
	if err != nil || packSize <= key.start {
		return nil
	}
	size := int(min(stretchSize+SmallRead, packSize-key.start))
	data, err := file.ReadOnce(make([]byte, size+disk.Slack), key.start, size)
	if err != nil {
		return nil
	}
	return data
}

// copyTo fills p from an object's encoding, if a stretch has those bytes.
func (s *stretches) copyTo(p []byte, at pack.Location, offset int) bool {
	key := stretchOf(at)
	read, found := s.wanted.Get(key)
	if !found {
		return false
	}
	data, start := read(), int(at.Offset-key.start)+offset
	if start+len(p) > len(data) {
		return false
	}
	copy(p, data[start:])
	return true
}
