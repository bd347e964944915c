package convert_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format/formattest"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

var (
	words = formattest.Uint32s
	// extra has 2,048 floats.
	extra = Weights("x", 1, 2048).Data
	// pickledArray is {"x": extra}.
	pickledArray = fmt.Appendf(nil, "\x80\x05}Vx\ncnumpy\n_frombuffer\n(B%s%scnumpy\ndtype\nVf4\n\x85RI2048\n\x85VC\ntRs.", words(len(extra)), extra)
)

func TestOtherFrameworksFilesStayBesideTheView(t *testing.T) {
	message, varint := formattest.Message, formattest.Varint
	entry := varint(1, 1) + message(2, message(2, varint(1, 2048))) + varint(5, int64(len(extra)))
	for kind, files := range map[string]Files{
		"pickle":      {"x.pkl": pickledArray},
		"ggml":        {"x.bin": fmt.Appendf(nil, "lmgg%s%sx%s", make([]byte, 36), words(1, 0, 1, 0, 0, 1, 1, 0, 2048), extra)},
		"ctranslate2": {"x.bin": fmt.Appendf(nil, "%s\x02\x00S\x00%s\x02\x00x\x00\x01%s\x04%s%s", words(2), words(1, 1), words(2048), words(2048), extra)},
		"tensorflow":  {"x.index": formattest.Table(false, []string{"", varint(1, 1), "x", entry}), "x.data-00000-of-00001": extra},
	} {
		t.Run(kind, func(t *testing.T) {
			a, tree := Floats("a", 1, 2), NewFS(t)
			alone := must(tree.Available(Add(t, tree, "alone", files.Write(t)), view.Safetensors))
			if alone.Exportable || !slices.ContainsFunc(alone.Notes, func(note string) bool { return strings.Contains(note, "not converted ("+kind+")") }) {
				t.Errorf("%+v", alone)
			}
			Add(t, tree, "m", merged(files, Files{"a.npy": NPY(a)}).Write(t))
			WantFiles(t, FilesUnder(t, tree, "safetensors/m"), merged(files, Files{"model.safetensors": Safetensors(a)}))
		})
	}
}

func TestASetWithAPickledShardIsNotConverted(t *testing.T) {
	const first, second = "pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"
	numbered := Files{first: legacySave("a"), second: pickledArray}
	index := Files{"pytorch_model.bin.index.json": fmt.Appendf(nil, `{"weight_map": {"a": %q, "x": %q}}`, first, second)}
	for _, files := range []Files{numbered, merged(numbered, index)} {
		tree := NewFS(t)
		if got := must(tree.Available(Add(t, tree, "m", files.Write(t)), view.Safetensors)); got.Exportable {
			t.Errorf("%+v", got)
		}
	}
}
