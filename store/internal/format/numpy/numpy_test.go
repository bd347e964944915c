package numpy

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/testutil/testenv"
)

func withHeader(header string, size int) string {
	start := binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(header)))
	return string(start) + header + strings.Repeat("v", size)
}

func npy(descr, shape string, size int) string {
	return withHeader(fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }  \n", descr, shape), size)
}

func fortran(shape string, size int) string {
	return withHeader(`{"shape":`+shape+`,"fortran_order":True,"descr":"<i2"}`, size)
}

// npz takes names and contents in turn.
func npz(method uint16, members ...string) string {
	var archive strings.Builder
	w := zip.NewWriter(&archive)
	for member := range slices.Chunk(members, 2) {
		content, _ := w.CreateHeader(&zip.FileHeader{Name: member[0], Method: method})
		_, _ = io.WriteString(content, member[1])
	}
	_ = w.Close()
	return archive.String()
}

var (
	matrix  = npy("'<f4'", "(2, 3)", 24)
	records = npy(`[('a', '|u1'), ('', '|V7'), ("it's", '<f8', (2,)), (('title', 'n'), [('s', '<U3')])]`, "(2,)", 72)
)

func examine(t testing.TB, data string) *format.Report {
	return formattest.Examine(t, formattest.Dir{"dir/w.npy": []byte(data)}, Format)
}

func TestArrays(t *testing.T) {
	encodings := []string{format.Plain: "plain", format.Compressed: "compressed", format.Irregular: "irregular", format.Absent: "absent"}
	version3 := magic + "\x03\x00" + matrix[8:10] + "\x00\x00" + matrix[10:]
	for want, data := range map[string]string{
		"w float32[2 3] 24 plain":                                    matrix + "trailing",
		"w float32[2 3] 24 plain; w.1 float32[2 3] 24 plain":         matrix + version3,
		"w bool[] 1 plain":                                           npy("'|b1'", "()", 1),
		"w int64[0 2] 0 plain":                                       npy("'<i8'", "(0L, 2L)", 0),
		"w int16[1 3] 6 plain":                                       fortran("(1,3)", 6),
		"w int16[2 3] 12 irregular is in Fortran order":              fortran("(2,3)", 12),
		"w float64[1] 8 irregular is big-endian":                     npy("'>f8'", "(1,)", 8),
		"w record[2] 72 irregular is a structured array":             records + "trailing",
		"w object[9] 5 irregular holds pickled objects":              npy("'|O'", "(9,)", 5),
		`w unknown[9] 5 irregular has an unknown dtype ("new")`:      npy("'new'", "(9,)", 5),
		"w <U2[1] 8 irregular has a dtype that only NumPy has (<U2)": npy("'<U2'", "(1,)", 8),
		"a/b float32[2 3] 24 plain":                                  npz(zip.Store, "a/b.npy", matrix, "a/", ""),
		"a float32[2 3] 24 compressed":                               npz(zip.Deflate, "a.npy", matrix),
		"a int16[2 2] 8 absent is in Fortran order":                  npz(zip.Deflate, "a.npy", fortran("(2,2)", 8)),
		"a unknown[] 0 absent has an npy header of an unknown kind":  npz(zip.Store, "a.npy", magic+"\x09\x00"),
	} {
		report := examine(t, data)
		var got []string
		for _, a := range report.Parts["dir/w.npy"].Tensors {
			got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s%v %d %s %s", a.Name, a.DType, a.Shape, a.Size, encodings[a.Encoding], a.Note)))
			if a.InFile() && strings.Trim(data[a.Offset:][:a.Size], "v") != "" {
				t.Errorf("%s: the range holds more than values", want)
			}
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("got %q and %v, want %q", got, report.Damage, want)
		}
	}
}

func TestLeftWhole(t *testing.T) {
	for name, data := range map[string]string{
		"newer version":     magic + "\x04\x00 of the future",
		"long header":       magic + "\x02\x00\xff\xff\xff\xff",
		"other zip":         npz(zip.Store, "a.txt", "text"),
		"other zip, cut":    npz(zip.Store, "a.npy", "only named like an array")[:50],
		"misnamed member":   npz(zip.Deflate, "a.npy", matrix, "b.npy", "text"),
		"zip of a data set": npz(zip.Store, "a.npy", matrix[:40], "README", "text"),
	} {
		if report := examine(t, data); len(report.Parts)+len(report.Damage) != 0 {
			t.Errorf("%s gave %+v", name, report)
		}
	}
}

func TestDamage(t *testing.T) {
	for cause, data := range map[string]string{
		"malformed npy header":       withHeader("{'descr': '<f4'}", 4),
		`header ("{'descr': [[[[`:    npy(strings.Repeat("[", 5000), "()", 0),
		"(-1,)":                      npy("'<f4'", "(-1,)", 4),
		"impossible shape":           npy("'<f4'", "(4294967296, 4294967296)", 4),
		"dimensions":                 npy("'<f4'", "("+strings.Repeat("1,", 65)+")", 4),
		`"b.npy", that is truncated`: npz(zip.Deflate, "a.npy", matrix, "b.npy", matrix[:len(matrix)-1]),
	} {
		if damage := examine(t, data).Damage; !strings.Contains(fmt.Sprint(damage), cause) {
			t.Errorf("got %v, want %q", damage, cause)
		}
	}
}

func TestEveryCutIsTruncation(t *testing.T) {
	archive := npz(zip.Store, "a.npy", matrix, "b.npy", records)
	for _, data := range []string{matrix, records, archive} {
		for size := strings.Index(data, magic) + len(magic); size < len(data); size++ {
			if damage := examine(t, data[:size]).Damage; !strings.Contains(fmt.Sprint(damage), "is truncated") {
				t.Fatalf("%q gave %v", data[:size], damage)
			}
		}
	}
}

func TestDecodeChecksTheCRC(t *testing.T) {
	data := []byte(npz(zip.Deflate, "a.npy", matrix))
	data[bytes.Index(data, []byte("PK\x01\x02"))+16] ^= 1
	dir := formattest.Dir{"m": data}
	err := Format.Decode(io.Discard, dir, "m", formattest.Examine(t, dir, Format).Parts["m"].Tensors[0])
	if !strings.Contains(fmt.Sprint(err), "is corrupt") {
		t.Errorf("got %v", err)
	}
}

func TestSamples(t *testing.T) {
	dir := formattest.Load(t, testenv.Sample(t, "containers"))
	report := formattest.Examine(t, dir, Format)
	if len(report.Parts) != 3 || report.Damage != nil {
		t.Fatalf("got %+v", report)
	}
	for path, part := range report.Parts {
		w, values := part.Tensors[0], &bytes.Buffer{}
		if w.InFile() {
			values.Write(dir[path][w.Offset:][:w.Size])
		} else if err := Format.Decode(values, dir, path, w); err != nil {
			t.Fatal(err)
		}
		if w.Name != "w" || w.DType != format.Float32 || !bytes.Equal(values.Bytes(), dir["ext.onnx.data"]) {
			t.Errorf("%s holds %+v", path, w)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{matrix, records, npz(zip.Store, "a.npy", matrix, "b.npy", records), npz(zip.Deflate, "a.npy", matrix)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := formattest.Dir{"m": data}
		for _, tensor := range formattest.Examine(t, dir, Format).Parts["m"].Tensors {
			var values bytes.Buffer
			if tensor.Encoding == format.Compressed && Format.Decode(&values, dir, "m", tensor) == nil && int64(values.Len()) != tensor.Size {
				t.Fatalf("decoded %d bytes of %+v", values.Len(), tensor)
			}
		}
	})
}
