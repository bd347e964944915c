package remote_test

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
)

const grace = time.Hour

// bucket is a simulated remote.
type bucket struct {
	remotetest.Bucket
	t *testing.T
}

// newBucket returns a remote that holds nothing.
func newBucket(t *testing.T) bucket {
	b := bucket{remotetest.New(1000), t}
	check(t, b.Write(t.Context(), wire.FormatFile, wire.Format(wire.LatestFormat)))
	return b
}

func (b bucket) through(gate remotetest.Gate) bucket { return bucket{b.Through(gate), b.t} }

// pausing runs meanwhile before the first request with that verb under prefix.
func (b bucket) pausing(verb, prefix string, meanwhile func()) bucket {
	var once sync.Mutex
	b.t.Cleanup(func() { want(b.t, "whether a request has paused", once.TryLock(), false) })
	return b.through(func(v, name string, do func() error) error {
		if v == verb && strings.HasPrefix(name, prefix) && once.TryLock() {
			meanwhile()
		}
		return do()
	})
}

// readOnly refuses to write or delete.
func (b bucket) readOnly() bucket {
	return b.through(func(verb, _ string, do func() error) error {
		if verb == remotetest.Write || verb == remotetest.Delete {
			return fs.ErrPermission
		}
		return do()
	})
}

func (b bucket) sizes(prefix string) map[string]int64 { return must(b.List(b.t.Context(), prefix)) }

func (b bucket) objects(prefix string) []string { return slices.Sorted(maps.Keys(b.sizes(prefix))) }

func (b bucket) size(prefix string) (total int64) {
	for _, size := range b.sizes(prefix) {
		total += size
	}
	return total
}

func (b bucket) largest(prefix string) string {
	sizes := b.sizes(prefix)
	return slices.MaxFunc(b.objects(prefix), func(x, y string) int { return int(sizes[x] - sizes[y]) })
}

// scratch inverts the byte in the middle of an object.
func (b bucket) scratch(name string) { b.scratchAt(name, b.sizes(name)[name]/2) }

func (b bucket) scratchAt(name string, offset int64) {
	data := slices.Clone(must(b.Get(b.t.Context(), name)))
	data[offset] ^= 0xff
	check(b.t, b.Write(b.t.Context(), name, data))
}

func (b bucket) copiesOf(tensor Tensor) int { return len(b.entriesOf(tensor)) }

// entriesOf finds the one chunk of a small tensor in all packs.
func (b bucket) entriesOf(tensor Tensor) (copies []pack.Entry) {
	for _, path := range b.objects(wire.Packs) {
		name, _ := wire.PackAt(path)
		data := string(must(b.Get(b.t.Context(), path)))
		for _, entry := range must(pack.Scan(name, strings.NewReader(data), int64(len(data)))).Entries {
			if entry.Key == object.KeyOf(object.KindChunk, tensor.Data) {
				copies = append(copies, entry)
			}
		}
	}
	return copies
}

func (b bucket) tryGC(ctx context.Context) (store.RemoteCollected, error) {
	return store.GCRemote(ctx, b, store.RemoteGCOptions{Grace: grace})
}

func (b bucket) gc() store.RemoteCollected {
	b.t.Helper()
	result, err := b.tryGC(b.t.Context())
	check(b.t, err)
	return result
}

// collect withdraws, waits and deletes. It needs fake time.
func (b bucket) collect() {
	b.t.Helper()
	b.gc()
	time.Sleep(grace)
	b.gc()
}

func (b bucket) verify(ref string) store.Verified {
	b.t.Helper()
	result, err := store.VerifyRemote(b.t.Context(), b, store.VerifyOptions{Ref: ref})
	check(b.t, err)
	return result
}

func (b bucket) wantSound() {
	b.t.Helper()
	if damage := b.verify("").Damage; len(damage) > 0 {
		b.t.Fatalf("damage: %+v", damage)
	}
}

func (m machine) removeAt(at store.Remote, ref string) []store.Version {
	m.t.Helper()
	removed, err := m.RemoveRemote(m.t.Context(), at, ref, store.RemoveOptions{})
	check(m.t, err)
	return removed
}

// namesAt lists a remote's models, and then its catalogues.
func (m machine) namesAt(at store.Remote) string {
	m.t.Helper()
	models, catalogues, err := m.ListRemote(m.t.Context(), at, "")
	check(m.t, err)
	var names []string
	for _, model := range models {
		names = append(names, model.Name)
	}
	for _, catalogue := range catalogues {
		names = append(names, catalogue.Name)
	}
	return strings.Join(names, " ")
}
