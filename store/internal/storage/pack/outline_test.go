package pack

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"tensorfs/store/internal/storage/object"
)

func TestAnOutlineHasEveryHeaderAndWhatItKeeps(t *testing.T) {
	random, outlined := rand.New(rand.NewPCG(1, 1)), 0
	for range 200 {
		var data []byte
		for i := range 1 + random.IntN(12) {
			payload := bytes.Repeat([]byte{byte(1 + i)}, random.IntN(2000))
			header := Header{Key: object.Key{Kind: object.KindChunk, ID: object.ID{byte(random.IntN(4))}}}
			data = slices.Concat(data, header.encode(Name{}, int64(len(data)), len(payload)), payload)
		}
		keep := func(entry Entry) bool { return entry.Key.ID[0] == 0 }
		encoded, err := EncodeOutline(Name{}, bytes.NewReader(data), int64(len(data)), keep)
		if err != nil {
			t.Fatal(err)
		} else if encoded == nil {
			continue
		}
		outlined++
		outline, err := DecodeOutline(Name{}, encoded)
		if err != nil {
			t.Fatal(err)
		}
		whole, want := scan(t, data), bytes.Clone(data)
		for _, entry := range whole.Entries {
			at := entry.Location
			if !keep(entry) {
				clear(want[at.Offset:][:at.Length])
			}
			if at.Length > 0 && outline.Has(at) != keep(entry) {
				t.Fatalf("Has is wrong about %+v", entry)
			}
		}
		if got, err := Scan(Name{}, outline, outline.Size); err != nil || !reflect.DeepEqual(got, whole) {
			t.Fatalf("a scan gives %+v, and that of the pack %+v (error: %v)", got, whole, err)
		}
		for range 20 {
			offset, got := random.IntN(len(want)), bytes.Repeat([]byte{0xff}, random.IntN(3000))
			n, err := outline.ReadAt(got, int64(offset))
			if !bytes.Equal(got[:n], want[offset:min(offset+len(got), len(want))]) || (n < len(got)) != errors.Is(err, io.EOF) {
				t.Fatalf("a read of %d bytes at %d differs (error: %v)", len(got), offset, err)
			}
		}
	}
	if outlined < 100 {
		t.Errorf("only %d packs have had an outline", outlined)
	}
}

func sampleOutline(t testing.TB) []byte {
	data := sample(Name{}, make([]byte, 1000))
	encoded, err := EncodeOutline(Name{}, bytes.NewReader(data), int64(len(data)), func(Entry) bool { return false })
	if encoded == nil {
		t.Fatalf("there is no outline (error: %v)", err)
	}
	return encoded
}

func TestAPackWithADamagedHeaderHasNoOutline(t *testing.T) {
	data := sample(Name{}, make([]byte, 1000))
	data[10] ^= 1
	if encoded, err := EncodeOutline(Name{}, bytes.NewReader(data), int64(len(data)), func(Entry) bool { return false }); encoded != nil || err != nil {
		t.Errorf("it has one of %d bytes (error: %v)", len(encoded), err)
	}
}

func TestAnyChangeToAnOutlinesTableOrHeadersIsNoticed(t *testing.T) {
	isNoticed := func(name Name, data []byte) bool {
		outline, err := DecodeOutline(name, data)
		if err != nil {
			return errors.Is(err, ErrBadOutline)
		}
		contents, err := Scan(name, outline, outline.Size)
		return err == nil && contents.Stray > 0
	}
	if isNoticed(Name{}, sampleOutline(t)) || !isNoticed(Name{1}, sampleOutline(t)) {
		t.Error("an outline must pass for its own pack, and for no other")
	}
	for i := range sampleOutline(t) {
		data := sampleOutline(t)
		if data[i] ^= 0x80; !isNoticed(Name{}, data) || !isNoticed(Name{}, sampleOutline(t)[:i]) {
			t.Errorf("a change or a cut at %d passes", i)
		}
	}
}

func FuzzDecodeOutline(f *testing.F) {
	f.Add(sampleOutline(f), uint16(0))
	f.Add([]byte(outlineMagic+"\x10\x00\x00\x00\x02\x00\x00\x00"+"\x08\x00\x00\x00\x02\x00\x00\x00\xff\x00\x00\x00\x02\x00\x00\x00"+"sum.abcd"), uint16(7))
	f.Fuzz(func(t *testing.T, data []byte, offset uint16) {
		// The checksum would keep the fuzzer from all that follows it.
		if data = bytes.Clone(data); len(data) >= 12 {
			if end := 12 + 8*int(le.Uint32(data[8:])); end+4 <= len(data) {
				le.PutUint32(data[end:], outlineSum(Name{}, data[:end]))
			}
		}
		outline, err := DecodeOutline(Name{}, data)
		if err != nil {
			return
		}
		if n, _ := outline.ReadAt(make([]byte, 300), int64(offset)); int64(n) != min(300, max(outline.Size-int64(offset), 0)) {
			t.Fatalf("a read at %d of %d gives %d bytes", offset, outline.Size, n)
		}
		outline.Has(Location{Offset: int64(offset), Length: 9})
	})
}
