package torch

import (
	"errors"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
)

func blob(s string) string { return "B" + formattest.Uint32s(len(s)) + s }

// oldText is a string of Python 2.
func oldText(s string) string { return "T" + blob(s)[1:] }

func dtype(order, code string) string {
	return call("numpy.dtype", text(code)) + tuple(number(3), text(order)) + "b"
}

var half = dtype("<", "f2")

func arrayState(shape, dtype, fortran, content string) string {
	return tuple(number(1), shape, dtype, fortran, content)
}

func array(shape, dtype, fortran, content string) string {
	return call("numpy._core.multiarray._reconstruct") + arrayState(shape, dtype, fortran, content) + "b"
}

func inJoblib(dtype string, more ...string) string {
	return instance("joblib.numpy_pickle.NumpyArrayWrapper",
		append([]string{text("shape"), numbers(2, 3), text("order"), text("C"), text("dtype"), dtype}, more...)...)
}

func inline(storage string) string {
	return tensor(call("torch.storage._load_from_bytes", blob(storage)), 0, numbers(2, 3), numbers(3, 1))
}

var (
	storageFile = legacy(letters, text("0"))
	// filler makes a pickle's arrays large enough on average.
	filler = strings.Repeat("x", 4*leastMeanSize)
)

// dumped has value under the name w, followed by the filler.
func dumped(value string) string {
	return pickled(dict(text("w"), value, text("z"), array(numbers(len(filler)), dtype("|", "u1"), "\x89", blob(filler))))
}

// dumpedValues gives what is found in each value.
var dumpedValues = map[string]string{
	inline(storageFile): "w" + matrix,
	tuple(inline(storageFile), inline(strings.Replace(storageFile, values, "gghhiijjkkll", 1))): "w.0" + matrix + "\nw.1 float16[2 3] gghhiijjkkll",
	tuple(inline(storageFile)+"q\x01", "h\x01"):                                                 "w.0" + matrix + "\nw.1" + matrix,

	array(numbers(2, 3), half, "\x89", blob(values)):                                                               "w" + matrix,
	array(numbers(2, 3), half, "\x88", blob(values)):                                                               "w" + matrix + " is in Fortran order",
	array(numbers(2, 3), dtype(">", "f2"), "\x89", blob(values)):                                                   "w" + matrix + " is big-endian",
	array(numbers(2, 4), half, "\x89", blob(values)):                                                               "w float16[2 4] " + InPickle,
	array(numbers(2, 3), half, "\x89", call("_codecs.encode", text(values), text("latin1"))):                       "w float16[2 3] " + InPickle,
	array(numbers(6), call("numpy.dtype", global("ml_dtypes.bfloat16")), "\x89", blob(values)):                     "w bfloat16[6] " + values,
	dict(oldText("old"), array(numbers(2, 3), call("numpy.dtype", oldText("f2")), "\x89", oldText(values))):        "w.old" + matrix,
	call("numpy._core.numeric._frombuffer", blob(values), half, numbers(2, 3), text("C")):                          "w" + matrix,
	call("jax._src.array._reconstruct_array", "N", tuple(), arrayState(numbers(2, 3), half, "\x89", blob(values))): "w" + matrix,

	inJoblib(half) + values: "w" + matrix,
	inJoblib(half, text("numpy_array_alignment_bytes"), number(16)) + "\x02\xff\xff" + values: "w" + matrix,
	inJoblib(dtype("|", "O8")) + pickled("N"):                                                 "w object[2 3] " + InPickle,
}

func TestPickledValues(t *testing.T) {
	for value, want := range dumpedValues {
		got := strings.Replace(formattest.Describe(t, alone(dumped(value)), Pickled), filler, "filler", 1)
		if want += "\nz uint8[16384] filler"; got != want {
			t.Errorf("%q:\ngot  %s\nwant %s", value, got, want)
		}
	}
}

func TestOtherPicklesArePlainBytes(t *testing.T) {
	small, sound := array(numbers(2, 3), half, "\x89", blob(values)), dumped(inline(storageFile))
	for name, file := range map[string]string{
		"no arrays":         pickled(blob(filler)),
		"many small arrays": dumped(tuple(strings.Repeat(small, 4))),
		"mostly opcodes":    dumped(tuple(strings.Repeat("N", 200_000))),
		"cut in an array":   sound[:len(sound)-100],
		"cut at the end":    sound[:len(sound)-1],
		"malformed":         dumped("\xff"),
		"short storage":     dumped(inline(storageFile[:len(storageFile)-1])),
		"no storage":        dumped(inline(legacy(whole, text("0")))),
		"unknown width":     dumped(inJoblib(dtype("|", "new")) + values),
	} {
		if report := formattest.Examine(t, alone(file), Pickled); len(report.Parts)+len(report.Damage)+len(report.Mild) > 0 {
			t.Errorf("%s gave %+v", name, report)
		}
	}
}

// hollow is a file whose middle takes no memory, and fails if it is read.
type hollow struct {
	start, end string
	gap        int64
}

func (h hollow) ReadAt(p []byte, offset int64) (int, error) {
	if offset == 0 {
		return copy(p, h.start), nil
	} else if offset -= int64(len(h.start)) + h.gap; offset < 0 {
		return 0, errDisk
	}
	return strings.NewReader(h.end).ReadAt(p, offset)
}

func TestValuesArePassedOverWhateverTheirSize(t *testing.T) {
	const size = 1 << 33
	start, end, _ := strings.Cut(pickled(array(numbers(size/2), half, "\x89", "\x8e"+formattest.Uint32s(0, size>>32)+values)), values)
	parts, err := Pickled.Parse(nil, "w.pkl", format.Section(hollow{start, end, size}, 0, int64(len(start+end))+size))
	if err != nil || len(parts) != 1 || parts[0].Tensors[0].Offset != int64(len(start)) || parts[0].Tensors[0].Size != size {
		t.Errorf("got %+v, %v", parts, err)
	}
}

func TestAFailedReadOfAPickleIsReported(t *testing.T) {
	file := dumped(tuple(inline(storageFile), inJoblib(half, text("numpy_array_alignment_bytes"), number(16))+"\x00"+values))
	for reads := 0; ; reads++ {
		f := &failingFile{format.Section(strings.NewReader(file), 0, int64(len(file))), reads}
		if _, err := Pickled.Parse(nil, "blob", f); f.reads >= 0 {
			break
		} else if !errors.Is(err, errDisk) {
			t.Fatalf("failing read %d gave %v", reads, err)
		}
	}
}

func FuzzPickled(f *testing.F) {
	for value := range dumpedValues {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if report := formattest.Examine(t, formattest.Dir{"alone": []byte(pickled(value)), "filled": []byte(dumped(value))}, Pickled); len(report.Damage) > 0 {
			t.Fatal(report.Damage[0])
		}
	})
}
