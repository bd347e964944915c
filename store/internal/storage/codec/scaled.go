package codec

import (
	"encoding/binary"
	"iter"
	"math"

	"tensorfs/store/internal/storage/quant"
)

// A scaled frame has fp8 or int8 codes. Their scales are in another tensor, which the
// frame does without: the encoder finds scales that give the codes, and stores those.

// groups yields the ranges of a frame at offset that have one scale each.
// Each row is cut into groups of the given length.
func groups(offset int64, size, columns, length int) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for start := 0; start < size; {
			column := int((offset + int64(start)) % int64(columns))
			end := min(size, start+min(length-column%length, columns-column))
			if !yield(start, end) {
				return
			}
			start = end
		}
	}
}

// chooseGroupLength tries the usual lengths on the start of an object. source predicts its first frame.
func (e *encoder) chooseGroupLength(raw, source []byte, b Base) (best int) {
	seen, smallest := raw[:min(len(raw), 4*quant.Batch)], math.MaxInt
	for _, length := range []int{int(b.Columns), 128, 64, 32} {
		e.trial = e.appendScaled(e.trial[:0], seen, source, b.Derivation, b.Offset, length)
		if len(e.trial) < smallest {
			best, smallest = length, len(e.trial)
		}
		if smallest < len(seen)/32 { // shorter groups would spend that on their scales
			break
		}
	}
	return best
}

// appendScaled appends the method and body of a frame at offset, whose codes the values in source predict.
func (e *encoder) appendScaled(dst, raw, source []byte, d Derivation, offset int64, length int) []byte {
	scalar, scale := scalarTypes[d.To], float32(1)
	misses := e.residual[:copy(e.residual[:], raw)]
	e.rival = e.rival[:0]
	for start, end := range groups(offset, len(raw), int(d.Columns), length) {
		fit := scalar.NewFit()
		for at := start; at < end; at += quant.Batch {
			n := min(quant.Batch, end-at)
			fit.Add(raw[at:at+n], d.From.asF32(&e.values, source, at, n))
		}
		scale = fit.Scale(scale)
		e.rival = le.AppendUint32(e.rival, math.Float32bits(scale))
		e.combineScaled(misses[:end], start, source, d, scale, quant.Subtract)
	}
	dst = binary.AppendUvarint(append(dst, method(scaledLayout, codePredictor)), uint64(length))
	dst = e.appendPlane(dst, misses, e.spare[:], sparsePlane)
	return e.appendPlanes(dst, e.rival, rotatedPlanes4)
}

// combineScaled combines codes, from start on, with their prediction.
func (w *workspace) combineScaled(codes []byte, start int, source []byte, d Derivation, scale float32, combine func(codes, predicted []byte)) {
	for at := start; at < len(codes); at += quant.Batch {
		predicted := w.codes[:min(quant.Batch, len(codes)-at)]
		scalarTypes[d.To].Predict(predicted, d.From.asF32(&w.values, source, at, len(predicted)), scale)
		combine(codes[at:][:len(predicted)], predicted)
	}
}

// decodeScaled reverses appendScaled.
func (d *decoder) decodeScaled(dst, body, source []byte, how Derivation, offset int64) bool {
	length, n := binary.Uvarint(body)
	if n <= 0 || length < minColumns || length > maxSide || scalarTypes[how.To] == nil {
		return false
	}
	misses, body, ok := d.readPlane(dst, d.spare[:], body[n:], sparsePlane)
	if !ok {
		return false
	}
	place(dst, misses)
	all := groups(offset, len(dst), int(how.Columns), int(length))
	d.scales = d.scales[:0]
	for range all {
		d.scales = append(d.scales, 0, 0, 0, 0)
	}
	if !d.decodeLayout(d.scales, rotatedPlanes4, body) {
		return false
	}
	scales := d.scales
	for start, end := range all {
		d.combineScaled(dst[:end], start, source, how, math.Float32frombits(le.Uint32(scales)), quant.Add)
		scales = scales[4:]
	}
	return true
}
