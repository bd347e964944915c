// Package object defines what a store holds and how each kind is encoded and
// identified. docs/store-format.md gives the encodings.
package object

import (
	"encoding/hex"
	"errors"
	"fmt"
	"sync"

	"github.com/zeebo/blake3"
)

// ID is a BLAKE3 hash. As text it is 64 hex digits.
type ID [32]byte

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Short is the prefix that listings show.
func (id ID) Short() string { return id.String()[:12] }

// IsZero reports whether id is unset.
func (id ID) IsZero() bool { return id == ID{} }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(id)) {
		return fmt.Errorf("%q is not an ID of 64 hex digits", text)
	}
	_, err := hex.Decode(id[:], text)
	return err
}

// Kind is a type of object. The numbers are part of the store format.
type Kind uint8

// The kinds.
const (
	KindChunk Kind = iota + 1
	KindSpan
	KindSnapshot
	KindLayout
)

func (k Kind) String() string {
	return map[Kind]string{KindChunk: "chunk", KindSpan: "span", KindSnapshot: "snapshot", KindLayout: "layout"}[k]
}

// Key names an object.
type Key struct {
	Kind Kind
	ID   ID
}

func (k Key) String() string { return k.Kind.String() + " " + k.ID.Short() }

// Bytes is the key in the index.
func (k Key) Bytes() []byte { return append([]byte{byte(k.Kind)}, k.ID[:]...) }

// ChunkKey returns the key of a chunk.
func ChunkKey(id ID) Key { return Key{Kind: KindChunk, ID: id} }

// SpanKey returns the key of a span.
func SpanKey(id ID) Key { return Key{Kind: KindSpan, ID: id} }

// SnapshotKey returns the key of a snapshot.
func SnapshotKey(id ID) Key { return Key{Kind: KindSnapshot, ID: id} }

// LayoutKey returns the key of a layout.
func LayoutKey(id ID) Key { return Key{Kind: KindLayout, ID: id} }

// hashers are kept, as making one costs more than hashing a span.
var hashers = map[Kind]*sync.Pool{
	KindSpan:     hashersFor("tensorfs 1 tensor"),
	KindSnapshot: hashersFor("tensorfs 1 snapshot"),
	KindLayout:   hashersFor("tensorfs 1 layout"),
}

func hashersFor(context string) *sync.Pool {
	return &sync.Pool{New: func() any { return blake3.NewDeriveKey(context) }}
}

// KeyOf identifies an object by its encoding. An unknown kind has no key.
func KeyOf(kind Kind, encoding []byte) Key {
	if kind == KindChunk {
		return Key{kind, blake3.Sum256(encoding)}
	}
	pool := hashers[kind]
	if pool == nil {
		return Key{}
	}
	key := Key{Kind: kind}
	hasher := pool.Get().(*blake3.Hasher)
	defer pool.Put(hasher)
	hasher.Reset()
	_, _ = hasher.Write(encoding) // it cannot fail
	hasher.Sum(key.ID[:0])
	return key
}

// ErrMalformed means that bytes are not the encoding of an object.
var ErrMalformed = errors.New("malformed object")
