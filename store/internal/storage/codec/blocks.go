package codec

import "tensorfs/store/internal/storage/quant"

// A frame of blocks has a plane for each field, and then planes of codes, each for as many as a frame has bytes.
const codesInPlane = FrameSize

// cutBlocks cuts a frame into the end of a block, whole blocks, and the start of one.
func cutBlocks(frame []byte, block *quant.Block, headSize int) (head, blocks, tail []byte) {
	head, blocks = cut(frame, min(headSize, len(frame)))
	blocks, tail = cut(blocks, len(blocks)-len(blocks)%block.Bytes)
	return head, blocks, tail
}

// appendBlocks appends the method and body of a frame that lies at offset in a tensor of blocks.
// source, unless it is nil, has the values of type from that predict their codes.
func (e *encoder) appendBlocks(dst, raw []byte, hint Hint, offset int64, source []byte, from Hint) []byte {
	block, p := blockTypes[hint], noPredictor
	if source != nil {
		p = codePredictor
	}
	size := int64(block.Bytes)
	head, blocks, tail := cutBlocks(raw, block, int((size-offset%size)%size))
	dst = append(dst, method(blockLayout, p), byte(hint), byte(len(head)))
	dst = append(append(dst, head...), tail...)
	count := len(blocks) / block.Bytes
	for _, field := range block.Fields {
		plane := e.planes[:count*field.Size]
		copyStrided(plane, field.Size, blocks[min(field.Offset, len(blocks)):], block.Bytes, field.Size, count)
		dst = e.appendPlane(dst, plane, e.spare[:], sparsePlane)
	}
	for first, total := 0, count*block.Values; first < total; first += codesInPlane {
		plane := e.planes[:min(codesInPlane, total-first)]
		for at := 0; at < len(plane); at += quant.Batch {
			codes := plane[at:min(at+quant.Batch, len(plane))]
			some := blocks[hint.SizeOf(int64(first+at)):hint.SizeOf(int64(first+at+len(codes)))]
			block.Unpack(codes, some)
			if source != nil {
				quant.Subtract(codes, e.predictCodes(block, some, from.asF32(&e.values, source, first+at, len(codes))))
			}
		}
		if source == nil && block.Parts() != nil {
			dst = e.appendPartsOrWhole(dst, plane, block)
		} else {
			dst = e.appendPlane(dst, plane, e.spare[:], sparsePlane)
		}
	}
	return dst
}

// inParts stands in the place of a plane's kind, before the planes of its parts.
const inParts = 0xff

// appendPartsOrWhole keeps codes whole if their low bits depend on the others, as they do where few levels are in use.
func (e *encoder) appendPartsOrWhole(dst, codes []byte, block *quant.Block) []byte {
	start := len(dst)
	dst = append(dst, inParts)
	for _, part := range block.Parts() {
		packed, spare := cut(e.spare[:], len(codes)/part.Values*part.Bytes)
		clear(packed)
		part.Pack(packed, codes)
		dst = e.appendPlaneIf(savesOnCodes, dst, packed, spare, sparsePlane)
	}
	if worthDecoding(survey(codes).codedSize(len(codes)), len(dst)-start) {
		return e.appendPlane(dst[:start], codes, e.spare[:], sparsePlane)
	}
	return dst
}

// savesOnCodes asks less than worthDecoding, as a few percent is all that codes ever give.
func savesOnCodes(coded, raw int) bool { return coded < raw-raw/64 }

// readCodes reads what appendBlocks has made of one plane of codes.
func (d *decoder) readCodes(room, src []byte, block *quant.Block) (codes, rest []byte, ok bool) {
	if len(src) == 0 || src[0] != inParts {
		return d.readPlane(room, d.spare[:], src, sparsePlane)
	}
	src = src[1:]
	clear(room)
	for _, part := range block.Parts() {
		packed, spare := cut(d.spare[:], len(room)/part.Values*part.Bytes)
		if packed, src, ok = d.readPlane(packed, spare, src, sparsePlane); !ok {
			return nil, nil, false
		}
		part.AddBits(room, packed)
	}
	return room, src, block.Parts() != nil
}

func (w *workspace) predictCodes(block *quant.Block, blocks, values []byte) []byte {
	codes := w.codes[:len(values)/4]
	block.Predict(codes, values, blocks)
	return codes
}

// decodeBlocks reverses appendBlocks.
func (d *decoder) decodeBlocks(dst, body, source []byte, from Hint) bool {
	if len(body) < 2 || !Hint(body[0]).IsBlocks() {
		return false
	}
	hint, block := Hint(body[0]), blockTypes[body[0]]
	head, blocks, tail := cutBlocks(dst, block, int(body[1]))
	count := len(blocks) / block.Bytes
	total := count * block.Values
	if body = body[2:]; len(body) < len(head)+len(tail) || source != nil && from.CountIn(int64(len(source))) != int64(total) {
		return false
	}
	body = body[copy(head, body):]
	body = body[copy(tail, body):]
	clear(blocks)
	for _, field := range block.Fields {
		plane, rest, ok := d.readPlane(d.planes[:count*field.Size], d.spare[:], body, sparsePlane)
		if !ok {
			return false
		}
		copyStrided(blocks[min(field.Offset, len(blocks)):], block.Bytes, plane, field.Size, field.Size, count)
		body = rest
	}
	for first := 0; first < total; first += codesInPlane {
		plane, rest, ok := d.readCodes(d.planes[:min(codesInPlane, total-first)], body, block)
		if !ok {
			return false
		}
		for at := 0; at < len(plane); at += quant.Batch {
			codes := plane[at:min(at+quant.Batch, len(plane))]
			some := blocks[hint.SizeOf(int64(first+at)):hint.SizeOf(int64(first+at+len(codes)))]
			if source != nil {
				predicted := d.predictCodes(block, some, from.asF32(&d.values, source, first+at, len(codes)))
				quant.Add(predicted, codes)
				codes = predicted
			}
			block.Pack(some, codes)
		}
		body = rest
	}
	return len(body) == 0
}

// copyStrided copies count runs of size bytes.
func copyStrided(dst []byte, dstStride int, src []byte, srcStride, size, count int) {
	if size == 1 {
		for i := range count {
			dst[i*dstStride] = src[i*srcStride]
		}
		return
	}
	for i := range count {
		copy(dst[i*dstStride:][:size], src[i*srcStride:])
	}
}
