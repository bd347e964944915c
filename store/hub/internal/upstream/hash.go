package upstream

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"hash"
	"regexp"

	"github.com/zeebo/blake3"
)

// Algorithm is the hash that a file's ETag is.
type Algorithm string

// The algorithms.
const (
	GitBlob Algorithm = "git"
	SHA256  Algorithm = "sha256"
	BLAKE3  Algorithm = "blake3"
)

var longHash = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Algorithm is empty for an entry that has no hash.
func (e Entry) Algorithm() Algorithm {
	switch {
	case e.LFS != nil && !longHash.MatchString(e.LFS.SHA256):
		return ""
	case longHash.MatchString(e.OID):
		return BLAKE3
	case !commitForm.MatchString(e.OID):
		return ""
	case e.LFS != nil:
		return SHA256
	}
	return GitBlob
}

// ETag is a file's hash, by which the upstream's clients know it.
func (e Entry) ETag() string {
	if e.LFS != nil && len(e.OID) != len(e.LFS.SHA256) {
		return e.LFS.SHA256
	}
	return e.OID
}

// NewHash returns a hash that gives the ETag, in hex, for the file's bytes.
func (e Entry) NewHash() hash.Hash {
	switch e.Algorithm() {
	case BLAKE3:
		return blake3.New()
	case SHA256:
		return sha256.New()
	}
	blob := sha1.New()
	fmt.Fprintf(blob, "blob %d\x00", e.Size)
	return blob
}
