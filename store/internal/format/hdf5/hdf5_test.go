package hdf5

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/testutil/modeltest"
)

// The files of testdata were made with h5py 3.16:
//
//	for libver in "earliest", "latest":
//	    with h5py.File(f"{libver}.h5", "w", libver=libver) as file:
//	        for i in range(9):
//	            file[f"g/{i}"] = np.full((2, 3), i, "f4")
func TestDatasetsAreFoundInBothGenerations(t *testing.T) {
	dir := formattest.Load(t, "testdata")
	report := formattest.Examine(t, dir, Format)
	for name, data := range dir {
		found := map[string]format.Tensor{}
		for _, tensor := range report.Parts[name].Tensors {
			found[tensor.Name] = tensor
		}
		for i := range 9 {
			v, got := float32(i), found["g/"+strconv.Itoa(i)]
			want := modeltest.Floats("", v, v, v, v, v, v).Data
			if got.DType != format.Float32 || !reflect.DeepEqual(got.Shape, []int64{2, 3}) || !bytes.Equal(data[got.Offset:][:got.Size], want) {
				t.Errorf("%s has %+v for dataset %d", name, got, i)
			}
		}
		if cut := formattest.Examine(t, formattest.Dir{name: data[:len(data)-1]}, Format); len(cut.Damage) != 1 {
			t.Errorf("%s passes when cut", name)
		}
	}
}

var little = binary.LittleEndian

func framed(kind byte, body ...byte) []byte {
	return slices.Concat(little.AppendUint16([]byte{kind}, uint16(len(body))), []byte{0}, body)
}

func objectHeader(messages []byte) []byte {
	return append(little.AppendUint32([]byte("OHDR\x02\x02"), uint32(len(messages))), messages...)
}

// tensorsOf reads a file whose root has one object, with a name of some length and the given messages.
func tensorsOf(t *testing.T, nameLength int, messages ...[]byte) []format.Tensor {
	const objectAddress = 44 // just after the superblock
	object := objectHeader(slices.Concat(messages...))
	link := append(little.AppendUint16([]byte{1, 1}, uint16(nameLength)), bytes.Repeat([]byte("n"), nameLength)...)
	root := objectHeader(framed(linkMessage, little.AppendUint64(link, objectAddress)...))
	superblock := append([]byte(signature+"\x02\x08\x08\x00"), make([]byte, 24)...)
	superblock = little.AppendUint64(superblock, uint64(objectAddress+len(object)))
	return formattest.Examine(t, formattest.Dir{"f": slices.Concat(superblock, object, root)}, Format).Parts["f"].Tensors
}

func TestTheNamesOfExternalLinksAreBounded(t *testing.T) {
	const hasType, external = 0x08, 64
	link := framed(linkMessage, 1, hasType, external, 1, 'x')
	for links, want := range map[int]int{2: 2, 2000: 0} {
		if got := len(tensorsOf(t, 10_000, bytes.Repeat(link, links))); got != want {
			t.Errorf("%d links give %d tensors", links, got)
		}
	}
}

func TestAShapeIsBounded(t *testing.T) {
	const simple, null, chunked = 1, 2, 2
	space := func(kind byte) []byte {
		return framed(dataspaceMessage, append([]byte{2, format.MaxRank, 0, kind}, make([]byte, 8*format.MaxRank)...)...)
	}
	layout := framed(layoutMessage, 3, chunked)
	if got := tensorsOf(t, 1, space(simple), layout); len(got) != 1 || len(got[0].Shape) != format.MaxRank {
		t.Errorf("one dataspace gives %+v", got)
	}
	for _, spaces := range [][]byte{bytes.Repeat(space(simple), 2), space(null)} {
		if got := tensorsOf(t, 1, spaces, layout); len(got) > 0 {
			t.Errorf("the rank is %d", len(got[0].Shape))
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, data := range formattest.Load(f, "testdata") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { formattest.Examine(t, formattest.Dir{"blob": data}, Format) })
}
