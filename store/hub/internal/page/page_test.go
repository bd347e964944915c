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
		var covered float64
		for _, bytes := range rapid.SliceOfN(rapid.Int64Range(0, 1<<44), 0, 60).Draw(t, "sizes") {
			parts = append(parts, part{Label: "org/model", Bytes: bytes})
		}
		const slack = 1e-6
		all := bytesOf(parts)
		p := pictureOf(parts)
		tiles, total := p.Tiles, float64(all-p.Rest)
		for i, a := range tiles {
			area := a.Width * a.Height / 100 / 100
			covered += float64(a.Bytes)
			if !(math.Abs(area-float64(a.Bytes)/total) < slack && a.X+a.Width < 100+slack && a.Y+a.Height < 100+slack) || a.isCramped() {
				t.Fatalf("%+v of %g", a, total)
			}
			for _, b := range tiles[:i] {
				if min(a.X+a.Width, b.X+b.Width)-max(a.X, b.X) > slack && min(a.Y+a.Height, b.Y+b.Height)-max(a.Y, b.Y) > slack {
					t.Fatalf("%+v overlaps %+v", a, b)
				}
			}
		}
		if covered != total || len(tiles) > mostTiles || len(tiles) == 0 && all > 0 {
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

func TestAnOptimizerInTheModelsFileHasItsOwnScale(t *testing.T) {
	changed := func(file, name string, by float64) store.TensorChange {
		return store.TensorChange{File: file, Name: name, Change: store.ChangeChanged, Bytes: 1, Floats: &store.FloatChange{Relative: by}}
	}
	var got []string
	for _, l := range layersOf([]store.TensorChange{
		changed("epoch=3.ckpt", "optimizer_states.0.state.0.exp_avg", 1),
		changed("epoch=3.ckpt", "state_dict.h.0.w", 0.25),
		changed("epoch=3.ckpt", "state_dict.h.1.w", 0.125),
		changed("vae_2/part-1.bin", "vae_2/h.0.w", 0.5),
		changed("vae_2/part-2.bin", "vae_2/h.1.w", 0.125),
	}) {
		got = append(got, fmt.Sprint(l.Chart.File, " ", l.Name, " ", l.Width()))
	}
	want := []string{
		"epoch=3.ckpt state_dict.h.0 100", "epoch=3.ckpt state_dict.h.1 50",
		"vae_2/part-*.bin vae_2/h.0 100", "vae_2/part-*.bin vae_2/h.1 25", "epoch=3.ckpt optimizer_states.0 100",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestModelsGoByDirectoryBelowTheOneThatHasAll(t *testing.T) {
	var rows []modelRow
	for _, name := range []string{"hub/a/1", "hub/a/2/x", "hub/b", "hub/c", "hub/d/only"} {
		rows = append(rows, modelRow{ModelUsage: store.ModelUsage{Name: name, Portion: 10}})
	}
	var got []string
	for _, p := range partsByDirectory(rows, "hu") {
		got = append(got, fmt.Sprint(p.key, "=", p.value, " ", p.Bytes))
	}
	if want := []string{"under=hub/a/ 20", "model=hub/b 10", "model=hub/c 10", "model=hub/d/only 10"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJoinersAreShownWhereTheySpell(t *testing.T) {
	for _, text := range []string{"مدل\u200cها", "क्\u200dष", "👩🏽\u200d🔬", "mode\u0300le"} {
		if got := visible(text); got != text {
			t.Errorf("%+q is shown as %+q", text, got)
		}
	}
	for text, want := range map[string]string{"a\u200cb": `a\u200cb`, "é\u200d": `é\u200d`, "\u200cم": `\u200cم`, "م\u202e": `م\u202e`} {
		if got := visible(text); got != want {
			t.Errorf("%+q is shown as %+q, want %+q", text, got, want)
		}
	}
}

func TestSearch(t *testing.T) {
	for _, c := range []struct {
		search, name string
		want         bool
	}{
		{"mod\u00e8le", "mode\u0300le", true},
		{"mode\u0300le", "MOD\u00c8LE", true},
		{"modele", "modèle", true},
		{"STRASSE", "straße", true},
		{"\ufeffｌｌａｍａ\u00a07b\r\n", "Llama-7B", true},
		{"مدل\u200cها", "مدلها", true},
		{"か", "が", false},
		{"llama 7b", "llama-8b", false},
	} {
		if got := matcher(c.search)(c.name); got != c.want {
			t.Errorf("a search for %+q finds %+q: %t", c.search, c.name, got)
		}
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
