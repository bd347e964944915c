package torch

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/testutil/testenv"
)

const (
	matrix  = " float16[2 3] " + values
	unnamed = "data/0 float16[6] " + values + " is a storage whose tensors could not be read"
)

var float32Type = call("numpy.dtype", text("f4"))

// objects gives what is found in each pickled value, in either kind of file.
var objects = map[string]string{
	whole: "blob" + matrix,
	dict(text("a"), whole+"q\x01", text("tied"), "h\x01"):                                                                           "a" + matrix + "\ntied" + matrix,
	dict(text("a"), dict(text("w"), whole)+"q\x01", text("ema"), "h\x01"):                                                           "a.w" + matrix + "\nema.w" + matrix,
	dict(text("state"), dict(number(7), tuple("N", whole))):                                                                         "state.7.1" + matrix,
	"}q\x01(" + text("self") + "h\x01" + text("w") + whole + "u":                                                                    "w" + matrix,
	call("collections.OrderedDict") + text("w") + whole + "s":                                                                       "w" + matrix,
	call("collections.OrderedDict", tuple(tuple(text("old"), whole))):                                                               "old" + matrix,
	call("torch._utils._rebuild_parameter", whole, "\x88}"):                                                                         "blob" + matrix,
	call("os.system", text("rm -r /nonexistent"), whole):                                                                            "1" + matrix,
	instance("nn.Net", text("_modules"), dict(text("fc"), instance("nn.Linear", text("_parameters"), dict(text("weight"), whole)))): "fc.weight" + matrix,

	call("torch._tensor._rebuild_from_type_v2", global("torch._utils._rebuild_tensor_v2"), global("my.Tensor"),
		tuple(letters, number(0), numbers(2, 3), numbers(3, 1)), "}"): "blob" + matrix,
	call("torch._tensor._rebuild_from_type_v2", global("torch._utils._rebuild_wrapper_subclass"), global("torch.DTensor"),
		tuple(), tuple("N", dict(text("local"), whole))): "local" + matrix + " is part of a DTensor",
	call("torch._utils._rebuild_sparse_tensor", whole): "0" + matrix + " is part of a sparse tensor",

	dict(tuple(), whole, number(0), whole): "#0" + matrix + "\n0" + matrix,
	dict(text("w"), whole, text("a"), call("numpy._core.multiarray._reconstruct")+tuple(number(1), numbers(2), float32Type, "\x89", text("12345678"))+"b"): "w" +
		matrix + "\na float32[2] " + InPickle,
	dict(text("w"), whole, text("a"), call("numpy._core.numeric._frombuffer", text("1234"), float32Type, numbers(1), text("C"))): "w" +
		matrix + "\na float32[1] " + InPickle,

	letters: "blob float16[6] " + values,
	tensor(letters, 3, numbers(1, 3), numbers(9, 1)):                      "blob float16[1 3] ddeeff",
	tensor(letters, 5, numbers(), numbers()):                              "blob float16[] ff",
	tensor(letters, 9, numbers(3, 0), numbers(1, 1)):                      "blob float16[3 0] ",
	tensor(letters, 1, numbers(2), numbers(3)):                            "blob float16[2] bbccddee is a strided view (strides [3])",
	tensor(letters, 0, numbers(4), numbers(0)):                            "blob float16[4] aa is a strided view (strides [0])",
	tensor(letters, 0, numbers(1), numbers(1), dict(text("neg"), "\x88")): "blob float16[1] aa is a conjugated or negated view",

	call("torch._utils._rebuild_tensor_v3", letters, number(1), numbers(2), numbers(1), "\x89}", global("torch.float8_e5m2")): "blob float8_e5m2[2] ab",
	call("torch._utils._rebuild_tensor_v3", letters, number(1), numbers(2), numbers(1), "\x89}", global("torch.new")): "blob new[2] " + values +
		" has a dtype that only PyTorch has (new)",
	tuple(whole, call("torch._utils._rebuild_meta_tensor_no_storage", global("torch.int8"), numbers(4))): "0" + matrix +
		"\n1 int8[4] is a meta tensor, which has no values",
}

func TestObjects(t *testing.T) {
	for value, want := range objects {
		for _, file := range []string{saved(value), legacy(value, text("0"))} {
			if got := describe(t, alone(file)); got != want {
				t.Errorf("%q:\ngot  %s\nwant %s", file, got, want)
			}
		}
	}
}

func TestFiles(t *testing.T) {
	doubling := whole + strings.Repeat("2\x86", 90)
	for name, test := range map[string]struct{ file, want string }{
		"exponential sharing": {saved(doubling), unnamed},
		"barren sharing":      {saved(tuple(")"+strings.Repeat("2\x86", 90), whole)), "1" + matrix},
		"deep nesting":        {saved(whole + strings.Repeat("\x85", 100_000)), unnamed},
		"newer protocol":      {saved("\x80\x06"), "data/0 uint8[12] " + values + " is a storage whose tensors could not be read"},
		"big-endian":          {saved(whole, "byteorder", "big"), "blob" + matrix + " is big-endian"},
		"TorchScript":         {saved(whole, "constants.pkl", pickled(tuple(whole)), "constants/0", values), "blob" + matrix + "\nconstants.0" + matrix},
		"zipped again":        {zipped(zip.FileHeader{}, "data/0", values, "data.pkl", pickled(whole)), "blob" + matrix},
		"deflated": {
			zipped(zip.FileHeader{Method: zip.Deflate}, "data.pkl", pickled(whole), "data/0", values),
			"blob float16[2 3] is compressed in its zip archive",
		},
		"freed storage": {
			zipped(aligned, "data.pkl", pickled(tensor(stored("HalfStorage", "0", 0), 0, numbers(2), numbers(1))), "data/0", ""),
			"blob float16[2] was saved after its storage was freed",
		},
		"legacy, unknown storage": {
			legacy(tuple(whole, tensor(stored("NewStorage", "1", 2), 0, numbers(2), numbers(1))), text("0"), text("1")),
			"0" + matrix + "\n1 NewStorage[2] lies behind a storage of an unknown type",
		},
		"legacy, newer version": {legacyMagic + pickled(number(1002)), ""},
		"other pickle":          {pickled(dict(text("a"), number(1))), ""},
		"other zip":             {zipped(zip.FileHeader{}, "data.pkl", "no pickle", "data/0", values, "version", "3"), ""},
		"other zip, cut":        {zipped(zip.FileHeader{}, "data.pkl", pickled("N"))[:60], ""},
		"no tensors":            {zipped(aligned, "data.pkl", pickled("}")), ""},
	} {
		if got := describe(t, alone(test.file)); got != test.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, test.want)
		}
	}
}

func TestOnlyFlatBuffersAreSplit(t *testing.T) {
	slice := func(offset, length int) string { return tensor(letters, offset, numbers(length), numbers(1)) }
	for value, want := range map[string]string{
		slice(0, 4):                                  "[12]",
		tuple(slice(0, 1), slice(5, 1)):              "[12]",
		tuple(whole, slice(0, 2), slice(2, 4)):       "[12]",
		tuple(slice(3, 3), slice(0, 2), slice(3, 3)): "[4 6]",
	} {
		var sizes []int64
		for _, region := range formattest.Examine(t, alone(saved(value)), Format).Parts["blob"].Regions {
			sizes = append(sizes, region.Size)
		}
		if fmt.Sprint(sizes) != want {
			t.Errorf("%q has regions of %v bytes, want %s", value, sizes, want)
		}
	}
}

func TestDamage(t *testing.T) {
	for cause, file := range map[string]string{
		"malformed pickle (unknown opcode":       saved("\xff"),
		"truncated (within a pickle)":            saved("X\xff\x00\x00\x00"),
		`lacks a storage that its pickle names`:  saved(stored("HalfStorage", "1", 6)),
		`has 12 bytes in storage "data/0"`:       saved(stored("HalfStorage", "0", 7)),
		"past the end of its storage":            saved(tensor(letters, 1, numbers(6), numbers(1))),
		`tensor, "blob", that runs past the end`: saved(tensor(letters, 0, numbers(1<<40), numbers(1<<40))),
		"lacks 1 of the storages":                legacy(whole),
		"has 6 elements in storage":              legacy(stored("HalfStorage", "0", 5), text("0")),
		"impossible length":                      legacy(stored("HalfStorage", "0", 1<<62), text("0")),
	} {
		if got := describe(t, alone(file)); !strings.Contains(got, cause) {
			t.Errorf("got %q, want %q", got, cause)
		}
	}
}

func TestEveryCutIsTruncation(t *testing.T) {
	const firstHeaderSize = 50
	for file, shortest := range map[string]int{saved(whole): firstHeaderSize, legacy(whole, text("0")): len(legacyMagic), metadata(2): 64} {
		for size := shortest; size < len(file); size++ {
			if got := describe(t, alone(file[:size])); !strings.Contains(got, "is truncated") {
				t.Fatalf("%q gave %q", file[:size], got)
			}
		}
	}
}

func TestDistributed(t *testing.T) {
	item := saved(whole)
	n := len(item)
	const shard = matrix + " is one shard of a tensor of shape [4 3]"
	for _, test := range []struct{ metadata, data, want string }{
		{metadata(2, listed(0, "data", 0, n)), item, "w" + matrix},
		{metadata(4, listed(2, "data", n, n), listed(0, "data", 0, n)), item + item, "w[0:2,0:3]" + shard + "\nw[2:4,0:3]" + shard},
		{metadata(2, listed(0, "data", 0, 4)), "zstd", "w unknown[2 3] zstd is compressed or encoded by an extension"},
		{metadata(2, listed(0, "data", 0, 4)), "\x02\x00\x00\x00\x00\x00\x00\x00{}", ""},
		{metadata(2, listed(0, "data", 0, n), listed(0, "gone", 0, n)), "", "data is truncated"},
		{metadata(2, listed(0, "gone", 0, n)), "", "gone is missing"},
		{metadata(2, listed(0, "../data", 0, n)), item, "outside its directory"},
		{metadata(2, listed(0, "data", -1, n)), item, "impossible place"},
		{metadata(2, listed(0, "data", 0, n), listed(0, "data", 0, n)), item, "overlap"},
		{metadata(2, listed(0, "data", 0, n-1)), item, "zip directory"},
	} {
		got := describe(t, formattest.Dir{".metadata": []byte(test.metadata), "data": []byte(test.data)})
		if !strings.Contains(got, test.want) || test.want == "" && got != "" {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestCutItemsWithoutMetadata(t *testing.T) {
	item := saved(whole)
	for size := len("PK\x03\x04"); size < len(item); size++ {
		if got := describe(t, alone(item+item[:size])); !strings.Contains(got, "is truncated") {
			t.Fatalf("%d bytes of the second item gave %q", size, got)
		}
	}
}

func TestPlacement(t *testing.T) {
	file := saved(tuple(whole, strings.Replace(whole, text("cpu"), text("cuda:1"), 1)))
	tensors := formattest.Examine(t, alone(file), Format).Parts["blob"].Tensors
	if tensors[0].Placement != "" || tensors[1].Placement != "cuda:1" {
		t.Errorf("got %+v", tensors)
	}
}

var errDisk = errors.New("disk failed")

// failingFile fails every read after the first few.
type failingFile struct {
	format.File
	reads int
}

func (f *failingFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.reads--; f.reads < 0 {
		return 0, errDisk
	}
	return f.File.ReadAt(p, offset)
}

func TestReadErrorsAreNotDamage(t *testing.T) {
	for _, file := range []string{saved(whole, "byteorder", "little"), legacy(whole, text("0"))} {
		for reads := 0; ; reads++ {
			f := &failingFile{struct {
				*strings.Reader
				io.Closer
			}{Reader: strings.NewReader(file)}, reads}
			_, err := Format.Parse(nil, "blob", f)
			if f.reads >= 0 {
				break
			} else if !errors.Is(err, errDisk) {
				t.Fatalf("failing read %d gave %v", reads, err)
			}
		}
	}
}

func TestSamples(t *testing.T) {
	dir := formattest.Load(t, testenv.Sample(t, "containers"))
	dir["bare.distcp"] = dir["dcp/__0_0.distcp"]
	report := formattest.Examine(t, dir, Format)
	if len(report.Parts) != 5 || report.Damage != nil {
		t.Fatalf("got %+v", report)
	}
	for path, name := range map[string]string{"zip.pt": "w", "legacy.pt": "w", "dcp/__0_0.distcp": "w", "bare.distcp": "item0"} {
		part := report.Parts[path]
		w := part.Tensors[0]
		if w.Name != name || !slices.Equal(w.Shape, []int64{48, 64}) || !bytes.Equal(dir[path][w.Offset:][:w.Size], dir["ext.onnx.data"]) ||
			part.Regions[0] != (format.Region{Offset: w.Offset, Size: w.Size, DType: format.Float32}) {
			t.Errorf("%s holds %+v", path, part)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add([]byte(saved(whole, "byteorder", "little")))
	f.Add([]byte(zipped(zip.FileHeader{Method: zip.Deflate}, "data.pkl", pickled(whole), "data/0", values)))
	f.Add([]byte(legacy(whole, text("0"))))
	f.Add([]byte(metadata(4, listed(2, "data", 0, len(saved(whole))))))
	item := []byte(saved(whole))
	f.Fuzz(func(t *testing.T, data []byte) {
		formattest.Examine(t, formattest.Dir{"blob": data, "data": item}, Format)
	})
}

// FuzzObject keeps the file around a pickle sound, so that every change reaches the names and views.
func FuzzObject(f *testing.F) {
	for value := range objects {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		formattest.Examine(t, formattest.Dir{"zip": []byte(saved(value)), "legacy": []byte(legacy(value, text("0")))}, Format)
	})
}
