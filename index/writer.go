package index

import (
	"bytes"
	"os"

	bolt "go.etcd.io/bbolt"
)

// writer changes the trees through bbolt, and checks pages before bbolt follows
// them. bbolt trusts its file, and two kinds of damage end in a way that no
// recover can catch: a cycle overflows the stack, and a wild page count
// exhausts memory.
type writer struct {
	inner *bolt.Tx
	// base is the commit that this one builds on.
	base snapshot
}

func newWriter(file *os.File, inner *bolt.Tx) (*writer, error) {
	w := &writer{inner: inner}
	if err := w.base.start(file); err != nil {
		return nil, err
	}
	if err := w.checkFreelist(); err != nil {
		return nil, err
	}
	return w, w.check(w.base.root, nil, nil, 1<<10)
}

func (w *writer) checkFreelist() error {
	id := w.base.freelist
	data, err := w.base.read(id)
	if err != nil {
		return err
	}
	count, free := uint64(native.Uint16(data[10:])), data[headerSize:]
	if count == 0xFFFF {
		count, free = native.Uint64(free), free[8:]
	}
	if native.Uint16(data[8:]) != freelistPage || count > uint64(len(free)/8) {
		return badPage(id)
	}
	for previous := uint64(1); count > 0; count, free = count-1, free[8:] {
		next := native.Uint64(free)
		if next <= previous || next >= w.base.pages {
			return badPage(id)
		}
		previous = next
	}
	return nil
}

// check walks from root to key's leaf, and on through the leaves that hold the
// next rows with prefix. Root 0 is a small tree inside its parent's page.
func (w *writer) check(root uint64, key, prefix []byte, rows int) error {
	if root == 0 {
		return nil
	}
	first := true
	return w.base.leaves(root, key, func(leaf page) bool {
		if first {
			first = false
			return rows > 0
		}
		rows -= max(1, leaf.count())
		return rows > 0 && leaf.count() > 0 && bytes.HasPrefix(leaf.key(leaf.count()-1), prefix)
	})
}

// tree returns the named bbolt bucket, or nil, once the pages that lead to
// key and to the rows after it are known to be sound.
func (w *writer) tree(name string, key, prefix []byte, rows int) (*bolt.Bucket, error) {
	tree := w.inner.Bucket([]byte(name))
	if tree == nil {
		return nil, nil
	}
	return tree, w.check(uint64(tree.Root()), key, prefix, rows)
}

func (w *writer) get(name string, key []byte) ([]byte, error) {
	tree, err := w.tree(name, key, nil, 0)
	if tree == nil || err != nil {
		return nil, err
	}
	return tree.Get(key), nil
}

func (w *writer) scan(name string, prefix, from []byte, limit int) ([]Row, error) {
	tree, err := w.tree(name, from, prefix, limit)
	if tree == nil || err != nil {
		return nil, err
	}
	var rows []Row
	cursor := tree.Cursor()
	for key, value := cursor.Seek(from); key != nil && bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
		if rows = append(rows, Row{key, value}); len(rows) == limit {
			break
		}
	}
	return rows, nil
}

func (w *writer) put(name string, key, value []byte) error {
	tree, err := w.tree(name, key, nil, 0)
	if tree == nil && err == nil {
		tree, err = w.inner.CreateBucket([]byte(name))
	}
	if err != nil {
		return err
	}
	return tree.Put(key, value)
}

func (w *writer) delete(name string, key []byte) error {
	tree, err := w.tree(name, key, nil, 1) // an emptied page merges with its neighbour
	if tree == nil || err != nil {
		return err
	}
	return tree.Delete(key)
}
