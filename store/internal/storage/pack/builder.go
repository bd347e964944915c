package pack

import "tensorfs/store/internal/storage/object"

// MaxHeader is the most bytes that lie between two encoded objects.
const MaxHeader = int64(headerSize)

// Builder makes a pack in memory, for a remote.
type Builder struct {
	Name Name
	Data []byte
	// Table is the pack's headers alone, from which a client learns what it holds.
	Table []byte
}

// NewBuilder starts a pack in buffer.
func NewBuilder(buffer []byte) *Builder { return &Builder{Name: newName(), Data: buffer[:0]} }

// Add appends an encoded object.
func (b *Builder) Add(header Header, encoded []byte) {
	head := header.encode(b.Name, int64(len(b.Data)), len(encoded))
	b.Data, b.Table = append(append(b.Data, head...), encoded...), append(b.Table, head...)
}

// ParseTable reads a Builder's table. It also returns the size of the pack that it describes.
func ParseTable(name Name, table []byte) (entries []Entry, size int64, ok bool) {
	var offset int64
	for len(table) > 0 {
		entry, ok := decodeEntry(name, offset, table)
		if !ok || !isPlausible(entry) {
			return nil, 0, false
		}
		entries, table = append(entries, entry), table[entry.Location.Offset-offset:]
		offset = entry.Location.Offset + entry.Location.Length
	}
	return entries, offset, offset > 0 && offset < 1<<32
}

func isPlausible(entry Entry) bool {
	if entry.Key.Kind == object.KindChunk {
		return entry.Location.Length <= 2*object.ChunkSize
	}
	return entry.Key.Kind > object.KindChunk && entry.Key.Kind <= object.KindLayout && !entry.Location.IsDelta()
}
