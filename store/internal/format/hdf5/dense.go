package hdf5

import "math/bits"

// A modern group of more than a few links keeps them in a fractal heap, and their places in a B-tree of version 2.

func (h *file) appendDense(all []link, info *cursor) []link {
	const hasOrder = 0x01
	info.skip(1)
	if info.number(1)&hasOrder != 0 {
		info.skip(8)
	}
	heapAddress, treeAddress := info.number(8), info.number(8)
	if heapAddress == undefined {
		return all
	}
	heap := h.fractalHeap(heapAddress)
	for _, record := range h.records(treeAddress) {
		record.skip(4) // the hash of the name
		all = appendLink(all, heap.object(record))
	}
	return all
}

// tree has the sizes that follow from the header of a B-tree.
type tree struct {
	file       *file
	recordSize uint64
	// countSize is the width of the number of records in a child.
	countSize int
	// totalSizes has, by a child's depth, the width of the number of records at and below it.
	totalSizes []int
}

// widthOf is the number of bytes in which HDF5 writes numbers up to n.
func widthOf(n uint64) int { return (bits.Len64(n|1)-1)/8 + 1 }

func (h *file) records(address uint64) []*cursor {
	const overhead, linkRecordSize, deepest = 10, 11, 8
	c := h.block("BTHD", address, 26)
	c.skip(2)
	nodeSize, recordSize, depth := c.number(4), c.number(2), c.number(2)
	c.skip(2)
	root, count := c.number(8), c.number(2)
	h.require(recordSize == linkRecordSize && nodeSize >= 64 && depth <= deepest)
	if h.err != nil || root == undefined {
		return nil
	}
	most := (nodeSize - overhead) / recordSize
	t := tree{file: h, recordSize: recordSize, countSize: widthOf(most), totalSizes: []int{0}}
	for below := range depth {
		pointer := t.pointerSize(below)
		inNode := (nodeSize - overhead - pointer) / (recordSize + pointer)
		most = (inNode+1)*most + inNode
		t.totalSizes = append(t.totalSizes, widthOf(most))
	}
	return t.appendNode(nil, root, count, depth)
}

func (t tree) pointerSize(childDepth uint64) uint64 {
	return uint64(8 + t.countSize + t.totalSizes[childDepth])
}

func (t tree) appendNode(all []*cursor, address, count, depth uint64) []*cursor {
	signature, size := "BTLF", 6+count*t.recordSize
	if depth > 0 {
		signature, size = "BTIN", size+(count+1)*t.pointerSize(depth-1)
	}
	c := t.file.block(signature, address, size)
	c.skip(2)
	for i := uint64(0); i < count && t.file.err == nil; i++ {
		t.file.spend(t.recordSize)
		all = append(all, c.part(int(t.recordSize)))
	}
	for depth > 0 && len(c.data) > 0 {
		child, inChild := c.number(8), c.number(t.countSize)
		c.skip(t.totalSizes[depth-1])
		all = t.appendNode(all, child, inChild, depth-1)
	}
	return all
}

// heap is a fractal heap: rows of blocks, each row after the second twice as large as the one before.
type heap struct {
	file                               *file
	columns, firstBlock, largestDirect uint64
	root                               uint64
	rootIsDirect                       bool
	offsetSize                         int
}

func (h *file) fractalHeap(address uint64) heap {
	c := h.block("FRHP", address, 142)
	c.skip(3)
	filters := c.number(2)
	c.skip(101) // limits and statistics
	found := heap{file: h, columns: c.number(2), firstBlock: c.number(8), largestDirect: c.number(8)}
	found.offsetSize = int(c.number(2)+7) / 8
	c.skip(2)
	found.root = c.number(8)
	found.rootIsDirect = c.number(2) == 0
	h.require(filters == 0 && found.columns > 0 && found.firstBlock > 0 && found.firstBlock < 1<<32 && found.offsetSize <= 4)
	return found
}

// object reads what an ID names. An offset counts through the blocks, their headers included.
func (p heap) object(id *cursor) *cursor {
	const managed = 0
	p.file.require(id.number(1) == managed)
	offset := id.number(p.offsetSize)
	size := id.number(len(id.data))
	block, direct := p.root, p.rootIsDirect
	for !direct && p.file.err == nil {
		var entry uint64
		blockSize := p.firstBlock
		for row := 0; offset >= p.columns*blockSize; row++ {
			offset, entry = offset-p.columns*blockSize, entry+p.columns
			if row > 0 {
				blockSize *= 2
			}
		}
		entry += offset / blockSize
		headerSize := uint64(13 + p.offsetSize)
		p.file.block("FHIB", block, headerSize)
		block = p.file.read(block+headerSize+8*entry, 8).number(8)
		offset, direct = offset%blockSize, blockSize <= p.largestDirect
	}
	return p.file.read(block+offset, size)
}
