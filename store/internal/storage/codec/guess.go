package codec

// minGuessSize is where a sample starts to cost little beside what planes save.
const minGuessSize = 4 << 10

// Guess returns the hint under which a sample of raw promises to be smallest.
// That is Ints unless its bytes differ by their place in an element, as those of floats do.
func Guess(raw []byte) Hint {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	return e.guess(raw)
}

func (e *encoder) guess(raw []byte) Hint {
	seen := sample(e.residual[frameSampleSize:][:2*frameSampleSize], raw)
	best, smallest := Ints, e.planesSize(seen, planes1, len(raw))*97/100
	for _, hint := range []Hint{BF16, F16, F32, F64} {
		l, _ := hint.layouts()
		// Wider elements fit narrower ones nearly as well, and must not win by chance.
		if size := e.planesSize(seen, l, len(raw)); size < smallest {
			best, smallest = hint, size*995/1000
		}
	}
	return best
}

// hintForFrame finds floats in bytes that no parser has claimed.
func (e *encoder) hintForFrame(raw []byte, hint Hint) Hint {
	if hint != Bytes || len(raw) < minGuessSize {
		return hint
	}
	if guessed := e.guess(raw); guessed != Ints {
		return guessed
	}
	return Bytes
}
