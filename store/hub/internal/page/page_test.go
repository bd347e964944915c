package page

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/store"
)

func TestTilesFillThePictureInProportion(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var parts []part
		var total, covered float64
		for _, bytes := range rapid.SliceOfN(rapid.Int64Range(0, 1<<44), 0, 60).Draw(t, "sizes") {
			parts = append(parts, part{Bytes: bytes})
			total += float64(bytes)
		}
		const slack = 1e-6
		tiles := treemap(parts)
		for i, a := range tiles {
			area := a.Width * a.Height / 100 / 100
			covered += float64(a.Bytes)
			if !(math.Abs(area-float64(a.Bytes)/total) < slack && a.X+a.Width < 100+slack && a.Y+a.Height < 100+slack) {
				t.Fatalf("%+v of %g", a, total)
			}
			for _, b := range tiles[:i] {
				if min(a.X+a.Width, b.X+b.Width)-max(a.X, b.X) > slack && min(a.Y+a.Height, b.Y+b.Height)-max(a.Y, b.Y) > slack {
					t.Fatalf("%+v overlaps %+v", a, b)
				}
			}
		}
		if covered != total || len(tiles) > mostTiles {
			t.Fatalf("%d tiles show %g of %g", len(tiles), covered, total)
		}
	})
}

func TestLayers(t *testing.T) {
	for name, want := range map[string]string{
		"text_encoder_2/layers.3.weight":          "text_encoder_2/layers.3",
		"model.layers.12.mlp.experts.3.w1.weight": "model.layers.12",
		"blk.0.attn_q.weight":                     "blk.0",
		"params/Dense_3/kernel":                   "params/Dense_3",
		"0.weight":                                "0",
		"layer1.2.conv1.weight":                   "layer1.2",
		"conv1.weight":                            "conv1",
		"model.embed_tokens.weight":               "model.embed_tokens",
		"param_7":                                 "param_7",
	} {
		if got := layerOf(name); got != want {
			t.Errorf("%s is in %s, want %s", name, got, want)
		}
	}
	layers := layersOf([]store.TensorChange{
		{Name: "h.10.a", Change: store.ChangeChanged, Bytes: 1, Floats: &store.FloatChange{Relative: 0.5}},
		{Name: "h.10.b", Change: store.ChangeShared, Bytes: 3},
		{Name: "h.10.c", Change: store.ChangeAdded, Bytes: 9},
		{Name: "h.9.a", Change: store.ChangeChanged, Bytes: 1},
	})
	var got []string
	for _, l := range layers {
		got = append(got, fmt.Sprintf("%s %g %s", l.Name, l.Change, l.Remark))
	}
	if want := []string{"h.9 0 1 tensor not comparable", "h.10 0.25 1 tensor added"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAShellReadsBackAWord(t *testing.T) {
	for _, text := range []string{"org/m-1.0", "a b", "it's", "$(echo x)`echo y`", "a\nb\x1b[2J", "\u202egpj", `back\slash!`, "~", "模型"} {
		word := shellWord(text)
		read, err := exec.Command("bash", "-c", "printf %s "+word).Output()
		if string(read) != text || visible(word) != word {
			t.Errorf("%q, written as %q, reads as %q (error: %v)", text, word, read, err)
		}
	}
}

func TestAFoldersLabelHasOnlyWhatAnyoneCanList(t *testing.T) {
	top := t.TempDir()
	for _, dir := range []string{filepath.Dir(top), top} {
		if err := os.Chmod(dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Mkdir(top+"/home", 0o711); err != nil {
		t.Fatal(err)
	}
	labels := folderLabels([]store.FolderUsage{{Path: top + "/home"}, {Path: top + "/home/secret"}})
	want := []string{top + "/home", top + "/home/… (folder 2)"}
	if public, isWhole := publicPart(top + "/home"); !isWhole { // the temporary directory is private itself
		want = []string{public + "/… (folder 1)", public + "/… (folder 2)"}
	}
	if !slices.Equal(labels, want) {
		t.Errorf("got %q, want %q", labels, want)
	}
}
