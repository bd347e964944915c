package codec

import "math/bits"

// split deals the bytes of src's elements into planes within room, lowest
// byte first. A single plane is src itself.
func split(room, src []byte, l layout, spare []byte) (p [maxWidth][]byte) {
	n := len(src) / l.width()
	for k := range l.width() {
		p[k] = room[k*n : (k+1)*n]
	}
	switch l.width() {
	case 1:
		p[0] = src
	case 2:
		split2(p[0], p[1], src, l.rotation())
	case 4:
		split4(p[0], p[1], p[2], p[3], src, l.rotation())
	case 8:
		even, odd := spare[:4*n], spare[4*n:8*n]
		split2(even, odd, src, 0)
		split4(p[0], p[2], p[4], p[6], even, 0)
		split4(p[1], p[3], p[5], p[7], odd, 0)
	}
	return p
}

// join undoes split.
func join(dst []byte, p *[maxWidth][]byte, l layout, spare []byte) {
	switch l.width() {
	case 1:
		place(dst, p[0])
	case 2:
		join2(dst, p[0], p[1], l.rotation())
	case 4:
		join4(dst, p[0], p[1], p[2], p[3], l.rotation())
	case 8:
		even, odd := cut(spare[:len(dst)], len(dst)/2)
		join4(even, p[0], p[2], p[4], p[6], 0)
		join4(odd, p[1], p[3], p[5], p[7], 0)
		join2(dst, even, odd, 0)
	}
}

func split2(p0, p1, src []byte, rotation int) {
	for i := split2Vector(p0, p1, src, rotation); i < len(p0); i++ {
		x := bits.RotateLeft16(le.Uint16(src[2*i:]), rotation)
		p0[i], p1[i] = byte(x), byte(x>>8)
	}
}

func join2(dst, p0, p1 []byte, rotation int) {
	for i := join2Vector(dst, p0, p1, rotation); i < len(p0); i++ {
		le.PutUint16(dst[2*i:], bits.RotateLeft16(uint16(p0[i])|uint16(p1[i])<<8, -rotation))
	}
}

func split4(p0, p1, p2, p3, src []byte, rotation int) {
	for i := split4Vector(p0, p1, p2, p3, src, rotation); i < len(p0); i++ {
		x := le.Uint32(src[4*i:])
		top := bits.RotateLeft16(uint16(x>>16), rotation)
		p0[i], p1[i], p2[i], p3[i] = byte(x), byte(x>>8), byte(top), byte(top>>8)
	}
}

func join4(dst, p0, p1, p2, p3 []byte, rotation int) {
	for i := join4Vector(dst, p0, p1, p2, p3, rotation); i < len(p0); i++ {
		top := bits.RotateLeft16(uint16(p2[i])|uint16(p3[i])<<8, -rotation)
		le.PutUint32(dst[4*i:], uint32(p0[i])|uint32(p1[i])<<8|uint32(top)<<16)
	}
}
