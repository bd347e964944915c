package journal

// Public says which paths of a snapshot every user could read where it was
// added from. Bit 0 is the top directory, and bit i+1 is entry i. Bits that are
// left out are 0, so what nobody has recorded is private.
type Public []byte

// Top stands for the top directory in the place of an entry's index.
const Top = -1

// Has reports whether entry i is public.
func (p Public) Has(i int) bool {
	bit := i - Top
	return bit/8 < len(p) && p[bit/8]&(1<<(bit%8)) != 0
}

// Set makes entry i public.
func (p *Public) Set(i int) {
	bit := i - Top
	for len(*p) <= bit/8 {
		*p = append(*p, 0)
	}
	(*p)[bit/8] |= 1 << (bit % 8)
}
