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
	return []*table{t}
}
