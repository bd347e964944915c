package archive_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/format/tensor"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

var (
	weights = Weights("w", 1, 200)
	// A manifest that claims another member, and a member that is damaged.
	members = func() Files {
		files := TVM(weights)
		files["cut.safetensors"] = Safetensors(weights)[:100]
		return files
	}()
)

func asTar() []byte {
	var file bytes.Buffer
	w := tar.NewWriter(&file)
	for _, name := range formattest.Dir(members).Paths() {
		Must(0, w.WriteHeader(&tar.Header{Name: "./m/" + name, Mode: 0o644, Size: int64(len(members[name]))}))
		Must(w.Write(members[name]))
	}
	Must(0, w.Close())
	return file.Bytes()
}

func asZip(method uint16) []byte {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	for _, name := range formattest.Dir(members).Paths() {
		Must(Must(w.CreateHeader(&zip.FileHeader{Name: "m/" + name, Method: method})).Write(members[name]))
	}
	Must(0, w.Close())
	return file.Bytes()
}

func examine(t testing.TB, data []byte) *format.Report {
	return formattest.Examine(t, formattest.Dir{"blob": data}, tensor.Formats...)
}

func TestMembersAreCutAtTheirTensors(t *testing.T) {
	for _, data := range [][]byte{asTar(), asZip(zip.Store)} {
		report := examine(t, data)
		got := report.Parts["blob"].Tensors
		if len(report.Damage) > 0 || len(got) != 1 || got[0].Name != "m/params_shard_0.bin:w" || !bytes.Equal(data[got[0].Offset:][:got[0].Size], weights.Data) {
			t.Errorf("%+v", report)
		}
	}
	if report := examine(t, asZip(zip.Deflate)); len(report.Parts)+len(report.Damage) > 0 {
		t.Errorf("compressed: %+v", report)
	}
}

func TestOneArchiveMayLieInAnother(t *testing.T) {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	Must(Must(w.CreateHeader(&zip.FileHeader{Name: "inner.tar"})).Write(asTar()))
	Check(t, w.Close())
	got := examine(t, file.Bytes()).Parts["blob"].Tensors
	if len(got) != 1 || got[0].Name != "inner.tar:m/params_shard_0.bin:w" || !bytes.Equal(file.Bytes()[got[0].Offset:][:got[0].Size], weights.Data) {
		t.Errorf("%+v", got)
	}
}

func TestACutArchiveGivesANotice(t *testing.T) {
	cut := formattest.Dir{"m.nemo": asTar()[:1700], "m.keras": asZip(zip.Store)[:900], "volume.z01": asZip(zip.Store)[:900]}
	if report := formattest.Examine(t, cut, tensor.Formats...); len(report.Mild) != 2 || len(report.Damage) > 0 {
		t.Errorf("%+v", report)
	}
}

func TestViewsLeaveAnArchiveWhole(t *testing.T) {
	tree, files := viewtest.NewFS(t), Files{"model.safetensors": Safetensors(weights), "copy.tar": asTar(), "sub/copy.zip": asZip(zip.Store)}
	version := viewtest.Add(t, tree, "m", files.Write(t))
	viewtest.WantFiles(t, viewtest.FilesUnder(t, tree, "safetensors/m"), files)
	if notes := Must(tree.Available(version, view.Safetensors)).Notes; len(notes) != 2 {
		t.Errorf("%q", notes)
	}
}

func FuzzArchive(f *testing.F) {
	f.Add(asTar())
	f.Add(asZip(zip.Store))
	f.Fuzz(func(t *testing.T, data []byte) { examine(t, data) })
}
