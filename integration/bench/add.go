//go:build linux

package main

import "os"

const memoryGoalMiB = 256

func measureAdd(b *bench) result {
	const first, second, cpu, peak = "base, MB/s", "then tuned, MB/s", "base, CPU s/GB", "peak RSS, MiB"
	base, tuned := b.smolLM()
	size := sizeOf(base)
	run(b.child("probe", "read", base+"/"+weightsFile))
	run(b.child("probe", "read", tuned+"/"+weightsFile))
	t := newTable("add")
	for range b.runs {
		for _, k := range append([]keeper{b.plainFiles(), b.ours(), b.firstRelease()}, b.peers()...) {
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
	return result{[]*table{t}, []target{
		atLeast("first add, against the release", t.at("tensorfs", first)/t.at(releaseName, first), 1.25, "×"),
		atLeast("first add, against the faster of restic and borg", againstBackups(t, "tensorfs", first), 2, "×"),
		atMost("peak RSS", t.at("tensorfs", peak), memoryGoalMiB, " MiB"),
	}}
}

func againstBackups(t *table, row, column string) float64 {
	return t.at(row, column) / max(t.at("restic", column), t.at("borg", column))
}
