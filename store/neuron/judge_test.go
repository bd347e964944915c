package neuron

import (
	"archive/zip"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestJudge(t *testing.T) {
	const module, export, graph, flags = "MODULE_1+ade7b014", "MODULE_0123456789abcdef0123", "model.hlo_module.pb", "compile_flags.json"
	header := make([]byte, 1024)
	binary.LittleEndian.PutUint64(header[8:], 1024)
	binary.LittleEndian.PutUint64(header[16:], 4)
	neff := string(header) + "data"
	var archive strings.Builder
	writer := zip.NewWriter(&archive)
	if _, err := writer.Create("data.pkl"); err != nil || writer.Close() != nil {
		t.Fatal("cannot make an archive")
	}
	traced := archive.String()
	pipeline := func(without string) map[string]string {
		files := map[string]string{
			pipelineFile: `{"unet": ["d", "U"], "vae": ["d", "V"], "scheduler": ["d", "S"], "image_encoder": [null, null], "safety_checker": ["d", "C"]}`,

			"scheduler/scheduler_config.json": "{}",
		}
		for _, dir := range []string{"unet/", "vae_encoder/", "vae_decoder/"} {
			files[dir+tracedFile], files[dir+configFile] = traced, `{"neuron": {}}`
		}
		maps.DeleteFunc(files, func(name, _ string) bool { return without != "" && strings.HasPrefix(name, without) })
		return files
	}
	for _, test := range []struct {
		key   string
		files map[string]string
		want  State
	}{
		{module, map[string]string{flags: "", neffFile: neff, doneFile: ""}, Good},
		{module, map[string]string{oldFlagsFile: "", neffFile: neff}, Good},
		{module, map[string]string{flags: "", neffFile: neff, doneFile: "", logFile: "a first try"}, Good},
		{export, map[string]string{"model.neuron": traced, "config.json": `{"neuron": {}, "limit": Infinity}`}, Good},
		{export, map[string]string{"model.neuron": traced}, Incomplete},
		{export, map[string]string{"model.neuron": traced, "config.json": `{"neur`}, Incomplete},
		{export, map[string]string{"encoder/model.neuron": traced, "encoder/config.json": "{}"}, Incomplete},
		{export, pipeline(""), Good},
		{export, pipeline("unet/model.neuron"), Incomplete},
		{export, pipeline("vae_decoder/"), Incomplete},
		{export, pipeline("scheduler/"), Incomplete},
		{export, map[string]string{"unet/model.neuron": traced[:len(traced)-1]}, Incomplete},
		{export, map[string]string{"graph.neff": neff, "model.pt": traced[:2]}, Incomplete},
		{export, map[string]string{"model.neuron": ""}, Incomplete},
		{export, map[string]string{"model.neuron": traced, "graph.neff": neff[:20]}, Incomplete},
		{export, map[string]string{"config.json": "{}"}, Incomplete},
		{module, map[string]string{flags: "", logFile: ""}, Failed},
		{module, map[string]string{oldFlagsFile: "", neffFile: "ERROR"}, Failed},
		{module, map[string]string{oldFlagsFile: "", neffFile: neff, logFile: ""}, Failed},
		{export, map[string]string{"unet/graph.neff": "ERROR"}, Failed},
		{module, map[string]string{flags: "", neffFile: neff, doneFile: "", graph + ".lock": ""}, Locked},
		{module, map[string]string{flags: "", graph: "graph"}, GraphOnly},
		{"MODULE_10765935454147259914", map[string]string{graph: "graph"}, GraphOnly},
		{module, map[string]string{flags: "", neffFile: neff}, Incomplete},
		{module, map[string]string{flags: "", doneFile: ""}, Incomplete},
		{module, map[string]string{neffFile: "", doneFile: ""}, Incomplete},
		{module, map[string]string{oldFlagsFile: "", neffFile: neff[:1027]}, Incomplete},
		{module, map[string]string{neffFile: lfsPointer + "v1\n", doneFile: ""}, Incomplete},
	} {
		dir := fstest.MapFS{}
		for name, text := range test.files {
			dir[name] = &fstest.MapFile{Data: []byte(text)}
		}
		names := slices.Sorted(maps.Keys(dir))
		if got, err := (listing{names, dir.Open}).judge(test.key); err != nil || got.State != test.want {
			t.Errorf("%s with %q is %+v (%v), want %s", test.key, names, got, err, test.want)
		}
	}
}
