package orbax

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
)

func oneArray(description []byte, key string, chunk []byte) formattest.Dir {
	if bytes.Contains(description, []byte("data_type")) {
		return formattest.Dir{"w/zarr.json": description, "w/" + key: chunk}
	}
	return formattest.Dir{"w/.zarray": description, "w/" + key: chunk}
}

const listsW = `{"tree_metadata": {"('w',)": {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "jax.Array"}}}`

func TestUncompressedChunkIsARegionOfItsType(t *testing.T) {
	values := []byte("0123456789abcdef")
	keys := oneArray(zarr2(`"dtype":"<f4"`), "0", values)
	for path, dir := range map[string]formattest.Dir{"w/0": asFiles(keys), "d/data": inTree(keys)} {
		want := []format.Region{{Offset: int64(bytes.Index(dir[path], values)), Size: 16, DType: format.Float32}}
		if got := examineSound(t, dir).Parts[path].Regions; !slices.Equal(got, want) {
			t.Errorf("%s has %v, want %v", path, got, want)
		}
	}
}

func TestPythonsNumbersAreNoDamage(t *testing.T) {
	dir := oneArray(zarr2(`"dtype":"<f4","fill_value":NaN`), "0", make([]byte, 16))
	dir[metadataFile] = []byte(listsW + `, "custom_metadata": {"loss": NaN}}`)
	dir[stepFile] = []byte(`{"metrics": {"best": Infinity}}`)
	if parts := examineSound(t, dir).Parts; len(parts[metadataFile].Tensors) != 1 {
		t.Errorf("%+v", parts)
	}
}

func TestArrayBelongsToTheNearestRoot(t *testing.T) {
	dir := formattest.Dir{
		"checkpoint": nil, "a/b/.zarray": zarr2(""), "group/zarr.json": []byte(`{"node_type":"group"}`),
		"7/state/_sharding": []byte("{}"), "7/state/checkpoint": nil, "7/state/w/.zarray": zarr2(`"shape":[0,3]`),
	}
	var got []string
	for path, part := range examineSound(t, dir).Parts {
		for _, tensor := range part.Tensors {
			got = append(got, path+" "+tensor.Name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, []string{"7/state/_sharding w", "checkpoint a/b"}) {
		t.Error(got)
	}
}

func TestArrayBeyondUsIsCutAndExplained(t *testing.T) {
	for note, description := range map[string][]byte{
		`codec "blosc"`:     zarr2(`"compressor":{"id":"blosc"}`),
		`codec "transpose"`: zarr3("[4]", "[4]", `{"name":"transpose"},{"name":"bytes"}`),
		`type "int4"`:       zarr2(`"dtype":"int4","shape":[10],"chunks":[10]`),
		`type "<U3"`:        zarr2(`"dtype":"<U3"`),
		`type "structured"`: zarr2(`"dtype":[["a","<i4"]]`),
		"big-endian":        zarr2(`"dtype":">f4"`),
		"Fortran":           zarr2(`"order":"F","shape":[2,2]`),
		"filters":           zarr2(`"filters":[{"id":"delta"}]`),
		"fill value":        zarr2(`"dtype":"float8_e5m2","shape":[20],"chunks":[10],"fill_value":1`),
	} {
		report := examineSound(t, inTree(oneArray(description, "0", make([]byte, 10))))
		tensors, regions := report.Parts[manifestFile].Tensors, report.Parts["d/data"].Regions
		if len(tensors) != 1 || tensors[0].Encoding != format.Absent || !strings.Contains(tensors[0].Note, note) || len(regions) != 1 {
			t.Errorf("%s: got %+v in %v", note, tensors, regions)
		}
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	for name, dir := range map[string]formattest.Dir{
		"TensorFlow":    {"checkpoint": []byte("model_checkpoint_path: x")},
		"other files":   {metadataFile: []byte("PAR1"), "a/_strings.json": nil, "b/_sharding": nil},
		"newer records": {manifestFile: record(manifestMagic, 1, 0, nil)},
		"newer nodes":   database(0, record(nodeMagic, 0, 2, nil), nil),
	} {
		if parts := examineSound(t, dir).Parts; len(parts) > 0 {
			t.Errorf("%s: %v", name, parts)
		}
	}
}

func TestDamage(t *testing.T) {
	raw, frame := make([]byte, 8), compress([]byte("abcdefgh"))
	sound := oneArray(zarr2(""), "0", raw)
	described := func(overrides string) formattest.Dir { return asFiles(oneArray(zarr2(overrides), "0", raw)) }
	sharded := func(chunk []byte) formattest.Dir {
		return asFiles(oneArray(zarr3("[4]", "[4]", shardedInto("[4]")), "c/0", chunk))
	}
	flipped := func(path string) formattest.Dir {
		dir := inTree(sound)
		dir[path][20]++
		return dir
	}
	emptyLeaf := node(0, 0, 0)
	twice := node(1, oneFile("d/data"), 2, 0, 1, 1, 0, 0, "ab", 0, 0, 0, 0, len(emptyLeaf), len(emptyLeaf))
	ownChild := func(size int) []byte { return node(1, oneFile("d/root"), 1, 1, 0, "a", 0, 0, size) }
	const copies = 10_000
	longKeys := node(0, 0, copies, bytes.Repeat(fields(60_000), copies-1), 60_000, make([]byte, copies-1), make([]byte, 60_000))
	var descriptions []byte
	for i := range copies {
		descriptions = fmt.Appendf(descriptions, "%04d/.zarray", i)
	}
	each := func(number int) []byte { return bytes.Repeat(fields(number), copies) }
	oneDescription := node(0, oneFile("d/data"), copies, each(0)[1:], each(12), descriptions, each(1<<20), each(1), each(0), each(0))

	for _, c := range []struct {
		path, cause string
		dir         formattest.Dir
	}{
		{manifestFile, "checksum", flipped(manifestFile)},
		{"d/root", "checksum", flipped("d/root")},
		{manifestFile, "outside its directory", database(0, node(0, oneFile("../x"), 0), nil)},
		{manifestFile, "outside its directory", database(0, node(0, oneFile("/etc/x"), 0), nil)},
		{manifestFile, "levels of tree", database(101, emptyLeaf, nil)},
		{"d/root", "reaches twice", database(1, ownChild(len(ownChild(0))), nil)},
		{"d/data", "reaches twice", database(1, twice, emptyLeaf)},
		{"d/root", "malformed", database(1, emptyLeaf, nil)},
		{"d/root", "malformed", database(0, node(0, 0, 1000), nil)},
		{"d/root", "OCDBT entries", database(0, node(0, 0, 1<<60), nil)},
		{"d/root", "bytes of OCDBT tree", database(0, longKeys, nil)},
		{"d/root", "bytes in an OCDBT record", database(0, record(nodeMagic, 0, 1, bytes.Repeat(compress(make([]byte, 1<<20)), 10_000)), nil)},
		{manifestFile, "bytes of zarr metadata", database(0, oneDescription, make([]byte, 1<<20))},
		{"d/data", "truncated", database(0, node(0, oneFile("d/data"), 1, 1, "k", -1, 1, 0, 5), raw)},
		{manifestFile, "is missing", formattest.Dir{metadataFile: nil, "ocdbt.process_0/d/1": nil}},
		{manifestFile, "is missing", formattest.Dir{metadataFile: []byte(listsW + `, "use_ocdbt": true}`)}},

		{"w/.zarray", "is missing", formattest.Dir{metadataFile: []byte(listsW + "}"), "w/0": raw}},
		{"w/0", "is missing", formattest.Dir{metadataFile: []byte(listsW + `, "store_array_data_equal_to_fill_value": true}`), "w/.zarray": zarr2("")}},
		{"_strings.json", "truncated", with(asFiles(sound), "_strings.json", `{"a": "b`)},
		{"array_metadatas/process_0", "truncated", with(asFiles(sound), "array_metadatas/process_0", "")},
		{"w/.zarray", "truncated", with(asFiles(sound), "w/.zarray", `{"shape`)},
		{"w/0", "truncated (7 bytes; 8 expected)", with(asFiles(sound), "w/0", "1234567")},
		{"w/0", "truncated", asFiles(oneArray(zarr2(zstd2), "0", frame[:len(frame)-1]))},
		{"w/0", "1048576 bytes (8 expected)", asFiles(oneArray(zarr2(zstd2), "0", compress(make([]byte, 1<<20))))},
		{"w/c/0", "fails its checksum", sharded(shard(frame)[:30])},
		{"w/c/0", "no room for its index", sharded(nil)},
		{"w/c/0", "outside its shard", sharded(shard(make([]byte, 100))[90:])},
		{"w/.zarray", "impossible shape", described(`"shape":[-1]`)},
		{"w/.zarray", "impossible chunk shape", described(`"chunks":[0]`)},
		{"w/.zarray", "impossible chunk shape", described(`"chunks":[2,2]`)},
		{"w/.zarray", "chunks (the limit", described(`"shape":[1000000000]`)},
		{"w/.zarray", "bytes in an array", described(`"shape":[1000000000000000]`)},
		{"w/.zarray", "bytes in a chunk", described(`"chunks":[1000000000000000]`)},
		{"w/.zarray", "dimensions", described(`"shape":[` + strings.Repeat("1,", format.MaxRank) + "1]")},
	} {
		t.Run(c.cause, func(t *testing.T) { wantDamage(t, c.dir, c.path, c.cause) })
	}
}

const onOneDevice = `"{\"sharding_type\": \"SingleDeviceSharding\", \"device_str\": \"cuda:1\"}"`

const onAMesh = `"{\"shape\": [2, 4], \"axis_names\": [\"x\", \"y\"], \"partition_spec\": [null, [\"x\", \"y\"]]}"`

func TestDescribe(t *testing.T) {
	for text, want := range map[string]string{
		`{"YS5i": ` + onOneDevice + `}`:               "a.b cuda:1 true;",
		`{"bias": ` + onAMesh + `}`:                   "bias mesh(x=2, y=4) P(None, (x, y)) false;",
		"\ufeff{\r\n \"a.b\": " + onOneDevice + "\n}": "a.b cuda:1 true;",
		`{"sharding_type": "NamedSharding"}`:          "",
		"\x00\x01":                                    "",
		"":                                            "",
	} {
		var got string
		for _, tensor := range describeText(t, text) {
			got += fmt.Sprintf("%s %s %v;", tensor.Name, tensor.Placement, tensor.Pinned)
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}
