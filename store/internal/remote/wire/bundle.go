package wire

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"path"
	"strings"
)

// Bundle builds an object that holds many tables and records. Each is a line:
// its name, a space, and its content in base64. As all have checksums of their
// own, damage costs only the lines that it hits.
type Bundle struct{ data []byte }

// Add appends a table or a record.
func (b *Bundle) Add(name string, content []byte) {
	if b.data == nil {
		// No name is ever used twice, or a late deletion could hit a bundle that is needed again.
		b.data = []byte("tensorfs bundle " + rand.Text() + "\n")
	}
	b.data = append(b.data, name+" "...)
	b.data = append(base64.StdEncoding.AppendEncode(b.data, content), '\n')
}

// Size is 0 while the bundle is empty.
func (b *Bundle) Size() int { return len(b.data) }

// Encode returns the bundle's object name, which ends in its hash, and its content.
func (b *Bundle) Encode() (name string, data []byte) { return Bundles + hashOf(b.data), b.data }

// Member is a table or a record in a bundle.
type Member struct {
	Name    string
	Content []byte
}

// ParseBundle returns the members that can be made out, and whether the bundle matches its hash.
func ParseBundle(name string, data []byte) (members []Member, isSound bool) {
	for line := range bytes.SplitSeq(data, []byte("\n")) {
		head, text, _ := bytes.Cut(line, []byte(" "))
		content, err := base64.StdEncoding.AppendDecode(nil, text)
		if member := string(head); err == nil && (IsTable(member) || IsRecord(member)) {
			members = append(members, Member{member, content})
		}
	}
	return members, hashOf(data) == path.Base(name)
}

// IsBundle tells a bundle's name from any other, such as that of a file that is being written.
func IsBundle(name string) bool { return strings.HasPrefix(name, Bundles) && endsInHash(name) }
