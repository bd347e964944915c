//go:build !purego

package codec

// streamVector writes the codes of the last done bytes of plane. They take written bits, and end with the top ones of recent.
func streamVector(room, plane []byte, codes *codeTable) (done, written int, recent uint64) {
	if done = vectorPart(len(plane)); done == 0 || !useAVX512 {
		return 0, 0, 0
	}
	written, recent = streamAVX512(first(room, done*longestCode/8+streamSlack), first(plane[len(plane)-done:], done), done, codes)
	return done, written, recent
}

//go:noescape
func streamAVX512(dst, plane *byte, n int, codes *codeTable) (written int, recent uint64)
