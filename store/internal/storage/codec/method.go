package codec

// A layout says how a frame's body holds its bytes. Its values go on disk.
type layout uint8

const (
	zstdLayout layout = iota
	planes1
	planes2
	planes4
	planes8
	rotatedPlanes2
	rotatedPlanes4
	blockLayout
	scaledLayout
	layoutCount
)

const maxWidth = 8

// width is the number of bytes in an element, and so of planes.
func (l layout) width() int { return [layoutCount]int{1, 1, 2, 4, 8, 2, 4, 1, 1}[l] }

// rotation is the number of bits by which each element's top 16 bits turn
// left, which gathers an 8-bit exponent in the top plane.
func (l layout) rotation() int {
	if l == rotatedPlanes2 || l == rotatedPlanes4 {
		return 1
	}
	return 0
}

// A predictor says how a frame uses its base. Its values go on disk.
type predictor uint8

const (
	noPredictor predictor = iota
	xorPredictor
	differencePredictor
	codePredictor
	classedPredictor
	predictorCount
)

func method(l layout, p predictor) byte { return byte(p)<<4 | byte(l) }

// layouts gives the plane layouts for a hint's values and for their residuals.
func (h Hint) layouts() (values, residuals layout) {
	switch h {
	case BF16:
		return rotatedPlanes2, planes2
	case F16:
		return planes2, planes2
	case F32:
		return rotatedPlanes4, planes4
	case F64:
		return planes8, planes8
	}
	return planes1, planes1
}
