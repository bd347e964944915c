//go:build linux

package main

import (
	"os"
	"slices"
)

func measureAdd(b *bench) []*table {
	const first, second, cpu, peak = "base, MB/s", "then tuned, MB/s", "base, CPU s/GB", "peak RSS, MiB"
	base, tuned := b.smolLM()
	size := sizeOf(base)
	run(b.child("probe", "read", base+"/"+weightsFile))
	run(b.child("probe", "read", tuned+"/"+weightsFile))
	t := newTable("add")
	for range b.runs {
		for _, k := range slices.Concat(b.versions(), b.unlessComparing(b.plainFiles(), b.restic(), b.borg(), b.casync())) {
			repository := b.fill(k)
			one, two := run(k.add(repository, base, "base")), run(k.add(repository, tuned, "tuned"))
			t.add(k.name, first, size/megabyte/one.seconds)
			t.add(k.name, second, size/megabyte/two.seconds)
			t.add(k.name, cpu, one.cpuSeconds/size*1e9)
			if k.serve != nil {
				t.add(k.name, peak, max(one.peakMiB, two.peakMiB))
			}
			evict(repository) // or its writes would slow the next program
			check(os.RemoveAll(repository))
		}
	}
	return []*table{t, measureUnrelated(b)}
}

// measureUnrelated adds files for which the search for a relative finds nothing.
func measureUnrelated(b *bench) *table {
	t := newTable("with no relative, MB/s")
	for _, c := range [][2]string{
		{"bf16", "base/" + weightsFile},
		{"GGUF, f16", "gguf/base-f16.gguf"},
		{"Q8_0", "gguf/base-Q8_0.gguf"},
		{"Q4_K_M", "gguf/base-Q4_K_M.gguf"},
		{"Q4_0", "gguf/base-Q4_0.gguf"},
	} {
		file := b.laptop(c[1])
		measure := func(variant string, held ...string) {
			for _, k := range b.versions() {
				repository := b.fill(k, held...)
				t.add(k.name+variant, c[0], sizeOf(file)/megabyte/run(k.add(repository, file, "new")).seconds)
				check(os.RemoveAll(repository))
			}
		}
		run(b.child("probe", "read", file))
		for range b.runs {
			measure("")
			measure(", beside another model", b.laptop("minilm"))
		}
	}
	return t
}
