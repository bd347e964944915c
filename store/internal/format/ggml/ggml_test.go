package ggml

import (
	"strings"
	"testing"

	"tensorfs/store/internal/format/formattest"
)

var words = formattest.Uint32s

// header has two mel bands of three values each, and two tokens.
func header(fileType int) string {
	return magic + words(2, 1500, 384, 6, 4, 448, 384, 6, 4, 2, fileType) + words(2, 3, 0, 0, 0, 0, 0, 0) + words(2, 1) + "a" + words(0)
}

var (
	matrix    = words(2, 1, 1, 3, 2) + "w"
	bias      = words(1, 4, 0, 1) + "bias"
	block     = strings.Repeat("q", 34)
	quantized = words(1, 1, 8, 32) + "q" + block
	sample    = header(1) + matrix + "aabbccddeeff" + bias + "1234"
)

func describe(t testing.TB, file string) string {
	return formattest.Describe(t, formattest.Dir{"blob": []byte(file)}, Format)
}

func TestFiles(t *testing.T) {
	const both = "w float16[2 3] aabbccddeeff\nbias float32[1] 1234"
	for name, test := range map[string]struct{ file, want string }{
		"floats":          {sample, both},
		"a line break":    {sample + "\n", both},
		"quantized":       {header(2007) + quantized + bias + "1234", "q Q8_0[32] " + block + " is quantized (Q8_0)\nbias float32[1] 1234"},
		"earlier blocks":  {header(1007) + quantized, ""},
		"unknown type":    {sample + words(1, 1, 99, 32) + "x" + block, ""},
		"half a block":    {header(2007) + words(1, 1, 8, 16) + "q" + block, ""},
		"no tensors":      {header(1), ""},
		"other data":      {sample + strings.Repeat("other", 9), ""},
		"another program": {magic + words(50257, 1024, 768, 12, 12, 1, 50257, 1) + "!" + words(1) + "#" + sample, ""},
	} {
		if got := describe(t, test.file); got != test.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, test.want)
		}
	}
}

func TestOnlyAFileWithATensorIsDamaged(t *testing.T) {
	first := len(header(1) + matrix)
	second := strings.Index(sample, bias)
	for size := range len(sample) {
		want := size >= first && (size < second || size >= second+3*word)
		if got := describe(t, sample[:size]); strings.Contains(got, "is truncated") != want {
			t.Errorf("%d bytes gave %q", size, got)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample)
	f.Add(header(2007) + quantized)
	f.Fuzz(func(t *testing.T, file string) { describe(t, file) })
}
