package page

import (
	"cmp"
	"strings"
)

// place is what a visitor is told of where the store is.
type place struct {
	// IsOpen is set if others than the store's owner may visit.
	IsOpen bool
	// dir is the store's, or empty if it is not for every visitor to know.
	dir string
}

func (s *Site) place() place {
	if _, isPublic := publicPart(s.store.Dir()); s.isOpen && !isPublic {
		return place{IsOpen: true}
	}
	return place{s.isOpen, s.store.Dir()}
}

// Flag makes a command use this store, whichever is the default in the visitor's shell.
func (p place) Flag() string { return "--store " + shellWord(cmp.Or(p.dir, "DIR")) }

// command returns one for this store that takes a ref.
func (p place) command(verb, ref string) string {
	word := shellWord(ref)
	if strings.HasPrefix(ref, "-") { // or it would be taken for a flag
		word = "-- " + word
	}
	return strings.Join([]string{"tensorfs", verb, p.Flag(), word}, " ")
}
