package remote_test

import (
	"bytes"
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/testenv"
	"tensorfs/store/remote"
)

const mebibyte = 1 << 20

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantText(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("want %q in: %s", phrase, text)
		}
	}
}

func textOf[T any](_ T, err error) string {
	if err == nil {
		return "no error"
	}
	return err.Error()
}

var inFakeTime = testenv.InFakeTime

// place is a remote in a directory that counts its requests, and fails those that it is told to.
type place struct {
	*remote.Bucket
	dir string
	// before, if set, sees each request: "list", "read" or "write", and the object.
	before        atomic.Pointer[func(verb, name string) error]
	lists, reads  atomic.Int64
	read, written atomic.Int64
}

func newPlace(t testing.TB) *place {
	dir := filepath.Join(t.TempDir(), "remote")
	return &place{Bucket: must(remote.Open(t.Context(), "file://"+dir)), dir: dir}
}

func (p *place) intercept(before func(verb, name string) error) { p.before.Store(&before) }

func (p *place) admit(verb, name string) error {
	if before := p.before.Load(); before != nil && *before != nil {
		return (*before)(verb, name)
	}
	return nil
}

func (p *place) Scan(ctx context.Context, prefix string, visit func(string, int64, time.Time)) error {
	if err := p.admit("list", prefix); err != nil {
		return err
	}
	p.lists.Add(1)
	return p.Bucket.Scan(ctx, prefix, visit)
}

func (p *place) ReadAt(ctx context.Context, name string, data []byte, offset int64) error {
	if err := p.admit("read", name); err != nil {
		return err
	}
	p.reads.Add(1)
	p.read.Add(int64(len(data)))
	return p.Bucket.ReadAt(ctx, name, data, offset)
}

func (p *place) Write(ctx context.Context, name string, data []byte) error {
	if err := p.admit("write", name); err != nil {
		return err
	}
	p.written.Add(int64(len(data)))
	return p.Bucket.Write(ctx, name, data)
}

func glob(elements ...string) []string { return must(filepath.Glob(filepath.Join(elements...))) }

func sizeOf(paths ...string) (size int64) {
	for _, path := range paths {
		size += must(os.Stat(path)).Size()
	}
	return size
}

func largest(paths []string) string {
	return slices.MaxFunc(paths, func(a, b string) int { return int(sizeOf(a) - sizeOf(b)) })
}

// scratch inverts the byte in the middle of a file.
func scratch(t testing.TB, path string) {
	data := must(os.ReadFile(path))
	data[len(data)/2] ^= 0xff
	check(t, os.Chmod(path, 0o600))
	check(t, os.WriteFile(path, data, 0o600))
}

// machine is a store under test.
type machine struct {
	*store.Store
	t *testing.T
}

func newMachine(t *testing.T) machine {
	s := must(store.Open(filepath.Join(t.TempDir(), "store")))
	t.Cleanup(func() { check(t, s.Close()) })
	return machine{s, t}
}

func model(tensors ...Tensor) Files {
	return Files{"model.safetensors": Safetensors(tensors...), "config.json": []byte("{}")}
}

func note(text string) Files { return Files{"note": []byte(text)} }

func (m machine) add(name string, files Files) store.ID {
	m.t.Helper()
	_, err := m.Add(m.t.Context(), files.Write(m.t), store.AddOptions{Name: name})
	check(m.t, err)
	return m.current(name)
}

func (m machine) current(name string) store.ID { return must(m.Resolve(name)).Snapshot }

// set gives an item a value, and a tree that has the same text.
func (m machine) set(kind, key, value string) {
	m.t.Helper()
	batch := must(m.Begin())
	defer batch.Close()
	item := store.Item{Kind: kind, Key: key, Value: []byte(value), Layouts: []store.ID{must(batch.AddTree(m.t.Context(), note(value).Write(m.t))).Layout}}
	check(m.t, batch.Commit(func() (store.Edit, error) { return store.Edit{Set: []store.Item{item}}, nil }))
}

func (m machine) wantItem(kind, key, value string) {
	m.t.Helper()
	item, err := m.Item(kind, key)
	check(m.t, err)
	want(m.t, key, string(item.Value), value)
	want(m.t, key+"'s tree", string(must(m.readTree(item.Layouts[0]))["note"]), value)
}

func (m machine) tryPush(to store.Remote, names ...string) (store.Transferred, error) {
	return m.Push(m.t.Context(), to, store.TransferOptions{Names: names})
}

func (m machine) tryPull(from store.Remote, names ...string) (store.Transferred, error) {
	return m.Pull(m.t.Context(), from, store.TransferOptions{Names: names})
}

func (m machine) complete(result store.Transferred, err error) store.Transferred {
	m.t.Helper()
	if err != nil || len(result.Problems) > 0 {
		m.t.Fatal(err, result.Problems)
	}
	return result
}

func (m machine) push(to store.Remote, names ...string) store.Transferred {
	m.t.Helper()
	return m.complete(m.tryPush(to, names...))
}

func (m machine) pull(from store.Remote, names ...string) store.Transferred {
	m.t.Helper()
	return m.complete(m.tryPull(from, names...))
}

// restored returns a new store that has pulled everything, and verifies.
func restored(t *testing.T, from store.Remote) machine {
	t.Helper()
	m := newMachine(t)
	m.pull(from)
	m.wantSound()
	return m
}

func (m machine) readTree(layout store.ID) (Files, error) {
	tree, err := m.Tree(layout)
	if err != nil {
		return nil, err
	}
	files := Files{}
	for _, entry := range tree.Entries() {
		file := must(tree.Open(entry.Path))
		files[entry.Path], err = io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
		if _ = file.Close(); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (m machine) read(ref string) (Files, error) {
	version, err := m.Resolve(ref)
	if err != nil {
		return nil, err
	}
	return m.readTree(version.Layout)
}

func (m machine) wantFiles(ref string, files Files) {
	m.t.Helper()
	if got, err := m.read(ref); err != nil || !maps.EqualFunc(got, files, bytes.Equal) {
		m.t.Fatalf("%s differs (%v)", ref, err)
	}
}

func (m machine) wantSound() {
	m.t.Helper()
	if result := must(m.Verify(m.t.Context(), store.VerifyOptions{})); len(result.Damage) > 0 {
		m.t.Fatalf("damage: %+v", result.Damage)
	}
}

// histories lists every version of every name.
func (m machine) histories() string {
	var refs []string
	for model, err := range m.Models("") {
		for _, version := range must(model, err).Versions {
			refs = append(refs, version.Ref())
		}
	}
	return strings.Join(refs, " ")
}
