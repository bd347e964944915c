package object

import (
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
)

var (
	abc            = KeyOf(KindChunk, []byte("abc")).ID
	sampleSpan     = Span{{abc, 3}}
	sampleSnapshot = Snapshot{
		{Path: "d", Type: Directory},
		{Path: "d/run", Type: Executable, ID: abc, Size: 3},
		{Path: "l", Type: Link, Target: "d"},
		{Path: "w", Type: File, ID: abc, Size: 3},
	}
	samplePiece  = Piece{KeyOf(KindSpan, sampleSpan.Encode()).ID, 3}
	sampleLayout = &Layout{Snapshot: KeyOf(KindSnapshot, sampleSnapshot.Encode()).ID, Files: []FileLayout{
		{[]Piece{samplePiece}, "", []format.Tensor{}},
		{[]Piece{samplePiece}, "f", []format.Tensor{{Name: "t", DType: "U8", Shape: []int64{300}, Offset: 1, Size: 2, Note: "n", Placement: "p", Pinned: true}}},
	}}
)

// These never change: stores and remotes agree on them.
func TestGoldenIDs(t *testing.T) {
	const (
		chunk    = "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85"
		tensor   = "b728de2936fd86e0c61a623cf397ed9c19b2fcef3673d59cbe349621f44024cc"
		snapshot = "0b270118c2ffc6a93cd14cd14987d624ad7ccb74b2e2f09b9f292fadfaea834b"
		layout   = "3a419e91adfe4f8f798ac4a7bb3738ebae15e584f7b30a18a6af3239bb50c6b9"
	)
	for _, c := range []struct {
		kind     Kind
		encoding []byte
		want, id string
	}{
		{KindChunk, []byte("abc"), "616263", chunk},
		{KindSpan, sampleSpan.Encode(), "01" + chunk + "03", tensor},
		{KindSnapshot, sampleSnapshot.Encode(), "04 016402 05642f72756e01" + chunk + "03 016c030164 017700" + chunk + "03", snapshot},
		{KindLayout, sampleLayout.Encode(), snapshot + "02 01" + tensor + "03 00 00 01" + tensor + "03 0166 01 0174 025538 01ac02 01 02 00 016e 0170 01", layout},
	} {
		if got := hex.EncodeToString(c.encoding); got != strings.ReplaceAll(c.want, " ", "") {
			t.Errorf("the %v is encoded as %s", c.kind, got)
		}
		if got := KeyOf(c.kind, c.encoding).ID.String(); got != c.id {
			t.Errorf("the %v has the ID %s", c.kind, got)
		}
	}
}

func checkDecoder[T any](t *testing.T, value T, encoding []byte, decode func([]byte) (T, error)) {
	t.Helper()
	if got, err := decode(encoding); err != nil || !reflect.DeepEqual(got, value) {
		t.Errorf("%+v decodes to %+v (error: %v)", value, got, err)
	}
	for size := range len(encoding) + 2 {
		if _, err := decode(append(encoding, 1)[:size]); size != len(encoding) && !errors.Is(err, ErrMalformed) {
			t.Errorf("%d bytes of %+v give %v", size, value, err)
		}
	}
}

func TestDecoders(t *testing.T) {
	checkDecoder(t, sampleSpan, sampleSpan.Encode(), DecodeSpan)
	checkDecoder(t, sampleSnapshot, sampleSnapshot.Encode(), DecodeSnapshot)
	checkDecoder(t, sampleLayout, sampleLayout.Encode(), DecodeLayout)
}

func TestAPrivateLayoutEndsInWhatItKeeps(t *testing.T) {
	private := *sampleLayout
	private.Private, private.Keeps = true, []Key{SpanKey(abc), LayoutKey(abc)}
	want := hex.EncodeToString(sampleLayout.Encode()) + "02" + "02" + abc.String() + "04" + abc.String()
	if got := hex.EncodeToString(private.Encode()); got != want {
		t.Errorf("it is encoded as %s", got)
	}
	if got, err := DecodeLayout(private.Encode()); err != nil || !reflect.DeepEqual(got, &private) {
		t.Errorf("it decodes to %+v (error: %v)", got, err)
	}
	private.Keeps = []Key{ChunkKey(abc)}
	if _, err := DecodeLayout(private.Encode()); !errors.Is(err, ErrMalformed) {
		t.Errorf("one that keeps a chunk gives %v", err)
	}
}

func TestSnapshotsThatCouldEscapeAreMalformed(t *testing.T) {
	for _, snapshot := range []Snapshot{
		{{Path: ".."}}, {{Path: "/etc"}}, {{Path: ""}}, {{Path: "a\x00b"}}, {{Path: "a/b"}}, {{Path: "a", Type: Link + 1}},
		{{Path: "b"}, {Path: "a"}},
		{{Path: "a", Type: Link, Target: "/"}, {Path: "a/b"}},
		{{Path: "a", Type: Link, Target: "/"}, {Path: "a", Type: Directory}},
	} {
		if _, err := DecodeSnapshot(snapshot.Encode()); !errors.Is(err, ErrMalformed) {
			t.Errorf("%+v gives %v", snapshot, err)
		}
	}
}

func TestImpossibleSizesAreMalformed(t *testing.T) {
	for _, size := range []int64{-1, 0, ChunkSize + 1} {
		if _, err := DecodeSpan(Span{{abc, size}}.Encode()); !errors.Is(err, ErrMalformed) {
			t.Errorf("a chunk of %d bytes gives %v", size, err)
		}
	}
	for _, file := range []FileLayout{
		{Spans: []Piece{{abc, math.MaxInt64}, {abc, 1}}},
		{Spans: []Piece{{abc, 3}}, Tensors: []format.Tensor{{Offset: 2, Size: 2}}},
	} {
		if _, err := DecodeLayout((&Layout{Files: []FileLayout{file}}).Encode()); !errors.Is(err, ErrMalformed) {
			t.Errorf("%+v gives %v", file, err)
		}
	}
}

func checkStable[T interface{ Encode() []byte }](t *testing.T, data []byte, decode func([]byte) (T, error)) {
	if value, err := decode(data); err == nil {
		if again, err := decode(value.Encode()); err != nil || !reflect.DeepEqual(again, value) {
			t.Errorf("%+v comes back as %+v (error: %v)", value, again, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sampleSpan.Encode())
	f.Add(sampleSnapshot.Encode())
	f.Add(sampleLayout.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		checkStable(t, data, DecodeSpan)
		checkStable(t, data, DecodeSnapshot)
		checkStable(t, data, DecodeLayout)
	})
}
