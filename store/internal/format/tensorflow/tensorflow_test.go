package tensorflow

import (
	"strings"
	"testing"

	"tensorfs/store/internal/format/formattest"
)

var message, varint = formattest.Message, formattest.Varint

const (
	half       = 19
	secondData = "run/ckpt.data-00001-of-00002"
)

var twoShards = varint(headerShards, 2)

func entry(dataType, shard, offset, size int64, shape ...int64) string {
	var dimensions []string
	for _, n := range shape {
		dimensions = append(dimensions, message(shapeDimension, varint(dimensionSize, n)))
	}
	return varint(entryType, dataType) + message(entryShape, dimensions...) + varint(entryShard, shard) + varint(entryOffset, offset) + varint(entrySize, size)
}

func checkpoint(index []byte) formattest.Dir {
	return formattest.Dir{"run/ckpt.index": index, "run/ckpt.data-00000-of-00002": []byte("aabbccddeeff"), secondData: []byte("12345678")}
}

func sample(compress bool) []byte {
	return formattest.Table(compress,
		[]string{"", twoShards, "layer/bias", entry(1, 1, 4, 4), "layer/kernel", entry(half, 0, 0, 12, 2, 3)},
		[]string{"none", varint(entryType, 1) + message(entryShape, message(shapeDimension))})
}

func TestTheIndexPlacesTensorsInItsDataFiles(t *testing.T) {
	const want = "layer/kernel float16[2 3] aabbccddeeff\nnone float32[0] \nlayer/bias float32[] 5678"
	for _, compress := range []bool{false, true} {
		if got := formattest.Describe(t, checkpoint(sample(compress)), Format); got != want {
			t.Errorf("got %q", got)
		}
	}
}

func TestEntries(t *testing.T) {
	const slice = " is one slice of a larger tensor"
	for want, pairs := range map[string][]string{
		"w float16[1] aa is big-endian":                                         {"", twoShards + varint(headerBigEndian, 1), "w", entry(half, 0, 0, 2, 1)},
		"s string[2] aab has a dtype that only TensorFlow can lay out (string)": {"", twoShards, "s", entry(7, 0, 0, 3, 2)},
		"w#0 float16[1] aa" + slice + "\nw#1 float16[2] bbcc" + slice: {
			"", twoShards, "\x00w\x00\x01\x01\x01\x80\x81", entry(half, 0, 0, 2, 1), "\x00w\x00\x01\x01\x01\x81\x82", entry(half, 0, 2, 4, 2),
			"w", entry(half, 0, 0, 0, 3) + message(entrySlices),
		},
	} {
		if got := formattest.Describe(t, checkpoint(formattest.Table(false, pairs)), Format); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAnIndexThatCannotBeReadIsPlainBytes(t *testing.T) {
	var indexes [][]byte
	for _, value := range []string{entry(half, 2, 0, 2, 1), entry(half, 0, 0, 3, 1), entry(half, 0, -2, 2, 1), "\x12\x7f", "no protobuf"} {
		indexes = append(indexes, formattest.Table(false, []string{"", twoShards, "w", value}))
	}
	whole := sample(false)
	for size := range whole {
		indexes = append(indexes, whole[:size])
	}
	for _, index := range indexes {
		if report := formattest.Examine(t, checkpoint(index), Format); len(report.Parts)+len(report.Damage)+len(report.Mild) > 0 {
			t.Errorf("%q gave %+v", index, report)
		}
	}
}

func TestShortDataIsDamageAndMissingDataIsMild(t *testing.T) {
	dir := checkpoint(sample(false))
	dir[secondData] = dir[secondData][:7]
	if got := formattest.Describe(t, dir, Format); !strings.HasPrefix(got, secondData+" is truncated (7 bytes; 8 expected)") {
		t.Errorf("got %q", got)
	}
	delete(dir, secondData)
	if report := formattest.Examine(t, dir, Format); len(report.Damage) > 0 || len(report.Mild) != 1 || report.Mild[0].Path != secondData {
		t.Errorf("got %+v", report)
	}
}

// A set with a part of no format would be taken for damaged.
func TestADataFileWithoutTensorsIsKnownButNotNeeded(t *testing.T) {
	dir := checkpoint(formattest.Table(false, []string{"", varint(headerShards, 2), "w", entry(half, 0, 0, 2, 1)}))
	if got := formattest.Examine(t, dir, Format).Parts[secondData].Format; got != Format.Name {
		t.Errorf("its format is %q", got)
	}
	delete(dir, secondData)
	if got := formattest.Describe(t, dir, Format); got != "w float16[1] aa" {
		t.Errorf("got %q", got)
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(sample(false))
	f.Add(sample(true))
	f.Fuzz(func(t *testing.T, index []byte) { formattest.Examine(t, checkpoint(index), Format) })
}

// FuzzEntry keeps the table sound, so that every change reaches an entry.
func FuzzEntry(f *testing.F) {
	f.Add(twoShards, "\x00w\x00\x01", entry(half, 0, 0, 12, 2, 3))
	f.Fuzz(func(t *testing.T, header, key, value string) {
		formattest.Examine(t, checkpoint(formattest.Table(false, []string{"", header, key, value})), Format)
	})
}
