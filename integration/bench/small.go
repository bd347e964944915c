//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
)

// writeTensors writes a model of new tensors of the given sizes.
func writeTensors(dir string, sizes []int64) {
	check(os.MkdirAll(dir, 0o755))
	file := must(os.Create(filepath.Join(dir, weightsFile)))
	must(file.Write(safetensorsHeader(sizes)))
	var weights []byte
	for _, size := range sizes {
		weights = appendWeights(weights[:0], size)
		must(file.Write(weights))
	}
	check(file.Close())
}

func measureSmall(b *bench) []*table {
	const add, du, gc, verify = "add", "du", "idle gc", "verify"
	model := b.cached("small", func(dir string) { writeTensors(dir, slices.Repeat([]int64{16 << 10}, 30_000)) })
	times, peaks := newTable("seconds"), newTable(peakColumn)
	for range b.runs {
		for _, k := range b.versions() {
			s := subject{keeper: k, repository: b.newDir(), model: model}
			note := func(column string, c cost) {
				times.add(k.name, column, c.seconds)
				peaks.add(k.name, column, c.peakMiB)
			}
			b.probe(root, "read", filepath.Join(model, weightsFile))
			note(add, run(k.add(s.repository, model, filepath.Base(model))))
			for _, c := range [][2]string{{du, "du"}, {gc, "gc"}, {verify, "verify"}} {
				note(c[0], run(b.command(k.program, "--store", s.repository, c[1])))
			}
			var seconds float64
			daemon := b.cold(s, func(path string, _ *mount) { seconds, _ = b.probe(root, "read", path) })
			note(coldRead, cost{seconds: seconds, peakMiB: daemon.peakMiB})
			check(os.RemoveAll(s.repository))
		}
	}
	return []*table{times, peaks}
}
