package ctranslate2

import (
	"strings"
	"testing"

	"tensorfs/store/internal/format/formattest"
)

var words = formattest.Uint32s

func text(s string) string { return words(len(s) + 1)[:2] + s + "\x00" }

func header(version, variables int) string {
	return words(version) + text("WhisperSpec") + words(3, variables)
}

// variable leaves out the values.
func variable(name string, kind byte, length int, shape ...int) string {
	return text(name) + string(byte(len(shape))) + words(shape...) + string(kind) + words(length)
}

var (
	first  = header(6, 2) + variable("w", 4, 12, 2, 3)
	sample = first + "aabbccddeeff" + variable("heads", 2, 2) + "12" + words(1) + text("tied") + text("w")
	older  = header(2, 1) + variable("w", 4, 2, 2) + "aaaabbbb"
)

func describe(t testing.TB, file string) string {
	return formattest.Describe(t, formattest.Dir{"blob": []byte(file)}, Format)
}

func TestFiles(t *testing.T) {
	for name, test := range map[string]struct{ file, want string }{
		"current":           {sample, "w float16[2 3] aabbccddeeff\nheads int16[] 12\ntied float16[2 3] aabbccddeeff"},
		"widths, not types": {older, "w float32[2] aaaabbbb"},
		"alias of nothing":  {header(3, 1) + variable("w", 1, 1, 1) + "a" + words(1) + text("tied") + text("gone"), "w int8[1] a"},
		"newer version":     {words(7) + sample[4:], ""},
		"unknown type":      {header(6, 1) + variable("w", 9, 1, 1) + "a" + words(0), ""},
		"wrong size":        {header(6, 1) + variable("w", 0, 3, 1) + "abc" + words(0), ""},
		"no variables":      {header(6, 0) + words(0), ""},
	} {
		if got := describe(t, test.file); got != test.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, test.want)
		}
	}
}

func TestOnlyAFileWithAVariableIsDamaged(t *testing.T) {
	for size := range len(sample) {
		if got := describe(t, sample[:size]); strings.Contains(got, "is truncated") != (size >= len(first)) {
			t.Errorf("%d bytes gave %q", size, got)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample)
	f.Add(older)
	f.Fuzz(func(t *testing.T, file string) { describe(t, file) })
}
