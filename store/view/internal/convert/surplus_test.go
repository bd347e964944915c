package convert_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

// viewPickle is {name: storage[:2]}, for a storage of four floats. more ends the storage's reference.
func viewPickle(name, more string) string {
	storage := "(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nK\x04" + more + "tQ"
	return "\x80\x02}V" + name + "\nctorch._utils\n_rebuild_tensor_v2\n(" + storage + "K\x00K\x02\x85K\x01\x85\x89}tRs."
}

var fourFloats = Floats("", 1, 2, 3, 4).Data

func legacySave(name string) []byte {
	const head = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}."
	pickles := []byte(head + viewPickle(name, "N") + "\x80\x02(V0\nt.")
	return append(binary.LittleEndian.AppendUint64(pickles, 4), fourFloats...)
}

func zipOf(extra string, members Files, order ...string) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, name := range order {
		must(must(w.CreateHeader(&zip.FileHeader{Name: name, Extra: []byte(extra)})).Write(members[name]))
	}
	must(0, w.Close())
	return archive.Bytes()
}

func zipSave(name, extra string) []byte {
	return zipOf(extra, Files{"a/data.pkl": []byte(viewPickle(name, "")), "a/data/0": fourFloats}, "a/data.pkl", "a/data/0")
}

func npz(name string, content []byte) []byte { return zipOf("", Files{name: content}, name) }

// ggufOf has one tensor of four floats, whose name has one letter.
func ggufOf(name string) []byte {
	number := func(n uint64) []byte { return binary.LittleEndian.AppendUint64(nil, n) }
	header := slices.Concat([]byte("GGUF\x03\x00\x00\x00"), number(1), number(0), number(1), []byte(name+"\x01\x00\x00\x00"), number(4))
	return slices.Concat(header, make([]byte, 64-len(header)), fourFloats, make([]byte, 16))
}

func TestAFileWithASecondSaveIsNotConverted(t *testing.T) {
	const aligned = "FB\x00\x00"
	a, b := Floats("a", 1, 2), Floats("b", 3, 4)
	for name, saves := range map[string][2][]byte{
		"legacy":       {legacySave("a"), legacySave("b")},
		"legacy, zip":  {legacySave("a"), zipSave("b", aligned)},
		"zip, legacy":  {zipSave("a", aligned), legacySave("b")},
		"zip":          {zipSave("a", aligned), zipSave("b", aligned)},
		"zipped again": {zipSave("a", ""), zipSave("longer", "")},
		"npy, legacy":  {NPY(a), legacySave("b")},
		"npz":          {npz("a.npy", NPY(a)), npz("b.npy", NPY(b))},
		"npz, npy":     {npz("a.npy", NPY(a)), NPY(b)},
		"safetensors":  {Safetensors(a), Safetensors(b)},
		"gguf":         {ggufOf("a"), ggufOf("b")},
	} {
		t.Run(name, func(t *testing.T) {
			tree := NewFS(t)
			if alone := must(tree.Available(Add(t, tree, "one", Files{"w.bin": saves[0]}.Write(t)), view.TVM)); !alone.Mounted {
				t.Errorf("one save is not converted: %+v", alone)
			}
			wantSurplus(t, slices.Concat(saves[0], saves[1]))
		})
	}
	t.Run("in a member of an npz", func(t *testing.T) { wantSurplus(t, npz("a.npy", slices.Concat(NPY(a), NPY(b)))) })
}

func wantSurplus(t *testing.T, data []byte) {
	t.Helper()
	tree := NewFS(t)
	version := Add(t, tree, "m", Files{"w.bin": data}.Write(t))
	if got := must(tree.Available(version, view.TVM)); got.Mounted || got.Exportable || !strings.Contains(got.Notes[0], "w.bin holds more") {
		t.Errorf("%+v", got)
	}
}

func TestASecondSaveOutlivesARepeatOfTheFirst(t *testing.T) {
	a, tree := Floats("a", 1, 2), NewFS(t)
	beside := Files{"model.safetensors": Safetensors(a), "pytorch_model.bin": slices.Concat(legacySave("a"), legacySave("b"))}
	Add(t, tree, "beside", beside.Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/beside"), beside)

	both := Files{"model.safetensors": slices.Concat(Safetensors(a), Safetensors(Floats("b", 3)))}
	Add(t, tree, "tied", merged(both, TVM(a, a.Named("tied"))).Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/tied"), both)
}

func TestArraysInARowAndPaddingAreConverted(t *testing.T) {
	a, b, tree := Floats("w", 1, 2), Floats("w.1", 3), NewFS(t)
	Add(t, tree, "m", Files{"w.npy": slices.Concat(NPY(a), NPY(b), make([]byte, 100))}.Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/m"), Files{"model.safetensors": Safetensors(a, b)})
}
