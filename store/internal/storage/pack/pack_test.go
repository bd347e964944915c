package pack

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"reflect"
	"slices"
	"sync"
	"testing"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
)

var sampleHeaders = []Header{
	{Key: object.Key{Kind: object.KindChunk, ID: object.ID{1}}},
	{Key: object.Key{Kind: object.KindChunk, ID: object.ID{2}}, Delta: Delta{Base: object.ID{1}, Depth: 1}},
	{Key: object.Key{Kind: object.KindSpan, ID: object.ID{3}}, Sketch: []uint64{7, 8}},
}

func sample(name Name, payload []byte) (data []byte) {
	for _, header := range sampleHeaders {
		data = slices.Concat(data, header.encode(name, int64(len(data)), len(payload)), payload)
	}
	return data
}

func scan(t *testing.T, data []byte) Contents {
	t.Helper()
	contents, err := Scan(Name{}, bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	return contents
}

func TestHeaderEncoding(t *testing.T) {
	const want = "89544653010200000000000000000000000000000000000000000000000000000000000000050000002001" +
		"01000000000000000000000000000000000000000000000000000000000000000700000000000000d0e4e8bc"
	header := Header{object.Key{Kind: object.KindChunk, ID: object.ID{2}}, Delta{Base: object.ID{1}, Depth: 1}, []uint64{7}}
	if got := hex.EncodeToString(header.encode(Name{9}, 100, 5)); got != want {
		t.Errorf("the header is %s", got)
	}
}

func TestWriter(t *testing.T) {
	d := &disk.Disk{Root: t.TempDir()}
	if err := errors.Join(d.Mkdir(Dir), d.Mkdir("staging")); err != nil {
		t.Fatal(err)
	}
	w := NewWriter(d, "staging")
	defer w.Close()
	var written []Entry
	for i, payload := range [][]byte{[]byte("first"), make([]byte, TargetSize), []byte("in a second pack")} {
		location, size, err := w.Add(sampleHeaders[i], payload)
		if written = append(written, Entry{sampleHeaders[i], location}); err != nil || size != written[i].Size() {
			t.Fatalf("entry %d takes %d bytes, not %d (error: %v)", i, size, written[i].Size(), err)
		}
	}
	if names, err := List(d); len(names) > 0 || err != nil {
		t.Fatalf("before Publish there are packs %v (error: %v)", names, err)
	}
	if err := errors.Join(w.Publish(), os.WriteFile(d.Path(Dir+"/notes.txt"), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if names, err := List(d); len(names) != 2 {
		t.Fatalf("there are packs %v (error: %v)", names, err)
	}
	for _, want := range [][]Entry{written[:2], written[2:]} {
		if got, err := Read(d, want[0].Location.Pack); !reflect.DeepEqual(got.Entries, want) || got.Stray != 0 {
			t.Errorf("a pack holds %+v (error: %v), want %+v", got, err, want)
		}
	}
}

func TestObjectsAddedAtOnceLieWhereTheyAreSaidTo(t *testing.T) {
	d := &disk.Disk{Root: t.TempDir()}
	if err := d.Mkdir("staging"); err != nil {
		t.Fatal(err)
	}
	w := NewWriter(d, "staging")
	defer w.Close()
	var adders sync.WaitGroup
	for adder := range 4 {
		adders.Go(func() {
			for i := range 250 { // in all, more than a pack
				payload := bytes.Repeat([]byte{byte(adder), byte(i)}, []int{20, 6000, 40_000, maxUnwritten}[(adder+i)%4])
				at, _, err := w.Add(sampleHeaders[0], payload)
				if err == nil && i%3 == 0 {
					err = errors.Join(w.Flush(), compareStaged(d, w, at, payload))
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	adders.Wait()
	if err := w.Seal(); err != nil {
		t.Fatal(err)
	}
	entries := 0
	for _, name := range w.Staged() {
		data, _ := os.ReadFile(d.Path(w.StagedPath(name)))
		contents, err := Scan(name, bytes.NewReader(data), int64(len(data)))
		if entries += len(contents.Entries); err != nil || contents.Stray > 0 {
			t.Errorf("a pack has %d stray bytes (error: %v)", contents.Stray, err)
		}
		var want parity.Encoder
		want.Add(data)
		if got, err := os.ReadFile(d.Path(w.stagedParityPath(name))); !bytes.Equal(got, want.Blocks(name)) {
			t.Errorf("a pack has the wrong parity (error: %v)", err)
		}
	}
	if entries != 1000 || len(w.Staged()) != 3 {
		t.Errorf("%d packs have %d entries", len(w.Staged()), entries)
	}
}

func compareStaged(d *disk.Disk, w *Writer, at Location, want []byte) error {
	file, err := d.Open(w.StagedPath(at.Pack))
	if err != nil {
		return err
	}
	defer file.Close()
	got := make([]byte, at.Length)
	if _, err := file.ReadAt(got, at.Offset); err != nil || bytes.Equal(got, want) {
		return err
	}
	return errors.New("an object reads back as other bytes")
}

func TestDamageCostsOneEntryAtMost(t *testing.T) {
	// The payload is itself a pack, whose entries must never be taken for ours.
	data := sample(Name{}, sample(Name{}, []byte("x")))
	sound := scan(t, data).Entries
	for offset := range data {
		want := slices.DeleteFunc(slices.Clone(sound), func(e Entry) bool {
			return int64(offset) < e.Location.Offset && int64(offset) >= e.Location.Offset+e.Location.Length-e.Size()
		})
		for bit := range 8 {
			data[offset] ^= 1 << bit
			if got := scan(t, data); !reflect.DeepEqual(got.Entries, want) || (got.Stray > 0) != (len(want) < len(sound)) {
				t.Fatalf("with bit %d of byte %d flipped, the pack holds %+v", bit, offset, got)
			}
			for _, entry := range sound {
				intact := slices.ContainsFunc(want, func(e Entry) bool { return e.Key == entry.Key })
				if describes(data, entry) != intact {
					t.Fatalf("with bit %d of byte %d flipped, EntryAt is wrong about %v", bit, offset, entry.Key)
				}
			}
			data[offset] ^= 1 << bit
		}
		want = slices.DeleteFunc(slices.Clone(sound), func(e Entry) bool { return e.Location.Offset+e.Location.Length > int64(offset) })
		if got := scan(t, data[:offset]).Entries; len(got) != len(want) {
			t.Fatalf("cut at %d, the pack holds %+v", offset, got)
		}
	}
}

func FuzzScan(f *testing.F) {
	f.Add(sample(Name{}, []byte("payload")))
	f.Add(bytes.Repeat([]byte(magic), 100))
	f.Fuzz(func(t *testing.T, data []byte) {
		contents := scan(t, data)
		accounted := contents.Stray
		for _, entry := range contents.Entries {
			accounted += entry.Size()
			if DecodeLocation(entry.Location.Encode()) != entry.Location || !describes(data, entry) {
				t.Errorf("%+v cannot be found again", entry)
			}
		}
		if accounted != int64(len(data)) {
			t.Errorf("%+v accounts for %d bytes", contents, accounted)
		}
	})
}

func describes(data []byte, entry Entry) bool {
	found, err := EntryAt(bytes.NewReader(data), entry.Location)
	return err == nil && found.Key == entry.Key
}
