package add_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/format/formattest"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

const (
	manifest = "ndarray-cache.json"
	shard    = "params_shard_0.bin"
)

func editedTVM(edit func(Files)) Files {
	files := TVM(Weights("w", 1, 1000))
	edit(files)
	return files
}

func replacing(old, replacement string) func(Files) {
	return func(f Files) { f[manifest] = bytes.ReplaceAll(f[manifest], []byte(old), []byte(replacement)) }
}

func withHeader(header string, data int) Files {
	return Files{"m.safetensors": append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), make([]byte, data)...)}
}

func TestDamagedModelsAreRefused(t *testing.T) {
	whole := Safetensors(Weights("w", 1, 1000))
	pointer := []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4000\n")
	index := []byte(`{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}`)
	for name, c := range map[string]struct {
		files Files
		want  string
	}{
		"cut shard":       {editedTVM(func(f Files) { f[shard] = f[shard][:9] }), shard + " is truncated (9 bytes; 4,000 expected)"},
		"long shard":      {editedTVM(func(f Files) { f[shard] = append(f[shard], 0) }), shard + " has the wrong size"},
		"missing shard":   {editedTVM(func(f Files) { delete(f, shard) }), shard + " is missing"},
		"wrong md5sum":    {editedTVM(func(f Files) { f[shard][7]++ }), shard + " has the wrong md5sum"},
		"LFS pointer":     {editedTVM(func(f Files) { f[shard] = pointer }), shard + " is a Git LFS pointer"},
		"cut manifest":    {editedTVM(func(f Files) { f[manifest] = f[manifest][:99] }), manifest + " is truncated"},
		"UTF-16 manifest": {editedTVM(func(f Files) { f[manifest] = []byte("\xff\xfe{\x00") }), manifest + " is UTF-16"},
		"TVM offset":      {editedTVM(replacing(`"byteOffset": 0`, `"byteOffset": 9223372036854775807`)), "offsets out of range"},
		"escaping path":   {editedTVM(replacing(`"params`, `"../params`)), manifest + " names a file outside"},
		"absolute path":   {editedTVM(replacing(`"params`, `"/params`)), manifest + " names a file outside"},
		"cut data":        {Files{"m.safetensors": whole[:500]}, "m.safetensors is truncated"},
		"cut blob":        {Files{"blob": whole[:500]}, "blob is truncated"},
		"empty download":  {Files{"m.safetensors": nil}, "m.safetensors is truncated"},
		"huge header":     {Files{"m.safetensors": append(binary.LittleEndian.AppendUint64(nil, 5<<30), "{}"...)}, "claims 5368709120 bytes of header"},
		"negative offset": {withHeader(`{"w":{"dtype":"U8","shape":[4],"data_offsets":[-4,0]}}`, 4), "offsets out of range"},
		"wrong shape":     {withHeader(`{"w":{"dtype":"F32","shape":[4],"data_offsets":[0,4]}}`, 4), "does not fit its shape"},
		"duplicate name":  {withHeader(`{"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]},"w":{}}`, 1), `names tensor "w" twice`},
		"indexed shard":   {Files{"model.safetensors.index.json": index, "1.safetensors": whole}, "2.safetensors is missing"},
		"no shard at all": {Files{"model.safetensors.index.json": index, "optimizer.pt": nil}, "1.safetensors is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			s := OpenStore(t)
			Add(t, s, "other", Files{"f": []byte("x")})
			before, dir := formattest.Load(t, s.Dir()), c.files.Write(t)
			_, err := s.Add(t.Context(), dir, store.AddOptions{})
			WantError(t, err, c.want)
			if !errors.Is(err, store.ErrRefused) || !maps.EqualFunc(before, formattest.Load(t, s.Dir()), bytes.Equal) {
				t.Fatal("the store has changed, or this is no ErrRefused:", err)
			}
			if added := Must(s.Add(t.Context(), dir, store.AddOptions{Force: true})); len(added.Notices) == 0 {
				t.Error("force gave no notice")
			}
			WantFiles(t, s, "model", c.files)
		})
	}
}

func TestAFileThatChangesIsRefused(t *testing.T) {
	for name, change := range map[string]Files{"grows": {"a": []byte("longer")}, "shrinks": {"z": nil}, "appears": {"new": nil}} {
		s, dir := OpenStore(t), Files{"a": []byte("1"), "big": make([]byte, 30<<20), "z": []byte("2")}.Write(t)
		_, err := s.Add(t.Context(), dir, store.AddOptions{Progress: func(done, _ int64) {
			if done == 1 {
				change.WriteTo(t, dir)
			}
		}})
		if WantError(t, err, "changed while it was read"); len(Names(s)) > 0 {
			t.Error(name, "was added")
		}
	}
}

func TestWhatPeopleReallySaveIsUnderstood(t *testing.T) {
	whole := Safetensors(Weights("w", 1, 1000))
	for name, files := range map[string]Files{
		"CRLF":          editedTVM(replacing("\n", "\r\n")),
		"tabs":          editedTVM(replacing("    ", "\t")),
		"BOM":           editedTVM(func(f Files) { f[manifest] = append([]byte("\ufeff"), f[manifest]...) }),
		"both names":    editedTVM(func(f Files) { f["tensor-cache.json"] = f[manifest] }),
		"AppleDouble":   {"m.safetensors": whole, "._m.safetensors": append([]byte("\x00\x05\x16\x07\x00\x00\x00\x00"), make([]byte, 99)...)},
		"other's index": {"model.safetensors": whole, "pytorch_model.bin.index.json": []byte(`{"weight_map": {"w": "1.bin"}}`)},
		"noise":         {"m.safetensors": whole, "noise.safetensors": []byte("<html>not found</html>")},
		"unknown dtype": withHeader(`{"w":{"dtype":"F4","shape":[8],"data_offsets":[0,4]}}`, 4),
	} {
		s := OpenStore(t)
		if added := Add(t, s, "m", files); added.Tensors != 1 {
			t.Errorf("%s: %d tensors", name, added.Tensors)
		}
		WantFiles(t, s, "m", files)
	}
}
