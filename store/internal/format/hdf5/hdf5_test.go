package hdf5

import (
	"bytes"
	"reflect"
	"strconv"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/modeltest"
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

func FuzzFile(f *testing.F) {
	for _, data := range formattest.Load(f, "testdata") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { formattest.Examine(t, formattest.Dir{"blob": data}, Format) })
}
