//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
)

// writeSparseModel writes tensors of 100 MB in which each MiB starts with 16 KiB of new weights.
func writeSparseModel(dir string, size int64) {
	const tensorSize, filled = 100 * megabyte, 16 << 10
	file := must(os.Create(filepath.Join(dir, weightsFile)))
	header := safetensorsHeader(slices.Repeat([]int64{tensorSize}, int(size/tensorSize)))
	must(file.Write(header))
	var weights []byte
	for tensor := int64(0); tensor < size; tensor += tensorSize {
		for chunk := int64(0); chunk < tensorSize; chunk += mebibyte {
			weights = appendWeights(weights[:0], filled)
			must(file.WriteAt(weights, int64(len(header))+tensor+chunk))
		}
	}
	check(file.Truncate(int64(len(header)) + size))
	check(file.Close())
}

func measureMemory(b *bench) []*table {
	t := newTable("peak RSS, MiB")
	for _, file := range []struct {
		label string
		size  int64
	}{{"2 GB file", 2e9}, {"20 GB file", 20e9}} {
		s := subject{label: "tensorfs", keeper: b.ours(), repository: b.newDir(), model: b.newDir()}
		writeSparseModel(s.model, file.size)
		t.add("add", file.label, run(s.add(s.repository, s.model, filepath.Base(s.model))).peakMiB)
		evict(s.model)
		t.add("mount", file.label, b.cold(s, func(path string, _ *mount) { b.probe(root, "parallel", path) }).peakMiB)
	}
	return []*table{t}
}
