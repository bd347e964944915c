package codec

import (
	"crypto/subtle"
	"sync"

	"github.com/klauspost/compress/huff0"
	"github.com/klauspost/compress/zstd"
)

// A decoder holds the working memory for one frame at a time. Its arrays come first, so that vectors in them are aligned.
type decoder struct {
	planes [FrameSize]byte
	spare  [spareSize]byte
	workspace
	scales []byte
	huff   huff0.Scratch
	zstd   *zstd.Decoder
}

var decoders = sync.Pool{New: func() any {
	z, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(FrameSize))
	if err != nil {
		panic(err) // the options are constants
	}
	return &decoder{zstd: z}
}}

// DecodeFrame fills dst, which has frame i's raw size, from that frame's
// range of the encoding. base, of which it needs only this frame's extent, is
// ignored unless that is a delta. After an error dst holds rubbish.
func (t Table) DecodeFrame(dst []byte, id [32]byte, i int, frame []byte, base Base) error {
	if i < 0 || i >= frameCount(t.Size) || len(dst) != t.rawSize(i) || len(frame) < 6 {
		return ErrCorrupt
	}
	d := decoders.Get().(*decoder)
	ok := d.decodeBody(dst, frame[4], frame[5:], base, i*FrameSize)
	decoders.Put(d)
	if !ok || checksum(id, i, dst) != le.Uint32(frame) {
		return ErrCorrupt
	}
	return nil
}

// decodeBody decodes the frame at start in its object.
func (d *decoder) decodeBody(dst []byte, method byte, body []byte, base Base, start int) bool {
	l, p := layout(method&15), predictor(method>>4)
	if l >= layoutCount || p >= predictorCount {
		return false
	}
	var prediction []byte
	if p != noPredictor {
		if prediction = d.predict(base, start, len(dst)); prediction == nil {
			return false
		}
	}
	switch {
	case l == blockLayout && p == noPredictor:
		return d.decodeBlocks(dst, body, nil, Bytes)
	case l == blockLayout:
		return p == codePredictor && base.To.IsBlocks() && Hint(body[0]) == base.To && d.decodeBlocks(dst, body, prediction, base.From)
	case l == scaledLayout:
		return p == codePredictor && d.decodeScaled(dst, body, prediction, base.Derivation, base.Offset+int64(start))
	case p == noPredictor:
		return d.decodeLayout(dst, l, body)
	}
	return p != codePredictor && len(prediction) == len(dst) && d.decodeDelta(dst, l, p, body, prediction)
}

func (d *decoder) decodeDelta(dst []byte, l layout, p predictor, body, base []byte) bool {
	shift := 0
	if p != xorPredictor {
		shift, body = int(body[0]), body[1:]
		if shift > maxShift(l.width()) {
			return false
		}
	}
	var ok bool
	if p == classedPredictor {
		ok = l == planes2 && d.decodeClasses(dst, body, base)
	} else {
		ok = d.decodeLayout(dst, l, body)
	}
	switch {
	case !ok:
		return false
	case p == xorPredictor:
		subtle.XORBytes(dst, dst, base)
	default:
		addDifference(dst, base, l.width(), shift)
	}
	return true
}

func (d *decoder) decodeLayout(dst []byte, l layout, body []byte) bool {
	if l == zstdLayout {
		out, err := d.zstd.DecodeAll(body, dst[:0:len(dst)])
		if err != nil || len(out) != len(dst) {
			return false
		}
		place(dst, out)
		return true
	}
	width := l.width()
	n := len(dst) / width
	room := d.planes[:]
	if width == 1 {
		room = dst
	}
	var planes [maxWidth][]byte
	for k := range width {
		var ok bool
		if planes[k], body, ok = d.readPlane(room[k*n:(k+1)*n], d.spare[:], body, sparsePlane); !ok {
			return false
		}
	}
	if len(body) != len(dst)%width {
		return false
	}
	join(dst[:n*width], &planes, l, d.spare[:])
	copy(dst[n*width:], body)
	return true
}
