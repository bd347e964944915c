package convert

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sort"
	"sync"

	"github.com/zeebo/blake3"

	"tensorfs/store"
)

// File is made of a head and the values of stored tensors.
type File struct {
	tree *store.Tree
	// head is not called before the file is read, as it may be costly.
	head     func() ([]byte, error)
	headSize int64
	tensors  []store.Tensor
	ends     []int64 // of each tensor's values in the file
	content  store.ID
}

// valueSize is the size of a tensor's values in its own dtype.
func valueSize(t store.Tensor) int64 {
	if t.Encoding == store.Halved {
		return 2 * t.Bytes
	}
	return t.Bytes
}

// synthesize returns a file that starts with head.
func synthesize(tree *store.Tree, head []byte, tensors []store.Tensor) *File {
	f := &File{tree: tree, head: func() ([]byte, error) { return head, nil }, headSize: int64(len(head)), tensors: tensors}
	hash := blake3.NewDeriveKey("tensorfs 1 synthesized file")
	fmt.Fprintf(hash, "%d:%s", len(head), head)
	for _, t := range tensors {
		f.ends = append(f.ends, f.Size()+valueSize(t))
		if t.ID != nil {
			fmt.Fprintln(hash, t.Encoding, t.ID)
		} else {
			fmt.Fprintf(hash, "%s %s %q %q %d %d\n", t.Encoding, tree.Snapshot, t.File, t.Name, t.Offset, t.Bytes)
		}
	}
	f.content = store.ID(hash.Sum(nil))
	return f
}

// Content is a fingerprint of the bytes, known without reading them.
func (f *File) Content() store.ID { return f.content }

// Size is the length of the file.
func (f *File) Size() int64 {
	if len(f.ends) == 0 {
		return f.headSize
	}
	return f.ends[len(f.ends)-1]
}

// Open keeps the tree from gc until the reader is closed.
func (f *File) Open() (*Reader, error) {
	unpin, err := f.tree.Keep()
	if err != nil {
		return nil, err
	}
	return &Reader{File: f, unpin: sync.OnceFunc(unpin), sources: map[string]*store.File{}}, nil
}

// Reader is an open File.
type Reader struct {
	*File
	unpin   func()
	mu      sync.Mutex
	sources map[string]*store.File
}

// Close unpins the tree.
func (f *Reader) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, source := range f.sources {
		err = errors.Join(err, source.Close())
	}
	f.unpin()
	return err
}

func (f *Reader) source(path string) (source *store.File, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if source = f.sources[path]; source == nil {
		if source, err = f.tree.Open(path); err == nil {
			f.sources[path] = source
		}
	}
	return source, err
}

// ReadAt implements io.ReaderAt.
func (f *Reader) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	if offset < f.headSize {
		head, err := f.head()
		if err != nil {
			return 0, err
		}
		n = copy(p, head[offset:])
	}
	for n < len(p) {
		at := offset + int64(n)
		i := sort.Search(len(f.ends), func(i int) bool { return f.ends[i] > at })
		if i == len(f.ends) {
			return n, io.EOF
		}
		part := p[n:][:min(int64(len(p)-n), f.ends[i]-at)]
		if err := f.readValues(part, f.tensors[i], at-(f.ends[i]-valueSize(f.tensors[i]))); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (f *Reader) readValues(p []byte, t store.Tensor, offset int64) error {
	if !t.Encoding.InFile() {
		return fmt.Errorf("tensor %q can be read only from its start", t.Name)
	}
	source, err := f.source(t.File)
	if err != nil {
		return err
	}
	if t.Encoding != store.Halved {
		_, err = source.ReadAt(p, t.Offset+offset)
		return err
	}
	first, end := offset/4, (offset+int64(len(p))+3)/4
	halves := make([]byte, 2*(end-first))
	if _, err := source.ReadAt(halves, t.Offset+2*first); err != nil {
		return err
	}
	for i := range p {
		p[i] = 0
		if at := int64(i) + offset%4; at%4 >= 2 {
			p[i] = halves[at/4*2+at%2]
		}
	}
	return nil
}

// WriteTo also decodes compressed tensors, which ReadAt cannot.
func (f *Reader) WriteTo(w io.Writer) (int64, error) {
	head, err := f.head()
	if err != nil {
		return 0, err
	}
	counted := &countingWriter{w: w}
	_, err = bytes.NewReader(head).WriteTo(counted)
	buffer := make([]byte, min(1<<20, f.Size()+1))
	for i := 0; i < len(f.tensors) && err == nil; i++ {
		if t := f.tensors[i]; t.Encoding == store.Compressed {
			err = f.tree.WriteValues(counted, t)
		} else {
			_, err = io.CopyBuffer(counted, io.NewSectionReader(f, f.ends[i]-valueSize(t), valueSize(t)), buffer)
		}
		if err == nil && counted.n != f.ends[i] {
			err = fmt.Errorf("tensor %q does not decode to the size of its shape", f.tensors[i].Name)
		}
	}
	return counted.n, err
}

type countingWriter struct {
	w io.Writer
	n int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.n += int64(n)
	return n, err
}
