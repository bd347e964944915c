package hdf5

// The types of the messages that matter here.
const (
	dataspaceMessage    = 0x01
	linkInfoMessage     = 0x02
	datatypeMessage     = 0x03
	linkMessage         = 0x06
	layoutMessage       = 0x08
	continuationMessage = 0x10
	symbolTableMessage  = 0x11
)

// message is one property of a group or dataset.
type message struct {
	kind uint64
	// shared is set if the body only points to the message.
	shared bool
	body   *cursor
}

// headerForm is how the messages of one object header are framed.
type headerForm struct {
	// modern is set for version 2, which has signatures and checksums.
	modern bool
	// padding lies between a message's flags and its body.
	padding int
}

// messages reads the object header at address, with its continuations.
func (h *file) messages(address uint64) []message {
	first, form := h.firstBlock(address)
	kindSize := 2
	if form.modern {
		kindSize = 1
	}
	var all []message
	for blocks := []*cursor{first}; len(blocks) > 0 && h.err == nil; blocks = blocks[1:] {
		for c := blocks[0]; len(c.data) >= kindSize+3+form.padding; {
			kind, size, flags := c.number(kindSize), c.number(2), c.number(1)
			c.skip(form.padding)
			m := message{kind, flags&2 != 0, c.part(int(size))}
			switch kind {
			case continuationMessage:
				blocks = append(blocks, h.continuation(m.body, form))
			case dataspaceMessage, linkInfoMessage, datatypeMessage, linkMessage, layoutMessage, symbolTableMessage:
				all = append(all, m)
			}
		}
	}
	return all
}

func (h *file) firstBlock(address uint64) (*cursor, headerForm) {
	c := h.read(address, 16)
	if string(c.data[:min(len(c.data), 4)]) != "OHDR" {
		h.require(c.number(1) == 1)
		c.skip(7)
		return h.read(address+16, c.number(4)), headerForm{padding: 3}
	}
	const hasOrder, hasAttributeLimits, hasTimes = 0x04, 0x10, 0x20
	c.skip(4)
	h.require(c.number(1) == 2)
	flags, form := c.number(1), headerForm{modern: true}
	address = c.address
	if flags&hasTimes != 0 {
		address += 16
	}
	if flags&hasAttributeLimits != 0 {
		address += 4
	}
	if flags&hasOrder != 0 {
		form.padding = 2
	}
	width := uint64(1) << (flags & 3)
	size := h.read(address, width).number(int(width))
	return h.read(address+width, size), form
}

func (h *file) continuation(body *cursor, form headerForm) *cursor {
	const checksumSize = 4
	address, size := body.number(8), body.number(8)
	if form.modern {
		return h.block("OCHK", address, size-checksumSize)
	}
	return h.read(address, size)
}
