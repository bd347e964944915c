// Package stub defines what an absorbed file leaves behind: a dangling link in
// its folder, and an item in the store's journal.
package stub

import (
	"crypto/rand"
	"encoding/hex"
	"strings"

	"tensorfs/store/internal/storage/object"
)

// Nothing can be created under /proc, so a stub never leads to other bytes.
const (
	reserved = "/proc/tensorfs/"
	advice   = reserved + "this file is in a tensorfs store: run 'tensorfs adopt' or 'tensorfs release' on the adopted folder/"
	escape   = reserved + "link"
)

// Cause and Cure describe a stub that is met outside its mount.
const (
	Cause = "is a stub: its bytes are in a tensorfs store, and its folder is not mounted"
	Cure  = "run `tensorfs adopt` or `tensorfs release` on the adopted folder"
)

// Stub names one absorbing of one file. Its copies are equal to it.
type Stub struct {
	Layout object.ID
	// secret keeps whoever only knows the content from writing the stub.
	secret [16]byte
}

// New returns a stub that nobody has seen.
func New(layout object.ID) Stub {
	s := Stub{Layout: layout}
	_, _ = rand.Read(s.secret[:]) // it cannot fail
	return s
}

func (s Stub) String() string { return s.Layout.String() + "-" + hex.EncodeToString(s.secret[:]) }

// Target returns the text of the link.
func (s Stub) Target() string { return advice + s.String() }

// Parse reverses Target.
func Parse(target string) (s Stub, isStub bool) {
	digits, found := strings.CutPrefix(target, advice)
	if !found {
		return Stub{}, false
	}
	raw, err := hex.DecodeString(strings.Replace(digits, "-", "", 1))
	if err != nil || len(raw) != len(s.Layout)+len(s.secret) {
		return Stub{}, false
	}
	s = Stub{object.ID(raw), [16]byte(raw[len(s.Layout):])}
	return s, s.Target() == target
}

// OfKey returns the stub with which the key of an item starts.
func OfKey(key string) (s Stub, isStub bool) {
	digits, _, _ := strings.Cut(key, "/")
	return Parse(advice + digits)
}

// Escape returns what to store for a user's link, so that it is never taken for a stub.
func Escape(target string) string {
	if strings.HasPrefix(target, reserved) {
		return escape + target
	}
	return target
}

// Unescape reverses Escape.
func Unescape(stored string) string {
	if strings.HasPrefix(stored, escape+reserved) {
		return stored[len(escape):]
	}
	return stored
}
