package hdf5

import "tensorfs/store/internal/format"

// link is one name in a group.
type link struct {
	name     string
	address  uint64
	external bool
}

// links lists a group, in whichever of three ways it is kept. Soft links are left out, as their targets have names too.
func (h *file) links(messages []message) []link {
	var all []link
	for _, m := range messages {
		switch m.kind {
		case symbolTableMessage:
			tree, heap := m.body.number(8), m.body.number(8)
			all = h.appendSymbols(all, tree, h.localHeap(heap), 0)
		case linkMessage:
			all = appendLink(all, m.body)
		case linkInfoMessage:
			all = h.appendDense(all, m.body)
		}
	}
	return all
}

// localHeap returns the names of a group of the first kind.
func (h *file) localHeap(address uint64) *cursor {
	c := h.block("HEAP", address, 32)
	c.skip(4)
	size := c.number(8)
	c.skip(8)
	return h.read(c.number(8), size)
}

// appendSymbols walks a B-tree of version 1, whose leaves point to tables of symbols.
func (h *file) appendSymbols(all []link, address uint64, names *cursor, depth int) []link {
	const headerSize = 24
	h.require(depth <= format.MaxNesting)
	c := h.block("TREE", address, headerSize)
	h.require(c.number(1) == 0)
	level, count := c.number(1), c.number(2)
	for c = h.read(address+headerSize, 16*count); len(c.data) > 0; {
		c.skip(8) // the key
		if child := c.number(8); level > 0 {
			all = h.appendSymbols(all, child, names, depth+1)
		} else {
			all = h.appendTable(all, child, names)
		}
	}
	return all
}

func (h *file) appendTable(all []link, address uint64, names *cursor) []link {
	const headerSize, entrySize, soft = 8, 40, 2
	c := h.block("SNOD", address, headerSize)
	c.skip(2)
	for c = h.read(address+headerSize, entrySize*c.number(2)); len(c.data) > 0; {
		entry := c.part(entrySize)
		found := link{name: names.textAt(entry.number(8)), address: entry.number(8)}
		if entry.number(4) != soft {
			all = append(all, found)
		}
	}
	return all
}

func appendLink(all []link, c *cursor) []link {
	const hasOrder, hasType, hasCharset, hard, soft = 0x04, 0x08, 0x10, 0, 1
	c.file.require(c.number(1) == 1)
	flags := c.number(1)
	var kind uint64
	if flags&hasType != 0 {
		kind = c.number(1)
	}
	if flags&hasOrder != 0 {
		c.skip(8)
	}
	if flags&hasCharset != 0 {
		c.skip(1)
	}
	name := string(c.bytes(int(c.number(1 << (flags & 3)))))
	switch kind {
	case hard:
		return append(all, link{name: name, address: c.number(8)})
	case soft:
		return all
	}
	return append(all, link{name: name, external: true})
}
