package index

import (
	"bytes"
	"encoding/binary"
	"sort"
)

// bbolt's file format, version 2.
const (
	pageSize     = 4096
	headerSize   = 16 // of a page, and of each of its elements
	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	treeElement  = 0x01 // a flag of a leaf's element
	maxDepth     = 32
)

var native = binary.NativeEndian

// page is a branch or a leaf, with the pages that it overflows into. Only
// isSound may be called on one that is not known to be sound.
type page []byte

func (p page) isLeaf() bool { return native.Uint16(p[8:]) == leafPage }
func (p page) count() int   { return int(native.Uint16(p[10:])) }

// element returns the page from the start of its i-th element.
func (p page) element(i int) []byte { return p[(i+1)*headerSize:] }

// extent says where an element's key starts, and where the key and the value end.
func (p page) extent(i int) (start, keyEnd, valueEnd uint64) {
	fields, valueSize := p.element(i), uint64(0)
	if p.isLeaf() {
		fields, valueSize = fields[4:], uint64(native.Uint32(fields[12:]))
	}
	start = uint64(native.Uint32(fields))
	keyEnd = start + uint64(native.Uint32(fields[4:]))
	return start, keyEnd, keyEnd + valueSize
}

func (p page) key(i int) []byte {
	start, end, _ := p.extent(i)
	return p.element(i)[start:end]
}

func (p page) value(i int) []byte {
	_, start, end := p.extent(i)
	return p.element(i)[start:end]
}

func (p page) child(i int) uint64 { return native.Uint64(p.element(i)[8:]) }

// holdsTree reports whether a leaf's i-th value stands for a tree.
func (p page) holdsTree(i int) bool { return native.Uint32(p.element(i))&treeElement != 0 }

// seek returns a leaf's first element that is not before key, or the element
// of a branch under which key belongs.
func (p page) seek(key []byte) int {
	if p.isLeaf() {
		return sort.Search(p.count(), func(i int) bool { return bytes.Compare(p.key(i), key) >= 0 })
	}
	after := sort.Search(p.count(), func(i int) bool { return bytes.Compare(p.key(i), key) > 0 })
	return max(0, after-1)
}

// isSound reports whether everything that the page points to lies inside it.
func (p page) isSound() bool {
	if len(p) < headerSize || (p.count()+1)*headerSize > len(p) {
		return false
	}
	if !p.isLeaf() && (native.Uint16(p[8:]) != branchPage || p.count() == 0) {
		return false
	}
	for i := range p.count() {
		if _, _, end := p.extent(i); end > uint64(len(p.element(i))) {
			return false
		}
		if p.isLeaf() && p.holdsTree(i) && !isTree(p.value(i)) {
			return false
		}
	}
	return true
}

// isTree checks the value that stands for a tree: its root, or 0 and its only leaf.
func isTree(value []byte) bool {
	if len(value) < headerSize {
		return false
	} else if native.Uint64(value) != 0 {
		return true
	}
	leaf := page(value[headerSize:])
	return leaf.isSound() && leaf.isLeaf()
}
