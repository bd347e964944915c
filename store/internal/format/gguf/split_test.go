package gguf

import (
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format/formattest"
)

func part(number, count uint16, tensors int32) []byte {
	return file{
		keys: [][]any{
			{"split.no", uint32(2), number}, {"split.count", uint32(2), count}, {"split.tensors.count", uint32(5), tensors},
		},
		tensors: [][]any{entry("w", 0, 0)}, dataSize: 4,
	}.bytes()
}

func TestPartsAreHeldAgainstEachOther(t *testing.T) {
	const first, second = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
	for want, dir := range map[string]formattest.Dir{
		"": {
			first: part(0, 2, 2), second: part(1, 2, 2),
			"merged.gguf": part(0, 0, 2), "renamed/a": part(0, 2, 2), "renamed/b": part(1, 2, 2),
		},
		"it says that it is part 1 of 2": {first: part(0, 2, 2), second: part(0, 2, 2)},
		"it says that it is part 2 of 3": {first: part(0, 2, 2), second: part(1, 3, 2)},
		"belongs to another model":       {first: part(0, 2, 2), second: part(1, 2, 9)},
		"they hold 2 tensors, not 3":     {first: part(0, 2, 3), second: part(1, 2, 3)},
		"m.gguf is part 2 of 2":          {"m.gguf": part(1, 2, 2)},
	} {
		report := formattest.Examine(t, dir, Format)
		got := ""
		for _, damage := range slices.Concat(report.Damage, report.Mild) {
			got += damage.Error()
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestACutInTheLastTensorIsToldFromAForksType(t *testing.T) {
	const values = 128 << 10
	// One fork packs 128 values of type 42 in 34 bytes, where ggml takes 36.
	for _, c := range []struct {
		typeID uint32
		size   int
	}{{42, 36 << 10}, {42, 34 << 10}, {99, 34 << 10}} {
		whole := file{tensors: [][]any{entry("a", c.typeID, 0, values), entry("b", c.typeID, uint64(c.size), values)}, dataSize: 2 * c.size}.bytes()
		if report := examine(t, whole); len(report.Damage) > 0 || report.Parts["blob"].Tensors[1].Size != int64(c.size) {
			t.Errorf("%v, whole: %+v", c, report)
		}
		if report := examine(t, whole[:len(whole)-100]); len(report.Damage) == 0 {
			t.Errorf("%v passes when cut", c)
		}
	}
}
