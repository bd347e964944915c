package codec

// Each kernel in this package has a vector form, which takes whole vectors
// and returns how far it got, and a plain loop, which does the rest.

// vectorPart is how many of n bytes a vector form is to take.
func vectorPart(n int) int {
	if !useVectors {
		return 0
	}
	return n &^ (vectorSize - 1)
}

// lowBits has the lowest bit of each element set.
func lowBits(width int) uint64 { return ^uint64(0) / (^uint64(0) >> (64 - 8*width)) }
